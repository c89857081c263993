"""One HTTP request, with the installer's certificates, proxy and credentials."""

from __future__ import annotations

import http.client
import os
import ssl
import time
import urllib.error
import urllib.request
from typing import Any, Protocol
from urllib.parse import urljoin, urlsplit

from ..errors import IndexUnreadableError
from ..spec.urls import redact

_REDIRECTS = (301, 302, 303, 307, 308)
_PASSING = (429, 500, 502, 503, 504)
_PAUSES = (0.5, 2.0)
_FAILURES = (OSError, ValueError, http.client.HTTPException)


class Connection(Protocol):
    """The installer's settings for reaching an index."""

    certificate: str | None
    client_certificate: str | None
    trusted_hosts: list[str]
    proxy: str | None
    timeout: float
    downgraded: set[str]

    def authorization(self, host: str) -> str | None: ...

    def find_login(self, url: str) -> bool: ...


def get(
    client: Connection, url: str, accept: str, post: bytes | None = None
) -> tuple[str, bytes] | None:
    found = opened(client, url, accept, post)
    if found is None:
        return None
    try:
        with found[1] as response:
            return found[0], response.read()
    except _FAILURES as error:
        raise _unreachable(found[0], error) from None


def opened(
    client: Connection, url: str, accept: str = "*/*", post: bytes | None = None
) -> tuple[str, Any] | None:
    """Return the final URL and the response, which the caller reads and closes. None for a 404."""
    pauses = list(_PAUSES)
    for _ in range(20):
        try:
            return url, _open(client, url, accept, post)
        except urllib.error.HTTPError as error:
            error.close()
            location = urljoin(url, error.headers.get("Location", ""))
            if error.code == 404:
                return None
            if error.code in _REDIRECTS and location.startswith(("http://", "https://")):
                if location.startswith("http:") and (
                    url.startswith("https:") or _is_downgraded(client, url)
                ):
                    client.downgraded.add(urlsplit(location).netloc)
                url = location
            elif error.code == 401 and _is_downgraded(client, url):
                raise IndexUnreadableError(
                    f"The index redirects from https to {redact(url)}, where a login would travel "
                    "in the clear. Ask its owner to redirect to https."
                ) from None
            elif error.code == 401 and client.find_login(url):
                continue
            elif error.code in _PASSING and pauses:
                time.sleep(pauses.pop(0))
            else:
                raise _refusal(url, error.code) from None
        except _FAILURES as error:
            raise _unreachable(url, error) from None
    raise IndexUnreadableError(f"{redact(url)} redirects without end. Check the index URL.")


def _unreachable(url: str, error: Exception) -> IndexUnreadableError:
    return IndexUnreadableError(
        f"Cannot reach {redact(url)}: {getattr(error, 'reason', error)}. "
        "Check the URL, the network and your installer's certificate settings."
    )


def _is_downgraded(client: Connection, url: str) -> bool:
    return url.startswith("http:") and urlsplit(url).netloc in client.downgraded


def _refusal(url: str, status: int) -> IndexUnreadableError:
    fix = "Try again later, or ask the index's owner."
    if status in (401, 403):
        fix = "Give credentials in the index URL or in ~/.netrc, as for your installer."
    answer = f"{status} {http.client.responses.get(status, '')}"
    error = IndexUnreadableError(f"{redact(url)} answered {answer}. {fix}")
    error.status = status
    return error


def _open(client: Connection, url: str, accept: str, post: bytes | None) -> Any:
    parts = urlsplit(url)
    proxies = {"http": client.proxy, "https": client.proxy} if client.proxy else None
    # Not build_opener(): it loads every certificate even for plain HTTP, and its redirects
    # would carry the credentials on to another host.
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(proxies),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
    ):
        opener.add_handler(handler)
    if parts.scheme == "https":
        trusted = bool({parts.hostname, parts.netloc} & set(client.trusted_hosts))
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls(client, trusted)))
    request = urllib.request.Request(url, post, {"Accept": accept})
    if post:
        request.add_header("Content-Type", "application/json")
    authorization = client.authorization(parts.netloc)
    if authorization and not _is_downgraded(client, url):
        request.add_header("Authorization", authorization)
    return opener.open(request, timeout=client.timeout)


def _tls(client: Connection, trusted: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if client.certificate and os.path.isdir(client.certificate):
        context.load_verify_locations(capath=client.certificate)
    elif client.certificate:
        context.load_verify_locations(cafile=client.certificate)
    if client.client_certificate:
        context.load_cert_chain(client.client_certificate)
    if trusted:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
