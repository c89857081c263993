"""Reads the stack that a requirements file pins."""

from __future__ import annotations

import optparse
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import dependencies
from .dependencies import Dependency, Indexes
from .flavours import PYPI_INDEX
from .found import NotPinnedError, NotUnderstoodError, Result, UnclearError, real, text_of

_MAY_MATTER = re.compile(r"(?i)deepspeed|torch(?![\w.-])|^(-[rcif]|--(req|constr|index|extra))")


def read(path: Path) -> list[Result]:
    requirements = Requirements()
    requirements.add(text_of(path), path)
    return requirements.stacks(path)


@dataclass
class Requirements:
    """What some lines of pip's say, with the files that they include."""

    listed: list[Dependency] = field(default_factory=list)
    index: str = PYPI_INDEX
    other_indexes: list[str] = field(default_factory=list)
    no_index: bool = False
    included: set[tuple[Path, bool]] = field(default_factory=set)
    """Each file, and whether as constraints: one file can be included in both ways."""
    not_understood: list[str] = field(default_factory=list)

    def add(self, text: str, path: Path, is_constraint: bool = False, within: str = "") -> None:
        for number, line in _lines(text):
            try:
                self._add_line(line, path, is_constraint)
            except ValueError:
                problem = f"line {number} of {within or path.name} is not a requirement"
                if _MAY_MATTER.search(line):
                    raise UnclearError(f"{problem}: {line!r}. Correct it") from None
                self.not_understood.append(problem)

    def wants_deepspeed(self) -> bool:
        return dependencies.wants_deepspeed(self.listed)

    def stacks(self, path: Path, pythons: str = "") -> list[Result]:
        if not self.wants_deepspeed():
            return [NotUnderstoodError(f"{one}. Correct it") for one in self.not_understood[:1]]
        indexes = Indexes([self.index, *self.other_indexes])
        found = dependencies.stack(path, self.listed, indexes, pythons)
        has_only_folders = self.no_index and not any("://" in one for one in self.other_indexes)
        if has_only_folders and "+" not in found.torch and not found.torch_wheel:
            raise NotPinnedError(
                "with --no-index, its torch comes from a folder and may have any flavour. "
                f"Pin torch=={found.torch}+FLAVOUR, or scan the environment where it is installed"
            )
        return [replace(found, included=frozenset(file for file, _ in self.included))]

    def _add_line(self, line: str, path: Path, is_constraint: bool) -> None:
        if not line.startswith("-"):
            # What follows a requirement, such as --hash, does not change the stack.
            dependency = dependencies.parse(re.split(r" (?:--|-C)", line)[0])
            self.listed.append(replace(dependency, is_constraint=is_constraint))
            return
        options = _options(line)
        self.index = options.index_url or self.index
        self.no_index |= options.no_index
        self.other_indexes += [*options.extra_index_urls, *options.find_links]
        for target in options.editables:
            # An editable is never a package's name, even with no slash in it.
            self.listed.append(dependencies.parse(target if "/" in target else f"./{target}"))
        for name in options.requirements:
            self._include(name, path, is_constraint=False)
        for name in options.constraints:
            self._include(name, path, is_constraint=True)

    def _include(self, name: str, parent: Path, is_constraint: bool) -> None:
        name = re.sub(r"^file:(//)?", "", name)
        if "://" in name:
            raise UnclearError(f"it includes {name}, and scan uses no network. Include a copy")
        path = parent.parent / name
        if (real(path), is_constraint) not in self.included:
            self.included.add((real(path), is_constraint))
            self.add(text_of(path), path, is_constraint)


# These two use pieces of pip's parser, because the whole of it fetches the URLs that a file
# includes and fills in environment variables. They import late, since every command imports scan.


def _lines(text: str) -> Iterator[tuple[int, str]]:
    from pip._internal.req import req_file

    # Comments go first, as in uv, so that a backslash in one never swallows the next line.
    lines = (req_file.COMMENT_RE.sub("", line).rstrip() for line in text.splitlines())
    for number, line in req_file.join_lines(enumerate(lines, start=1)):
        if words := line.split():
            yield number, " ".join(words)


def _options(line: str) -> optparse.Values:
    from pip._internal.req import req_file

    try:
        return req_file.get_line_parser(None)(line)[1]
    except req_file.OptionParsingError as error:
        raise ValueError(error.msg) from error
