"""One progress bar for a whole run, on a terminal."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator

from rich import progress
from rich.console import Console
from rich.table import Column

_PART = re.compile(r"DeepSpeed \S+ \((\d+) of (\d+)\):")
_STEP = re.compile(r"\[(\d+)/(\d+)\] (.*)")
_COMPILING = 0.9
"""Its share of a cell. The rest is for verifying."""


class Bar:
    def __init__(self, shown: progress.Progress, cells: int) -> None:
        self._shown, self._task = shown, shown.add_task("", total=cells)
        self._parts: dict[str, tuple[int, int]] = {}
        self._done: dict[str, float] = {}

    def takes(self, cell: str, message: str) -> bool:
        """Return whether a cell's message is a compile step, which needs no line of its own."""
        if part := _PART.fullmatch(message):
            self._parts[cell] = int(part[1]) - 1, int(part[2])
        if step := _STEP.fullmatch(message):
            before, parts = self._parts.get(cell, (0, 1))
            self._done[cell] = _COMPILING * (before + int(step[1]) / int(step[2])) / parts
        self._update(step[3] if step else "")
        return bool(step)

    def end_cell(self, cell: str) -> None:
        self._done[cell] = 1
        self._update("")

    def _update(self, description: str) -> None:
        completed = sum(self._done.values())
        self._shown.update(self._task, completed=completed, description=description)


current: Bar | None = None


@contextlib.contextmanager
def showing(cells: int) -> Iterator[None]:
    global current
    console = Console(file=sys.stderr, soft_wrap=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield
        return
    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn(
            "left  {task.description}", markup=False, table_column=Column(no_wrap=True)
        ),
        console=console,
        transient=True,
        speed_estimate_period=86400,
        redirect_stdout=sys.stdout.isatty(),
    ) as shown:
        current = Bar(shown, cells)
        try:
            yield
        finally:
            current = None
