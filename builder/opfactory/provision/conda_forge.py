"""The connection to conda-forge, or to the user's mirror of it."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import rattler
from rattler.exceptions import GatewayError
from rattler.package_streaming import download_bytes

from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import InputError, NoNetworkError
from . import condarc

PATIENCE = 8
"""In seconds. rattler itself would try a silent server for minutes."""
_IS_AN_ANSWER = re.compile(r"client error \((?!407)4")
"""Such as 404. 407 is a proxy's refusal."""
_VARIABLES = threading.Lock()


@dataclass(frozen=True)
class Connection:
    channel: str
    """What the solver is given. A mirror's URL may hold a token, and stays out of the cache."""
    urls: list[str]
    """Where the requests go."""
    config: rattler.Config
    headers: dict[str, str]
    certificates: Path | None

    @classmethod
    def of_user(cls) -> Connection:
        """rattler's own settings, which pixi shares, override those of conda and mamba."""
        settings, config = condarc.read(), rattler.Config()
        own = rattler.Config.load_from_default_locations("opfactory")
        channel = rattler.Channel(condarc.CHANNEL).base_url.rstrip("/")
        owns = (urls for key, urls in own.mirrors.items() if key.rstrip("/") == channel)
        urls, headers = next(owns, []), dict[str, str]()
        try:
            if not urls and settings.mirrors:
                urls, headers = _without_login(settings.mirrors)
                if urls[0].startswith("file:"):
                    channel = urls[0]
                else:
                    config.set(f'mirrors."{channel}"', json.dumps(urls))
            urls = [url.rstrip("/") for url in urls or [channel]]
            proxies, first = dict(settings.proxies), urlsplit(urls[0])
            for scheme in ("http", "https"):
                if proxy := proxies.get(f"{scheme}://{first.hostname}") or proxies.get(scheme):
                    proxy = proxy if "://" in proxy else f"http://{proxy}"
                    config.set(f"proxy-config.{scheme}", json.dumps(proxy))
        except ValueError:
            raise InputError(
                "a mirror or a proxy in conda's settings is not a valid URL. Correct it."
            ) from None
        if not settings.verifies:
            config.set("tls-no-verify", "true")
        return cls(channel, urls, config.merge(own), headers, settings.certificates)

    def client(self, retries: int = 3) -> rattler.Client:
        with _trusting(self.certificates):
            return rattler.Client.from_config(self.config, retries, self.headers)

    async def check(self) -> None:
        """Raise soon, unless a server answers. rattler would wait on the others, so they go."""
        if self.channel.startswith("file:"):
            return
        client = self.client(retries=0)
        causes = await asyncio.gather(*(_ask(client, url) for url in self.urls))
        if answering := [url for url, cause in zip(self.urls, causes, strict=True) if not cause]:
            if answering != self.urls:
                for key in self.config.mirrors:
                    if key.rstrip("/") == self.channel:
                        self.config.set(f'mirrors."{key}"', json.dumps(answering))
            return
        raise NoNetworkError(
            hide_secrets(
                f"there is no network: conda-forge cannot be reached at {', '.join(self.urls)}: "
                f"{causes[0]}\nCheck the connection. Behind a mirror or a proxy, set "
                "`channel_alias`, `proxy_servers` or `ssl_verify` in ~/.condarc."
            )
        )


def hide_secrets(text: str) -> str:
    """conda's servers take a token as a part of the path."""
    return redact(re.sub(r"/t/[^/\s]+/", "/t/****/", text))


async def _ask(client: rattler.Client, url: str) -> str:
    """Return why there is no answer, or nothing."""
    try:
        return await asyncio.wait_for(_try_twice(client, url), PATIENCE)
    except asyncio.TimeoutError:
        return f"no answer in {PATIENCE} s"


async def _try_twice(client: rattler.Client, url: str) -> str:
    """The first file is small, and need not exist. Only a gateway's error has the cause."""
    try:
        await download_bytes(client, f"{url}/notices.json")
    except RuntimeError as error:
        if _IS_AN_ANSWER.search(str(error)):
            return ""
        await asyncio.sleep(1)
        try:
            with tempfile.TemporaryDirectory() as folder:
                gateway = rattler.Gateway(cache_dir=Path(folder), client=client)
                await gateway.query([url], ["noarch"], ["tzdata"], recursive=False)
        except GatewayError as again:
            return str(again).splitlines()[-1].removeprefix("Caused by: ")
    return ""


def _without_login(mirrors: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
    """rattler sends no login of a mirror's URL. A header goes to every mirror, so one is kept."""
    for url in map(urlsplit, mirrors):
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            bare = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
            return [bare], {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
    return list(mirrors), {}


@contextlib.contextmanager
def _trusting(certificates: Path | None) -> Iterator[None]:
    """rattler takes certificates only from these variables, as it makes a client."""
    if certificates is None:
        yield
        return
    name = "SSL_CERT_DIR" if certificates.is_dir() else "SSL_CERT_FILE"
    with _VARIABLES:
        earlier = os.environ.get(name)
        os.environ[name] = str(certificates)
        try:
            yield
        finally:
            if earlier is None:
                del os.environ[name]
            else:
                os.environ[name] = earlier
