"""An index of static files. docs/reference/formats.md shows its layout.

The files in packages/ and the records beside them are the truth. records.json gathers the
records, and the pages are made from that. Each is written after what it refers to, so a
publisher may die at any point, and the next one completes its work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..ds_prebuilt_ops.resolver.rank import Candidate
from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, PERSONAL, PORTABLE, PORTABLE_PACKAGE
from ..errors import FactoryError, InputError, suggest
from ..verified import Verified
from . import fallbacks, front_page, metapackage, pages, records_file, selector
from .interface import ConflictError, Index, refuse_personal
from .pages import PACKAGES
from .record import Binary, Record, describe, taken_portable
from .store import Store

_Records = dict[str, Record]


class StaticIndex(Index):
    has_yanks = True

    def __init__(self, store: Store) -> None:
        self.store = store
        self.damaged: set[str] = set()
        """The records that could not be read. A write makes each again, from its file."""
        self._parsed: tuple[bytes | None, _Records] = (None, {})
        """The last contents of records.json, which every page is made from."""
        self._pace: selector.Pace | None = None

    @contextlib.contextmanager
    def long_run(self) -> Iterator[None]:
        """Within it, a refresh updates the pages, but makes a new selector only now and then."""
        pace = self._pace = selector.Pace()
        try:
            yield
        finally:
            self._pace = None
            if pace.is_behind:
                self.refresh()

    def filenames(self) -> list[str]:
        names = (name for name in self.store.names(PACKAGES) if name.endswith((".whl", ".tar.gz")))
        # A personal wheel that was copied in by hand is never offered.
        return sorted(name for name in names if not _is_personal(name))

    def serves(self, project: str, version: str | None = None) -> bool:
        prefix = f"{project.replace('-', '_')}-{f'{version}-' if version else ''}"
        if version and self.store.exists(f"{PACKAGES}/{prefix}py3-none-any.whl"):
            return True  # Listing a large index takes long.
        names = self.store.names(PACKAGES)
        return any(name.startswith(prefix) and name.endswith(".whl") for name in names)

    def not_yanked(self) -> list[str]:
        return [name for name, one in self.records().items() if one.binary and one.yanked is None]

    def binary_of(self, filename: str) -> Binary | None:
        return self.records()[filename].binary

    def newest_portable(self) -> list[Binary]:
        return [binary for _, binary in taken_portable(self.records().values())]

    def loader_files(self) -> list[str]:
        ours = (name for name in self.store.names(PACKAGES) if name.startswith("ds_prebuilt_ops-"))
        return [name for name in ours if name.endswith((".whl", ".tar.gz"))]

    def record(self, filename: str) -> Record | None:
        """Return the record of a file that is on the index."""
        return self._record(filename) if self.store.exists(f"{PACKAGES}/{filename}") else None

    def read(self, filename: str) -> bytes:
        return self.store.read(f"{PACKAGES}/{filename}") or b""

    def add(
        self,
        filename: str,
        data: bytes,
        verified: Sequence[Verified] = (),
        yanked: str | None = None,
    ) -> bool:
        """Store a file, and return whether it is new. ``refresh`` then links it."""
        record, metadata = describe(filename, data)
        refuse_personal(record)
        known = self.records().get(filename)  # First, so that a newer format stops every write.
        path = f"{PACKAGES}/{filename}"
        is_new = self.store.create(path, data)
        if not is_new and self.store.read(path) != data:
            raise ConflictError(filename)
        self._write_record(replace(record, yanked=yanked), metadata, known, verified)
        return is_new

    def set_yanked(self, names: Iterable[str], reason: str | None) -> list[str]:
        """Yank files, or with None undo that. A name is a file's, or a binary's version."""
        if reason and reason != reason.encode(errors="replace").decode():
            raise InputError("--reason is not valid UTF-8. Type it again. Nothing was changed.")
        self._gather(())
        records = self.records().values()
        chosen = []
        for name in names:
            word = name.rpartition("/")[2].removeprefix(f"{BINARY}==").removeprefix(f"{PORTABLE}==")
            found = [r for r in records if word == r.filename or (r.binary and word == r.version)]
            if not found:
                known = [record.filename for record in records if record.binary]
                raise InputError(f"the index has no {word}. {suggest(word, known)}")
            chosen += found
        filenames = [record.filename for record in chosen]
        self.amend(filenames, lambda record: replace(record, yanked=reason))
        return filenames

    def amend(self, filenames: Collection[str], change: Callable[[Record], Record]) -> None:
        """Change the records of published files, and then the pages."""

        def amended(known: Record, data: bytes | None) -> bytes:
            return change(Record.loads(data or b"") or known).dumps()

        for name in filenames:
            self.store.update(f"{PACKAGES}/{name}.json", partial(amended, self._record(name)))
        self.refresh(filenames)

    def refresh(self, changed: Collection[str] = ()) -> None:
        """Bring the pages up to date. Only new and ``changed`` files' records are read."""
        self._gather(changed)
        if self._pace is None or self._pace.is_due():
            metapackage.renew(self)
            selector.renew(self, self._candidates)
            self._gather(())
        # A project whose last file was removed still has a page, which has to lose its links.
        paged = [name for name in self.store.names("simple") if name and "." not in name]
        projects = {*paged, *(record.project for record in self.records().values())}
        # The selector comes last, as it pins what is on the other pages.
        for project in sorted(projects, key=lambda name: (name == LOADER, name)):
            self._render(
                f"simple/{project}/index.html", partial(for_project, pages.project_html, project)
            )
            self._render(
                f"simple/{project}/index.json", partial(for_project, pages.project_json, project)
            )
        self._render("simple/index.html", lambda records: pages.root_html(self._listed(records)))
        self._render("simple/index.json", lambda records: pages.root_json(self._listed(records)))
        self._render("index.html", front_page.render)

    def reindex(self) -> None:
        """Rebuild everything from the files themselves and the records beside them."""
        known = self.records()
        for filename in self.filenames():
            self._adopt(filename, known.get(filename))
        self.refresh(self.filenames())

    def records(self) -> _Records:
        return self._parse(self.store.read(records_file.FILENAME))

    def _record(self, filename: str) -> Record:
        return self.sidecar_record(filename) or self._adopt(filename, self.records().get(filename))

    def sidecar_record(self, filename: str) -> Record | None:
        """Return the record that lies beside a file. ``records`` has only a copy."""
        data = self.store.read(f"{PACKAGES}/{filename}.json")
        record = Record.loads(data or b"")
        if record and record.filename == filename:
            return record
        if data is not None:
            self.damaged.add(f"{PACKAGES}/{filename}.json")
        return None

    def _adopt(self, filename: str, known: Record | None) -> Record:
        """Write a file's record from the file itself."""
        record, metadata = describe(filename, self.store.read(f"{PACKAGES}/{filename}") or b"")
        beside = self.sidecar_record(filename)
        if beside and beside.sha256 != record.sha256:
            raise FactoryError(
                f"{filename} has changed since it was published. Restore it or remove it. To "
                f"accept it as it is, remove {PACKAGES}/{filename}.json."
            )
        return self._write_record(record, metadata, known)

    def _write_record(
        self,
        record: Record,
        metadata: bytes | None,
        known: Record | None,
        verified: Sequence[Verified] = (),
    ) -> Record:
        """``known`` is the copy in records.json. It keeps a yank whose own record is lost."""
        path = f"{PACKAGES}/{record.filename}"
        if metadata:
            self.store.update(f"{path}.metadata", partial(_constant, metadata))

        modified = self._modified(record.filename)

        def merge(data: bytes | None) -> bytes:
            nonlocal record
            old = Record.loads(data or b"")
            old = old if old and old.filename == record.filename else known
            if old is None or old.sha256 != record.sha256:
                old = record
            record = replace(
                record,
                verified=old.verified or list(verified),
                yanked=record.yanked if old.yanked is None else old.yanked,
                gpu_runs=old.gpu_runs,
                uploaded=old.uploaded or modified,
                stored=old.stored,
            )
            return record.dumps()

        self.store.update(f"{path}.json", merge)
        return record

    def _gather(self, changed: Collection[str]) -> None:
        # Adopting writes, which an update may not do, so it happens first.
        known, stale = self.records(), set(changed)
        for filename in self.filenames():
            record = known.get(filename) or self._record(filename)
            if record.uploaded is None:  # From before records held that.
                self._write_record(replace(record, yanked=None), None, record)
                stale.add(filename)

        def gather(data: bytes | None) -> bytes:
            records, old = {}, self._parse(data)
            for name in self.filenames():
                record = (None if name in stale else old.get(name)) or self.sidecar_record(name)
                if record:
                    records[name] = record
            if data and records == old:
                return data
            data = records_file.dumps(records)
            self._parsed = (data, records)
            return data

        self.store.update(records_file.FILENAME, gather)

    def _modified(self, filename: str) -> str:
        return self.store.modified(f"{PACKAGES}/{filename}").strftime("%Y-%m-%dT%H:%M:%SZ")

    def has_current_selector(self) -> bool:
        return selector.is_current(self, self._candidates([]))

    def _candidates(self, _: list[Candidate]) -> list[Candidate]:
        return [
            Candidate(record.binary.target, record.binary.revision)
            for record in self.records().values()
            if record.binary and record.is_offered and record.yanked is None
        ]

    def _listed(self, records: Iterable[Record]) -> list[str]:
        """Leave out a project that another publisher has recorded, but not yet given its pages."""
        projects = sorted({record.project for record in records})
        return [name for name in projects if "index.json" in self.store.names(f"simple/{name}")]

    def _render(self, path: str, render: Callable[[list[Record]], bytes]) -> None:
        self.store.update(path, lambda _: render(list(self.records().values())))

    def _parse(self, data: bytes | None) -> _Records:
        if data != self._parsed[0]:
            self._parsed = (data, records_file.loads(data))
        return self._parsed[1]


def _is_personal(filename: str) -> bool:
    is_exact = "+ds." in filename and f".{PERSONAL}-cp3" in filename
    return is_exact or filename.startswith(f"{PORTABLE_PACKAGE}-{PERSONAL}-")


def _constant(data: bytes, _: bytes | None) -> bytes:
    return data


def for_project(
    render: Callable[[str, list[Record]], bytes], project: str, records: list[Record]
) -> bytes:
    if project == LOADER:
        return render(project, fallbacks.withdrawn(records))
    return render(project, [one for one in records if one.project == project and one.is_offered])
