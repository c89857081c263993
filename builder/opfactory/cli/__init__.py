"""The ``opfactory`` command. It parses arguments and prints; the stages decide."""

from __future__ import annotations

import gc
import re
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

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
    starting,
)


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        """typer names each argument's Python type, and has no setting to leave that out."""
        return re.sub(r" <[\w\[\]]+>", lambda found: " " * len(found[0]), super().get_help(ctx))


# By reader, the everyday commands first. Each has an example of its arguments.
_SECTIONS: dict[str, dict[Any, str]] = {
    "If you train": {installing.install: ".venv --ops training,transformer_inference"},
    "If you run an index": {
        starting.init: "ops-index",
        planning.plan: "--matrix --sample",
        building.build: "--matrix --only torch=2.14.1 --only python=3.12",
        publishing.serve: "dist --host 0.0.0.0 --port 8080",
        inspecting.status: "dist --check",
    },
    "Publishing": {
        publishing.publish: "dist/packages/*.whl --to s3://wheels/ops",
        publishing.yank: "1+ds.0.20.3.torch.2.14.1.cu.130.1 --reason slow",
        publishing.reindex: "dist",
    },
    "Choosing what to build": {
        inspecting.scan: "~/projects /opt/envs > team.yaml",
        planning.outdated: "--matrix",
        planning.schema: "matrix > matrix.schema.json",
    },
    "Checking a wheel": {
        building.verify: "dist/packages/*manylinux*.whl",
        proving.pack: "dist/packages/ds_prebuilt_ops_portable-1-*.whl --out gpu-check.pyz",
        proving.record: "gpu-check.json --index dist",
    },
    "The cache": {
        building.fetch: "--matrix --profile quick",
        caching.cache: "--prune --older-than 7",
    },
}


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(one.__name__.ljust(width), one.__doc__) for one in commands])


app = typer.Typer(
    cls=_Group,
    help="Build DeepSpeed's ops into wheels, and publish them. --debug shows tracebacks.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _commands in _SECTIONS.values():
    for _command, _arguments in _commands.items():
        # After \b, the lines are not wrapped again.
        _example = f"\b\nExample:\n  opfactory {_command.__name__} {_arguments}"
        app.command(cls=_Command, epilog=_example)(_command)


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
