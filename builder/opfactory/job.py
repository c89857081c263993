"""What every stage needs while it works on one cell or wheel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .cache import Cache
from .cache.lockfile import Lock
from .recipes import Recipes
from .system.process import Log


@dataclass(frozen=True)
class Job:
    recipes: Recipes
    cache: Cache
    log: Log
    progress: Callable[[str], None]
    lock: Lock = field(default_factory=Lock)
    offline: bool = False
    turns: Path | None = None
    """The folder through which the cells of one run take turns at compiling."""
    plain: bool = False
    """Reuse no object and no result of a check."""

    emulates: bool = True
    """Whether verification runs the ops under qemu too."""

    @classmethod
    def start(
        cls, name: str, recipes: Recipes, cache: Cache, progress: Callable[[str], None]
    ) -> Job:
        log = Log(cache.folder("logs") / f"{name}.log")
        log.path.write_text("")
        return cls(recipes, cache, log, progress)
