"""Reads how a user of conda or mamba reaches conda-forge: the mirror, proxies and certificates.

Only conda and libmamba have readers for these files, and pip can install neither.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..errors import InputError

CHANNEL = "conda-forge"

_NAMES = (".condarc", "condarc", "condarc.d", ".mambarc")
_MAMBAS_NAMES = (".mambarc", "mambarc", "mambarc.d")
_IN_VARIABLES = ("channel_alias", "ssl_verify", "cacert_path")
_NO, _YES = ("false", "no", "off", "n", "0", "<false>"), ("true", "yes", "on", "y", "1")
_SCHEMES = ("https://", "http://", "file://")


class _Keys(BaseModel):
    """Those that concern a download. All others are passed over."""

    channels: list[str] = Field([], validation_alias=AliasChoices("channels", "channel"))
    channel_alias: str = ""
    custom_channels: dict[str, str] = {}
    custom_multichannels: dict[str, list[str]] = {}
    mirrored_channels: dict[str, list[str]] = {}
    proxy_servers: dict[str, str | None] = {}
    ssl_verify: bool | str = Field(True, validation_alias=AliasChoices("ssl_verify", "verify_ssl"))
    cacert_path: str = ""


@dataclass(frozen=True)
class Settings:
    mirrors: tuple[str, ...]
    """URLs of the channel, the first to try first."""
    proxies: tuple[tuple[str, str], ...]
    """Pairs of a scheme, or a scheme and a host, and the proxy for it."""
    verifies: bool
    certificates: Path | None
    """A file or a folder, in the place of the system's."""


def read() -> Settings:
    merged: dict[str, Any] = {}
    for source, values in _sources():
        for key, value in _checked(source, values).items():
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            elif isinstance(value, list):
                value = value + merged.get(key, [])
            merged[key] = value
    keys = _Keys.model_validate(merged)
    verify = str(keys.ssl_verify)
    verifies = verify.lower() not in _NO
    is_path = verify.lower() not in (*_NO, *_YES, "", "truststore", "<system>")
    named = keys.cacert_path or (verify if is_path else "")
    proxies = ((where, _url(url)) for where, url in keys.proxy_servers.items() if url)
    return Settings(_mirrors(keys), tuple(proxies), verifies, _certificates(named, verifies))


def _mirrors(keys: _Keys) -> tuple[str, ...]:
    """mamba's list comes last, as Miniforge sets it for everyone."""
    listed = (url for url in keys.channels if url.rstrip("/").endswith(f"/{CHANNEL}"))
    roots = (keys.custom_channels.get(CHANNEL), keys.channel_alias)
    custom, aliased = ([f"{root.rstrip('/')}/{CHANNEL}"] if root else [] for root in roots)
    named = [url for url in keys.custom_multichannels.get(CHANNEL, []) if "/" in url]
    urls = named or custom or list(listed)[:1] or aliased or keys.mirrored_channels.get(CHANNEL, [])
    found = tuple(_url(url).rstrip("/") for url in urls)
    if not all(url.startswith(_SCHEMES) for url in found):
        raise InputError(
            f"conda's settings name a mirror of {CHANNEL} that is not a URL. Start it with one "
            f"of: {', '.join(_SCHEMES)}"
        )
    return found


def _url(text: str) -> str:
    text = os.path.expanduser(os.path.expandvars(text.strip()))
    return Path(text).as_uri() if text.startswith("/") else text


def _certificates(named: str, verifies: bool) -> Path | None:
    if not verifies:
        return None
    named = named or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or ""
    path = Path(os.path.expandvars(named)).expanduser()
    if named and not path.exists():
        raise InputError(
            f"there are no certificates at {path}. Correct `ssl_verify` or `cacert_path` in "
            "conda's settings, or else REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE."
        )
    return path if named else None


def _checked(source: str, values: object) -> dict[str, Any]:
    if not isinstance(values, dict):
        raise InputError(f"{source} is not a list of `key: value` lines. Correct it.")
    given = {key: value for key, value in values.items() if value is not None}
    try:
        return _Keys.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:  # Its own text has the value, which may hold a password.
        fault = error.errors()[0]
        raise InputError(f"{source}: {fault['loc'][0]}: {fault['msg']}. Correct it.") from None


def _sources() -> Iterator[tuple[str, object]]:
    """Each overrides those before it."""
    for path in _files():
        try:
            yield str(path), YAML(typ="safe", pure=True).load(path.read_bytes()) or {}
        except PermissionError:  # conda passes over another user's file too.
            continue
        except (YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{path}:{mark.line + 1}" if mark else path
            raise InputError(f"{place}: this is not valid YAML. Correct it.") from None
    for tool in ("CONDA", "MAMBA"):
        for key in _IN_VARIABLES:
            name = f"{tool}_{key.upper()}"
            yield name, {key: os.environ.get(name) or None}


def _files() -> Iterator[Path]:
    """In the order of conda's search path, with mamba's additions."""
    variables, home = os.environ, Path(os.path.expanduser("~"))
    config = Path(variables.get("XDG_CONFIG_HOME") or home / ".config")
    program = variables.get("CONDA_EXE")
    root = variables.get("CONDA_ROOT") or (program and Path(program).parent.parent)
    system = ["/etc/conda", "/var/lib/conda", root, variables.get("MAMBA_ROOT_PREFIX")]
    folders = [*filter(None, system), config / "conda", home / ".config/conda", home / ".conda"]
    paths = [Path(folder, name) for folder in folders for name in _NAMES]
    paths.append(home / ".condarc")
    paths += [at / name for at in (config / "mamba", home / ".mamba") for name in _MAMBAS_NAMES]
    paths.append(home / ".mambarc")
    if prefix := variables.get("CONDA_PREFIX"):
        paths += [Path(prefix, name) for name in _NAMES]
    named = filter(None, map(variables.get, ("CONDARC", "MAMBARC")))
    # With the base environment active, its files still come before the user's.
    for path in [*dict.fromkeys(paths), *(Path(one).expanduser() for one in named)]:
        if os.path.isdir(path):
            yield from sorted(one for one in path.glob("*.y*ml") if one.is_file())
        elif os.path.isfile(path):
            yield path
