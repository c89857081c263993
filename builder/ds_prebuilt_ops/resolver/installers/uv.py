"""uv, whose settings come from its variables and then from its files, the nearest first."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...spec.names import LOADER
from ..simple import Client
from . import toml
from .interface import Installer, Settings


class Uv(Installer):
    name = "uv"

    def __init__(self, program: str) -> None:
        self._program = program

    def settings(self) -> Settings:
        files = list(_tables())
        tables = [table for file in files for table in (file.get("pip", {}), file)]

        def setting(key: str, *variables: str) -> list[Any]:
            values = [word for name in variables for word in os.environ.get(name, "").split()]
            for value in (table[key] for table in tables if key in table):
                values += value if isinstance(value, list) else [value]
            return values

        client = Client(
            certificate=os.environ.get("SSL_CERT_FILE"),
            client_certificate=os.environ.get("SSL_CLIENT_CERT"),
            trusted_hosts=setting("allow-insecure-host", "UV_INSECURE_HOST"),
            use_keyring=setting("keyring-provider", "UV_KEYRING_PROVIDER")[:1] == ["subprocess"],
        )
        entries = [_entry(value) for value in setting("index", "UV_DEFAULT_INDEX", "UV_INDEX")]
        # An explicit index serves only the packages that the project assigns to it.
        assigned = {
            source.get("index")
            for file in files
            for name, sources in file.get("sources", {}).items()
            for source in (sources if isinstance(sources, list) else [sources])
            if name.replace("_", "-").startswith(LOADER)
        }
        entries = [one for one in entries if not one.get("explicit") or one.get("name") in assigned]
        for entry in entries:
            _add_login(client, entry)
        indexes = [entry["url"] for entry in entries if entry.get("format") != "flat"]
        indexes += setting("index-url", "UV_INDEX_URL")[:1]
        indexes += setting("extra-index-url", "UV_EXTRA_INDEX_URL")
        links = [entry["url"] for entry in entries if entry.get("format") == "flat"]
        links += [
            *filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")),
            *setting("find-links"),
        ]
        return Settings([] if any(setting("no-index")[:1]) else indexes, links, client)

    def command(self) -> list[str]:
        flags = ["--no-config", "--no-deps", "--no-index", "--reinstall", "--only-binary=:all:"]
        return [self._program, "pip", "install", "--python", sys.executable, *flags]

    def variables_for_only(self, folder: str) -> dict[str, str]:
        return {"UV_FIND_LINKS": Path(folder).as_uri(), "UV_REQUIRE_HASHES": "0"}


def _entry(value: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    named = re.fullmatch(r"([\w.-]+)=(.+)", value)
    return {"name": named[1], "url": named[2]} if named else {"url": value}


def _add_login(client: Client, entry: dict[str, Any]) -> None:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", entry.get("name", "")).upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if user or password:
        client.logins[urlsplit(entry["url"]).netloc] = f"{user}:{password}"


def _tables() -> Iterator[dict[str, Any]]:
    if os.environ.get("UV_CONFIG_FILE"):
        yield _read(Path(os.environ["UV_CONFIG_FILE"])) or {}
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    nearest = [
        folder / name
        for folder in (Path.cwd(), *Path.cwd().parents)
        for name in ("uv.toml", "pyproject.toml")
    ]
    user = [Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "uv/uv.toml").expanduser()]
    shared = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"]
    for paths in (nearest, user, [Path(folder, "uv/uv.toml") for folder in shared]):
        yield next((table for table in map(_read, paths) if table is not None), {})


def _read(path: Path) -> dict[str, Any] | None:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError:
        return None
    in_pyproject = path.name == "pyproject.toml"
    if in_pyproject and "tool.uv" not in text:
        return None
    table = toml.loads(text, path, "uv")
    return table.get("tool", {}).get("uv") if in_pyproject else table
