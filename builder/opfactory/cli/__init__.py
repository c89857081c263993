"""The ``opfactory`` command. It parses arguments and prints; the stages decide."""

from __future__ import annotations

import signal
import sys
from typing import Annotated

import typer

from .. import __version__
from . import building, caching, display, failures, installing, planning, publishing

app = typer.Typer(
    help="Build DeepSpeed's ops into wheels, and publish them. --debug shows tracebacks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(installing.install)
app.command()(planning.plan)
app.command()(planning.outdated)
app.command()(planning.schema)
app.command()(building.fetch)
app.command()(building.build)
app.command()(building.verify)
app.command()(publishing.publish)
app.command()(publishing.yank)
app.command()(publishing.reindex)
app.command()(publishing.serve)
app.command()(caching.cache)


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


def main() -> None:
    arguments = [word for word in sys.argv[1:] if word != "--debug"]
    # typer has no option whose value is optional, so a bare --matrix gets its default here.
    for position, following in enumerate([*arguments[1:], "--"]):
        if arguments[position : position + 1] == ["--matrix"] and following.startswith("-"):
            arguments[position] += f"={planning.DEFAULT_MATRIX}"
    # So that a job scheduler's signal cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, "opfactory")
    except Exception as error:
        display.say(f"error: {failures.explain(error)}")
        sys.exit(getattr(error, "exit_status", 1))
