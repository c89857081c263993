"""Poetry, whose indexes are the sources in the project's pyproject.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ...spec.project import SITE
from ..logins import from_keyring
from . import toml
from .interface import Settings
from .pip import Pip


class Poetry(Pip):
    """Changing the project is left to its owner, so an install goes through pip."""

    def __init__(self, folder: Path) -> None:
        super().__init__(SITE)
        path = folder / "pyproject.toml"
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
        sources = (
            toml.loads(text, path, "Poetry").get("tool", {}).get("poetry", {}).get("source", [])
        )
        self.sources = {one["name"]: one["url"] for one in sources if "url" in one}

    def settings(self) -> Settings:
        pips = super().settings()
        return replace(pips, indexes=[*map(self.url_with_login, self.sources), *pips.indexes])

    def flags_to_add(self, page: str) -> list[str]:
        source = self.source_of(page)
        return [f"--source={source}"] if source else []

    def url_with_login(self, source: str) -> str:
        """Two sources on one host may have different logins."""
        parts, login = urlsplit(self.sources[source]), next(_logins(source), None)
        if login is None or "@" in parts.netloc:
            return str(self.sources[source])
        quoted = ":".join(quote(part, safe="") for part in login.split(":", 1))
        return str(parts._replace(netloc=f"{quoted}@{parts.netloc}").geturl())

    def source_of(self, page: str) -> str | None:
        """Name the source that a page is on."""

        def place(url: str) -> str:
            return url.partition("://")[2].rpartition("@")[2].rstrip("/") + "/"

        named = (name for name, url in self.sources.items() if place(page).startswith(place(url)))
        return next(named, None)


def _logins(source: str) -> Iterator[str]:
    prefix = "POETRY_HTTP_BASIC_" + re.sub(r"\W", "_", source).upper()
    given: list[dict[str, Any]] = [
        {key: os.environ.get(f"{prefix}_{key.upper()}") for key in ("username", "password")}
    ]
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "pypoetry").expanduser()
    path = Path(os.environ.get("POETRY_CONFIG_DIR") or default, "auth.toml")
    if path.is_file():
        saved = toml.loads(path.read_text(encoding="utf-8-sig"), path, "Poetry")
        given.append(saved.get("http-basic", {}).get(source, {}))
    for login in given:
        if login.get("password"):
            yield f"{login.get('username') or ''}:{login['password']}"
        elif login.get("username"):  # Poetry keeps the password in the keyring.
            yield from filter(
                None, [from_keyring(f"poetry-repository-{source}", login["username"])]
            )
