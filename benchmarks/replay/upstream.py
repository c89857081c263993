"""An index on loopback that shows pip's own as it was at some release of DeepSpeed."""

from __future__ import annotations

import contextlib
import html
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from packaging.utils import parse_sdist_filename
from packaging.version import Version

from opfactory.ds_prebuilt_ops.resolver.installers.pip import Pip
from opfactory.ds_prebuilt_ops.resolver.simple import Link


@dataclass
class Upstream:
    sdists: dict[Version, Link]
    url: str = ""
    newest: str = "0"
    """The last release that it offers."""

    @classmethod
    @contextlib.contextmanager
    def serve(cls) -> Iterator[Upstream]:
        settings = Pip(Path()).settings()
        real = "https://pypi.org/simple" if settings.uses_pypi else settings.indexes[0].rstrip("/")
        links = settings.client.project(real, "deepspeed")
        sdists = (link for link in links if link.filename.endswith(".tar.gz"))
        upstream = cls({parse_sdist_filename(link.filename)[1]: link for link in sdists})

        class Pages(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                project = self.path.strip("/").rpartition("/")[2]
                page = upstream.page() if project == "deepspeed" else b""
                if project.startswith("ds-prebuilt-ops"):  # Only the team's index has these.
                    self.send_response(404)
                elif project == "deepspeed":
                    self.send_response(200)
                else:
                    self.send_response(302)
                    self.send_header("Location", f"{real}/{project}/")
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                self.wfile.write(page)

            def log_message(self, format: str, *arguments: object) -> None:
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            upstream.url = f"http://127.0.0.1:{server.server_port}/simple"
            try:
                yield upstream
            finally:
                server.shutdown()

    @property
    def releases(self) -> list[str]:
        """Those that `pip install -U deepspeed` ever took, from the oldest."""
        usable = (one for one, link in self.sdists.items() if link.yanked is None)
        return [str(one) for one in sorted(usable) if str(one) == one.base_version]

    def page(self) -> bytes:
        """Yanked releases and pre-releases are on it too."""
        anchors = []
        for version, link in self.sdists.items():
            if version <= Version(self.newest):
                sha256 = link.hashes.get("sha256")
                href = html.escape(link.url + (f"#sha256={sha256}" if sha256 else ""))
                mark = "" if link.yanked is None else " data-yanked"
                anchors.append(f'<a href="{href}"{mark}>{html.escape(link.filename)}</a>')
        return "\n".join(["<!DOCTYPE html>", *anchors]).encode()
