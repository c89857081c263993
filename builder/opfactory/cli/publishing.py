"""The commands that keep an index."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import pipeline, recipes
from ..cache import Cache, digest
from ..errors import InputError
from ..index import StaticIndex, open_index, open_static, printable
from ..job import Job
from ..verify import OpenWheel
from . import display
from .failures import attempt

_LOCKED = "ds_prebuilt_ops_locked-"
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
    """Publish verified wheels, with the loader and all else that installing them needs."""
    binaries = [
        path
        for path in wheels
        if not path.name.startswith(("deepspeed-", "packaging-", "ds_prebuilt_ops-", _LOCKED))
    ]
    # The others come along anyway, so that `publish dist/packages/*.whl` works.
    opened = [OpenWheel.read(path) for path in binaries or wheels]
    job = _job("publish", to)
    index = open_index(job, to, simple_url)
    results = [
        attempt(job, wheel.path.name, partial(pipeline.publish_wheel, job, wheel, index, False))
        for wheel in opened
    ]
    done = [published for published in results if published]
    if done:
        index.refresh([published.filename for published in done])
    for published in done:
        print(f"{'published' if published.is_new else 'already there'}: {published.filename}")
    if len(done) < len(results):
        raise typer.Exit(1)


def yank(
    names: Annotated[
        list[str], typer.Argument(metavar="WHEEL...", help="File names, or versions.")
    ],
    index: Annotated[str, typer.Option(metavar="DIR|s3://...", help="The index.")] = "dist",
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="What installers tell their users.")
    ] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Offer them again.")] = False,
) -> None:
    """Stop installers from choosing wheels. An exact pin still gets them."""
    for filename in open_static(existing_index(index)).set_yanked(names, None if undo else reason):
        print(f"{'restored' if undo else 'yanked'}: {filename}")


def reindex(
    index: Annotated[str, typer.Argument(metavar="[INDEX]", help=_ANY_INDEX)] = "dist",
    simple_url: SimpleUrlOption = None,
) -> None:
    """Rebuild an index's pages from its wheels and the records beside them."""
    opened = open_index(_job("reindex", index), existing_index(index), simple_url)
    opened.reindex()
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
        str | None, typer.Option(metavar="URL", help="Redirect other projects to this index.")
    ] = None,
) -> None:
    """Serve an index, read-only."""
    from ..index import server  # Slow to import.

    application = server.application(folder, upstream)
    listener = server.listen(host, port)
    name = f"[{host}]" if ":" in host else host
    print(f"Serving {folder} at http://{name}:{listener.getsockname()[1]}/simple", flush=True)
    server.run(application, listener)


def _job(command: str, index: str) -> Job:
    name = printable(index)
    progress = display.progress(f"{command}: {name}")
    return Job.start(f"{command}-{digest(name)[:8]}", recipes.load(), Cache.open(), progress)


def existing_index(index: str) -> str:
    if "://" not in index and not Path(index, "packages").is_dir():
        raise InputError(
            f"{index} is not an index: it has no packages/ folder. Name the right one."
        )
    return index
