"""The commands that keep an index."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import matrix, pipeline, recipes
from ..cache import Cache, digest
from ..ds_prebuilt_ops.spec.names import SUPPLEMENT_PACKAGE
from ..errors import InputError
from ..index import (
    Index,
    StaticIndex,
    companions,
    existing_index,
    open_index,
    open_static,
    printable,
)
from ..job import Job
from ..verify import OpenWheel
from . import display
from .failures import attempt
from .planning import ProfileOption, read_plan

_COMPANIONS = (
    "deepspeed-",
    "packaging-",
    "ds_prebuilt_ops-",
    "ds_prebuilt_ops_locked-",
    SUPPLEMENT_PACKAGE,
)
_ANY_INDEX = "DIR|s3://BUCKET/PREFIX|UPLOAD_URL"

SimpleUrlOption = Annotated[
    str | None,
    typer.Option(
        "--index-url",
        metavar="URL",
        help="Where pip reads the server, if that is not below its upload URL.",
    ),
]


def publish(
    wheels: Annotated[list[Path], typer.Argument(metavar="WHEEL...")],
    to: Annotated[str, typer.Option(metavar="INDEX", help=_ANY_INDEX)],
    simple_url: SimpleUrlOption = None,
) -> None:
    """Publish wheels, with all that installing them needs."""
    binaries = [path for path in wheels if not path.name.startswith(_COMPANIONS)]
    # The others come along anyway, so that `publish dist/packages/*.whl` works.
    for path in binaries or wheels:  # Refuse bad input first. Only one is in memory at a time.
        OpenWheel.read(path)
    job = _job("publish", to)
    index = open_index(job, to, simple_url)

    def publish_one(path: Path) -> pipeline.Published:
        return pipeline.publish_wheel(job, OpenWheel.read(path), index, refresh=False)

    results = [attempt(job, path.name, partial(publish_one, path)) for path in binaries]
    done = [published for published in results if published]
    if added := [published.filename for published in done if not published.is_left_out]:
        index.refresh(added)
    _name_damaged_records(index)
    for published in done:
        state = "published" if published.is_new else "already there"
        state = "left out, as it is yanked" if published.is_left_out else state
        print(f"{state}: {published.filename}")
    if len(done) < len(results):
        raise typer.Exit(1)


def yank(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[WHEEL]...", help="File names, or versions.")
    ] = None,
    index: Annotated[str, typer.Option(metavar="DIR|s3://...", help="The index.")] = "dist",
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="What installers tell their users.")
    ] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Offer them again.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Such wheels: by an axis or revision. Repeatable."),
    ] = None,
) -> None:
    """Stop installers from choosing wheels, unless pinned."""
    if bool(names) == bool(only):
        raise InputError("name the wheels, or select them with --only KEY=VALUE, but not both.")
    opened = open_static(existing_index(index))
    for filename in opened.set_yanked(
        names or _selected(opened, only or []), None if undo else reason
    ):
        print(f"{'restored' if undo else 'yanked'}: {filename}")


def _selected(index: StaticIndex, only: list[str]) -> list[str]:
    wheels = {name: record.binary for name, record in index.records().items() if record.binary}
    rows = [binary.axes | {"revision": str(binary.revision)} for binary in wheels.values()]
    names, chosen = list(wheels), matrix.select_rows(rows, only, recipes.load())
    if not chosen:
        raise InputError("--only selects no wheel of this index. `opfactory status` lists them.")
    return [names[position] for position in chosen]


def reindex(
    index: Annotated[str, typer.Argument(metavar="[INDEX]", help=_ANY_INDEX)] = "dist",
    simple_url: SimpleUrlOption = None,
) -> None:
    """Rebuild an index's pages from its wheels and records."""
    opened = open_index(_job("reindex", index), existing_index(index), simple_url)
    opened.reindex()
    _name_damaged_records(opened)
    for record in opened.records().values() if isinstance(opened, StaticIndex) else ():
        if not record.is_offered:
            display.say(
                f"warning: {record.filename} was never verified, so it is not offered. "
                f"To verify it, run `opfactory publish` on it, with --to {printable(index)}"
            )
    print(f"reindexed: {printable(index)}")


def serve(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("dist"),
    host: Annotated[
        str, typer.Option(metavar="H", help="0.0.0.0 serves other machines too.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="P", help="0 takes a free one.")
    ] = 8080,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Serve other projects from this index.")
    ] = None,
    requests: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep requests for cells here. It needs --matrix."),
    ] = None,
    matrix_file: Annotated[
        Path | None,
        typer.Option("--matrix", metavar="[FILE]", help="The cells that may be requested."),
    ] = None,
    profile: ProfileOption = None,
) -> None:
    """Serve an index over HTTP."""
    from ..index import server
    from ..index.request_endpoint import RequestEndpoint  # Slow to import.

    if bool(requests) != bool(matrix_file) or (profile and not requests):
        raise InputError("--requests DIR and --matrix FILE go together, and --profile with them.")
    routes = []
    if requests:
        cells = read_plan(matrix_file, profile, None, recipes.load(), None).cells
        routes.append(RequestEndpoint(folder, requests, cells).route)
        if not (folder / "packages").exists():  # Requests may come before the first wheel.
            companions.add_loader(_job("serve", str(folder)), new := open_static(str(folder)))
            new.refresh()
    application = server.application(folder, upstream, routes)
    listener = server.listen(host, port)
    name = f"[{host}]" if ":" in host else host
    print(f"Serving {folder} at http://{name}:{listener.getsockname()[1]}/simple", flush=True)
    server.run(application, listener)


def _name_damaged_records(index: Index) -> None:
    for path in sorted(index.damaged) if isinstance(index, StaticIndex) else ():
        display.say(f"warning: {path} was damaged, and has been made again.")


def _job(command: str, index: str) -> Job:
    name = printable(index)
    progress = display.progress(f"{command}: {name}")
    return Job.start(f"{command}-{digest(name)[:8]}", recipes.load(), Cache.open(), progress)
