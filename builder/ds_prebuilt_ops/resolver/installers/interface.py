"""What the resolver needs of an installer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ..simple import Client


@dataclass(frozen=True)
class Settings:
    indexes: list[str]
    """Those that the user named. PyPI is never asked for our names."""
    find_links: list[str]
    client: Client
    uses_pypi: bool = False
    """Whether pip asks PyPI too, as nothing has taken its place."""


class Installer(Protocol):
    name: str

    def settings(self) -> Settings: ...

    def command(self) -> list[str]:
        """Return the command that installs the requirements after it, from no index."""

    def variables_for_only(self, folder: str) -> dict[str, str]:
        """Return those under which ``command`` finds the wheels in this folder, and no others."""

    def flags_to_add(self, page: str) -> list[str]:
        """Return the flags with which a project adds a package from this page of an index."""
        return []
