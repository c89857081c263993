"""The command that starts an index."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from .. import matrix, recipes
from ..errors import InputError
from .planning import DEFAULT_MATRIX


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write a matrix for the portable wheel."""
    path = folder / DEFAULT_MATRIX
    text = matrix.starter(recipes.load())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        cause = "it is there already" if path.exists() else error.strerror
        raise InputError(f"cannot write {path}: {cause}. Name another folder.") from error
    there = "" if folder == Path() else f"cd {shlex.quote(str(folder.absolute()))} && "
    print(f"wrote: {path}\n\nNext, build the wheel and serve it:")
    print(f"{there}opfactory build --matrix\nopfactory serve")
