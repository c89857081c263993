"""pip, whose settings are read as its documentation orders them."""

from __future__ import annotations

import configparser
import importlib.util
import os
import shutil
import site
import sys
from pathlib import Path

from ...errors import PrebuiltOpsError, UsageError
from ..simple import Client
from .interface import Installer, Settings


class Pip(Installer):
    name = "pip"

    def __init__(self, installed_in: Path, prefix: str = sys.prefix) -> None:
        self._prefix = prefix
        self._installed_in = installed_in

    def settings(self) -> Settings:
        options = _options(self._prefix)
        indexes = [
            *options.get("index-url", "").split(),
            *options.get("extra-index-url", "").split(),
        ]
        no_index = options.get("no-index", "").lower() in ("1", "true", "yes", "on")
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        client = Client(
            certificate=options.get("cert") or bundle,
            client_certificate=options.get("client-cert"),
            trusted_hosts=options.get("trusted-host", "").split(),
            proxy=options.get("proxy"),
            timeout=float(options.get("timeout") or options.get("default-timeout") or 15),
            use_keyring=options.get("keyring-provider") != "disabled",
        )
        return Settings(
            [] if no_index else indexes,
            options.get("find-links", "").split(),
            client,
            uses_pypi=not (no_index or "index-url" in options),
        )

    def command(self) -> list[str]:
        program = [sys.executable, "-m", "pip"]
        if importlib.util.find_spec("pip") is None:
            outside = shutil.which("pip") or shutil.which("pip3")
            if outside is None:
                raise PrebuiltOpsError("Neither pip nor uv is installed. Put one of them on PATH.")
            program = [outside, "--python", sys.executable]
        for_user = site.ENABLE_USER_SITE and self._installed_in == Path(site.getusersitepackages())
        flags = ["--no-deps", "--no-index", "--force-reinstall", "--only-binary=:all:"]
        if for_user:
            flags.append("--user")
        return [*program, "install", *flags]

    def variables_for_only(self, folder: str) -> dict[str, str]:
        # On the command line, it would only add to the folders in pip's settings.
        return {"PIP_FIND_LINKS": Path(folder).as_uri(), "PIP_REQUIRE_HASHES": "0"}


def _options(prefix: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_files(prefix), encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        # Not the error's own text, which quotes a line that may hold a password.
        source = getattr(error, "source", "pip.conf")
        raise UsageError(f"pip's settings in {source} are malformed. Correct that file.") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs if value}


def _files(prefix: str) -> list[str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(f"{folder}/pip/pip.conf" for folder in shared), "/etc/pip.conf"]
    if not os.path.exists(named):
        files += [
            "~/.pip/pip.conf",
            f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip/pip.conf",
        ]
    return [os.path.expanduser(path) for path in (*files, f"{prefix}/pip.conf", named) if path]
