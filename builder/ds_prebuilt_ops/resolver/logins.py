"""Looks a login up where installers do: in ~/.netrc, and in the user's keyring."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
from urllib.parse import urlsplit


def from_netrc(host: str, user: str | None) -> str | None:
    import netrc

    with contextlib.suppress(OSError, netrc.NetrcParseError):
        path = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
        entry = netrc.netrc(path).authenticators(urlsplit(f"//{host}").hostname or host)
        if entry and user in (None, entry[0]):
            return f"{entry[0]}:{entry[2]}"
    return None


def from_keyring(service: str, user: str | None) -> str | None:
    """As pip does, ask this environment's keyring package, or else the program on PATH."""
    import subprocess

    with contextlib.suppress(Exception):  # Each backend has errors of its own.
        if importlib.util.find_spec("keyring"):
            found = importlib.import_module("keyring").get_credential(service, user)
            if found:
                return f"{found.username}:{found.password}"
        # Only from version 25.2 on can the program tell the user name.
        words = (
            ["get", service, user] if user else ["--mode=creds", "--output=json", "get", service]
        )
        answer = subprocess.run(["keyring", *words], capture_output=True, text=True, check=True)
        if user:
            return f"{user}:{answer.stdout.rstrip(os.linesep)}"
        return "{username}:{password}".format_map(json.loads(answer.stdout))
    return None
