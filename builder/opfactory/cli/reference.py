"""The manual's pages of commands and variables. Usage: python -m opfactory.cli.reference FOLDER"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from typer.testing import CliRunner

from ..cache.store import LIMIT
from ..ds_prebuilt_ops import cli as loader_cli
from ..ds_prebuilt_ops import loading
from ..project.object_cache import REMOTE
from . import app

VARIABLES = {
    "In a job": {
        "DS_PREBUILT_OPS": (
            "What happens to an op that no wheel serves. `strict`, the default, raises an error. "
            "`fallback` warns, and lets DeepSpeed compile it. `off` lets it compile every op. "
            "It overrides the mode that `ds-prebuilt-ops mode` has kept."
        ),
        loading.TORCH_COMPILE: (
            "Whether DeepSpeed's own `torch.compile` functions are compiled: `on`, `off`, or by "
            "default `auto`, which compiles them if every rank has the compilers."
        ),
        loading.PATCHES_OFF: "The patches to turn off, by name, with commas between.",
    },
    "In the factory": {
        "OPFACTORY_CACHE": "The cache's folder. Default: `~/.cache/opfactory`.",
        LIMIT: "The most that the cache may hold, such as `40GB`.",
        REMOTE: "A shared cache of compiled objects: a folder, or a `redis://` or `http://` URL.",
        "OPFACTORY_JOBS": "How many files compile at once. Default: as cores and memory allow.",
        "OPFACTORY_RECIPES": "A folder of recipes that add to the shipped ones, or replace them.",
        "OPFACTORY_HOMEPAGE": "A URL that the published files link to, such as your repository's.",
        "OPFACTORY_ENGINE": "`docker` or `podman`. Default: the first that answers.",
        "OPFACTORY_BUILD_BASE": "The base image in which cells are compiled.",
        "OPFACTORY_VERIFY_BASE": "The base image in which wheels are verified.",
    },
}
_NOTICE = "<!-- Written by: python -m opfactory.cli.reference docs/reference -->"


def pages() -> dict[str, str]:
    makers = {"commands.md": _commands, "variables.md": _variables}
    return {name: "\n\n".join([_NOTICE, *make()]) + "\n" for name, make in makers.items()}


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`opfactory` builds wheels. `ds-prebuilt-ops` comes with the ops, and works inside the "
        "environment that has them. Both exit 0 when done, 1 when the work failed or no wheel "
        "fits, and 2 on bad input. Results go to stdout, and progress to stderr."
    )
    names = [one.callback.__name__ for one in app.registered_commands if one.callback]
    for words in ([], *([name] for name in names)):
        result = CliRunner().invoke(app, [*words, "--help"], prog_name="opfactory")
        yield from _section(["opfactory", *words], result.output)
    for name, parser in loader_cli.parsers().items():
        parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=80)
        yield from _section(["ds-prebuilt-ops", *name.split()], parser.format_help())


def _section(words: list[str], text: str) -> Iterator[str]:
    yield f"{'#' * (1 + len(words))} {' '.join(words)}"
    yield f"```text\n{text.strip()}\n```"


def _variables() -> Iterator[str]:
    yield "# Environment variables"
    for heading, variables in VARIABLES.items():
        yield f"## {heading}"
        rows = (f"| `{name}` | {meaning} |" for name, meaning in variables.items())
        yield "\n".join(["| Variable | Meaning |", "| --- | --- |", *rows])


if __name__ == "__main__":
    for _name, _text in pages().items():
        Path(sys.argv[1], _name).write_text(_text)
