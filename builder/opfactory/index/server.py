"""Serves a folder's index, and never changes it. Passwords and TLS are a front server's job."""

from __future__ import annotations

import copy
import hashlib
import json
import logging
import re
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from packaging.utils import InvalidName, canonicalize_name, is_normalized_name
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.spec.names import LOADER
from ..errors import FactoryError, InputError
from .pages import PACKAGES
from .upstream import RELAYED, Upstream

_JSON = "application/vnd.pypi.simple.v1+json"
_HTML = "application/vnd.pypi.simple.v1+html"


def application(root: Path, upstream_url: str | None, more: Sequence[Route] = ()) -> Starlette:
    if not (root / PACKAGES).is_dir():
        raise InputError(
            f"{root} is not an index: it has no {PACKAGES}/ folder. Run `opfactory build` first."
        )
    if not (root / "simple").is_dir():
        raise InputError(f"{root} has no pages. Make them with: opfactory reindex {root}")
    upstream = Upstream(upstream_url) if upstream_url else None

    def front_page(request: Request) -> Response:
        return _page(request, _read(root / "index.html"), "text/html")

    def projects(request: Request) -> Response:
        return _negotiated(root / "simple", request)

    def project(request: Request) -> Response:
        try:
            name = canonicalize_name(request.path_params["name"], validate=True)
        except InvalidName:
            return PlainTextResponse("Not a project name.\n", 404)
        folder = root / "simple" / name
        if upstream is None or _is_ours(name):
            return _negotiated(folder, request)
        own, kind = _read(folder / "index.json"), _kind(request)
        if upstream.is_public and own is None:
            return RedirectResponse(f"{upstream.url.rstrip('/')}/{name}/", 302)
        return _page(
            request, upstream.page(name, json.loads(own) if own else None, kind == _JSON), kind
        )

    def relayed(request: Request) -> Response:
        name, filename = request.path_params["name"], request.path_params["filename"]
        chunks = None
        if upstream and not upstream.is_public and is_normalized_name(name) and not _is_ours(name):
            try:
                chunks = upstream.file(name, filename)
            except IndexUnreadableError as error:
                logging.getLogger("uvicorn.error").warning("%s", upstream.without_path(error))
                return PlainTextResponse("The upstream index did not give that file.\n", 502)
        if chunks is None:
            return _page(request, None, "")
        return StreamingResponse(chunks, media_type="application/octet-stream")

    # Only for pages: wheels are compressed already.
    gzip = [Middleware(GZipMiddleware, compresslevel=4)]
    return Starlette(
        routes=[
            Route("/", front_page, middleware=gzip),
            Route("/simple/", projects, middleware=gzip),
            Route("/simple/{name}/", project, middleware=gzip),
            Route(f"/{RELAYED}/{{name}}/{{filename}}", relayed),
            *more,
            Mount(f"/{PACKAGES}", StaticFiles(directory=root / PACKAGES)),
        ]
    )


def _is_ours(name: str) -> bool:
    """These never go upstream: a public package could take one that is not published here yet."""
    return name.startswith((LOADER, "opfactory"))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise FactoryError(
            f"cannot listen on {host} port {port}: {error}. Change --host or --port."
        ) from error
    # asyncio sets this only on sockets of its own. Without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: Starlette, listener: socket.socket) -> None:
    logs = copy.deepcopy(uvicorn.config.LOGGING_CONFIG)
    logs["handlers"]["access"]["stream"] = "ext://sys.stderr"
    logs["formatters"]["access"]["fmt"] = (
        '%(asctime)s %(client_addr)s "%(request_line)s" %(status_code)s'
    )
    logs["loggers"]["uvicorn.error"]["level"] = "WARNING"
    uvicorn.Server(uvicorn.Config(app, log_config=logs)).run([listener])


def _negotiated(folder: Path, request: Request) -> Response:
    kind = _kind(request)
    return _page(request, _read(folder / ("index.json" if kind == _JSON else "index.html")), kind)


def _kind(request: Request) -> str:
    qualities = {}
    for entry in request.headers.get("accept", "").replace(".latest+", ".v1+").split(","):
        quality = re.search(r";\s*q=(\d(?:\.\d*)?)", entry)
        qualities[entry.partition(";")[0].strip()] = float(quality[1]) if quality else 1
    return max(("text/html", _JSON, _HTML), key=lambda kind: qualities.get(kind, 0))


def _read(path: Path) -> bytes | None:
    # In one go: a publisher may replace the file between a stat and an open.
    try:
        return path.read_bytes()
    except OSError:
        return None


def _page(request: Request, body: bytes | None, kind: str) -> Response:
    if body is None:
        return PlainTextResponse("This index does not have that.\n", 404)
    # Weak, as the compressed page has the same one.
    etag = f'W/"{hashlib.sha256(kind.encode() + body).hexdigest()[:32]}"'
    headers = {"Vary": "Accept", "Cache-Control": "no-cache", "ETag": etag}
    if etag[2:] in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(body, 200, headers, kind)
