"""The ``opfactory`` command. It parses arguments and prints; the stages decide."""

from __future__ import annotations

import gc
import re
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .. import __version__
from ..system import process
from . import (
    building,
    caching,
    display,
    failures,
    inspecting,
    installing,
    planning,
    proving,
    publishing,
)

app = typer.Typer(
    help="Build DeepSpeed's ops into wheels, and publish them. --debug shows tracebacks.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        """typer names each argument's Python type, and has no setting to leave that out."""
        return re.sub(r" <[\w\[\]]+>", lambda found: " " * len(found[0]), super().get_help(ctx))


_EXAMPLES: dict[Callable[..., None], str] = {
    installing.install: ".venv --ops training,transformer_inference",
    inspecting.scan: "~/projects /opt/envs --index dist > matrix.yaml",
    planning.plan: "--matrix --sample",
    planning.outdated: "--matrix",
    planning.schema: "matrix > matrix.schema.json",
    building.fetch: "--matrix --profile quick",
    building.build: "--matrix --only torch=2.14.1 --only python=3.12",
    building.verify: "dist/packages/ds_prebuilt_ops_bin-*.whl",
    proving.pack: "dist/packages/ds_prebuilt_ops_bin-*.whl --out gpu-check.pyz",
    proving.record: "gpu-check.json --index dist",
    publishing.publish: "dist/packages/*.whl --to s3://wheels/ops",
    inspecting.status: "dist --check",
    publishing.yank: "1+ds.0.20.3.torch.2.14.1.cu.130.1 --reason slow",
    publishing.reindex: "dist",
    publishing.serve: "dist --host 0.0.0.0 --port 8080",
    caching.cache: "--prune --older-than 7",
}
for _command, _arguments in _EXAMPLES.items():
    # After \b, the lines are not wrapped again.
    _example = f"\b\nExample:\n  opfactory {_command.__name__} {_arguments}"
    app.command(cls=_Command, epilog=_example, short_help=_command.__doc__)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opfactory {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _interrupt(number: int, frame: object) -> None:
    process.interrupt_others()
    raise process.Terminated


def main() -> None:
    arguments = [word for word in sys.argv[1:] if word != "--debug"]
    # typer has no option whose value is optional, so a bare --matrix gets its default here.
    for position, following in enumerate([*arguments[1:], "--"]):
        if arguments[position : position + 1] == ["--matrix"] and following.startswith("-"):
            arguments[position] += f"={planning.DEFAULT_MATRIX}"
    # So that a job scheduler's signal cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, _interrupt)
    gc.set_threshold(1_000_000)  # By default, half of the time for a large index goes to it.
    try:
        app(arguments, "opfactory")
    except Exception as error:
        display.say(f"error: {failures.explain(error)}")
        sys.exit(getattr(error, "exit_status", 1))
