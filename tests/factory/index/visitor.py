"""An index as its users see it, read with none of the factory's code."""

import hashlib
import io
import json
import re
import tarfile
import urllib.error
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

from support.servers import request

BINARY = "ds-prebuilt-ops-bin"
LOADER = "ds-prebuilt-ops"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def version_of(wheel):
    return wheel.name.split("-")[1]


def fetch(url):
    """Return None for what is not there."""
    if url.startswith("file:") and url.endswith("/"):
        url += "index.html"
    try:
        return request(url)
    except urllib.error.HTTPError as error:
        with error:
            if error.code == 404:
                return None
        raise
    except urllib.error.URLError as error:
        if isinstance(error.reason, FileNotFoundError):
            return None
        raise


def anchors(page):
    """Return the attributes of a page's links."""
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: tag == "a" and found.append(dict(pairs))
    parser.feed((page or b"").decode())
    return found


@dataclass
class Site:
    destination: str
    url: str

    @classmethod
    def in_folder(cls, root):
        return cls(str(root), (root / "simple").as_uri())

    @property
    def root(self):
        return Path(self.destination)

    def contents(self):
        """Return every file of an index in a folder."""
        paths = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        return {
            str(path): (self.root / path).read_bytes()
            for path in paths
            if path.parts[0] != ".staging"
        }

    def contents_but_times(self):
        time = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
        return {name: re.sub(time, b"", data) for name, data in self.contents().items()}

    def links(self, project=BINARY):
        """Return the anchors of a project's HTML page, by file name."""
        page = f"{self.url}/{project}/"
        found = {}
        for anchor in anchors(fetch(page)):
            url, digest = urldefrag(urljoin(page, anchor["href"]))
            found[unquote(url.rpartition("/")[2])] = {**anchor, "url": url, "digest": digest}
        return found

    def files(self, project=BINARY):
        """Return the entries of a project's JSON page, by file name."""
        page = f"{self.url}/{project}/index.json"
        files = json.loads(fetch(page) or '{"files": []}')["files"]
        return {file["filename"]: {**file, "url": urljoin(page, file["url"])} for file in files}

    def record(self, wheel):
        return json.loads(fetch(self.links()[wheel.name]["url"] + ".json"))

    def offered(self):
        """Return the (torch, revision) pairs that a bare ``pip install`` chooses from."""
        sdists = {
            int(name.partition(".post")[2].partition(".")[0]): link["url"]
            for name, link in self.links(LOADER).items()
            if name.endswith(".tar.gz")
        }
        if not sdists:
            return set()
        with tarfile.open(fileobj=io.BytesIO(fetch(sdists[max(sdists)]))) as archive:
            (member,) = (member for member in archive if member.name.endswith("/catalog.json"))
            catalog = json.load(archive.extractfile(member))
        return {(row["cell"]["torch"], row["revision"]) for row in catalog["wheels"]}

    def check_links(self):
        """Follow every link on every page, and require a whole file at its end."""
        listed = {anchor["href"].rstrip("/") for anchor in anchors(fetch(f"{self.url}/"))}
        root = json.loads(fetch(f"{self.url}/index.json") or '{"projects": []}')
        listed |= {project["name"] for project in root["projects"]}
        promised = set()
        for project in {BINARY, LOADER, "deepspeed", "packaging", *listed}:
            links, files = self.links(project), self.files(project)
            assert project not in listed or (links and files), f"{project} has no page"
            for link in links.values():
                promised.add((link["url"], link["digest"]))
                if "data-core-metadata" in link:
                    promised.add((f"{link['url']}.metadata", link["data-core-metadata"]))
            for file in files.values():
                promised.add((file["url"], f"sha256={file['hashes']['sha256']}"))
                if metadata := file["core-metadata"]:
                    promised.add((f"{file['url']}.metadata", f"sha256={metadata['sha256']}"))
        for url, digest in promised:
            assert f"sha256={sha256(fetch(url) or b'')}" == digest, url
        front = urljoin(self.url, "index.html")
        for anchor in anchors(fetch(front)):
            assert fetch(urljoin(front, anchor["href"])), anchor
