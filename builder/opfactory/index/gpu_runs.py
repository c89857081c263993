"""Adds what a GPU node's ``selftest --json`` found to the record of the wheel that it ran."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

import charset_normalizer
import pydantic

from ..ds_prebuilt_ops.spec.urls import printable_text
from ..errors import InputError
from .record import GpuRun, Record
from .static import StaticIndex

_MAKE = "ds-prebuilt-ops selftest --json > RESULT.json"


class _Wheel(pydantic.BaseModel):
    version: str
    manifest_sha256: str


class _Row(pydantic.BaseModel):
    op: str
    device: str
    status: Literal["ran", "loaded", "skipped", "failed"]


class _Job(pydantic.BaseModel):
    ok: bool


class _Result(pydantic.BaseModel):
    format: Literal[1]
    wheel: _Wheel
    gpu: str | None = pydantic.Field(max_length=200)
    results: list[_Row]
    jobs: dict[str, _Job] = {}
    """Those of a packed check."""
    unfinished: list[str] = []
    """Its steps that had not ended when it was cut off."""


def add(index: StaticIndex, path: Path) -> tuple[str, GpuRun]:
    """Return the wheel's file name, and the run. It replaces an earlier run on that GPU."""
    result = _read(path)
    if result.unfinished:
        raise InputError(
            f"the check that wrote {path} was cut off in its step {result.unfinished[0]!r}. "
            "Run it again, and give it 10 minutes."
        )
    passed = {row.op for row in result.results if (row.device, row.status) == ("gpu", "ran")}
    failed = {row.op for row in result.results if row.status == "failed"}
    failed |= {name for name, job in result.jobs.items() if not job.ok}
    if not (result.gpu and passed | failed):
        raise InputError(f"nothing ran on a GPU in {path}. On a node that has one, run: {_MAKE}")
    run = GpuRun(printable_text(result.gpu), _names(passed - failed), _names(failed))

    def with_run(record: Record) -> Record:
        return replace(record, gpu_runs=[*(r for r in record.gpu_runs if r.gpu != run.gpu), run])

    filename = _wheel_of(index, result.wheel, path)
    index.amend([filename], with_run)
    return filename, run


def _names(ops: set[str]) -> list[str]:
    return sorted(map(printable_text, ops))


def _read(path: Path) -> _Result:
    try:
        text = str(charset_normalizer.from_path(path).best() or "")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Make it with: {_MAKE}") from error
    # A job's log has other lines too, and srun puts the task's number before each.
    text = re.sub(r"(?m)^ *\d+: ", "", text)
    results = []
    for line in re.finditer(r"(?m)^[^{\n]*(?=\{)", text):
        with contextlib.suppress(ValueError, RecursionError):
            found = json.JSONDecoder().raw_decode(text, line.end())[0]
            results += [found] if "results" in found else []
    if not results:
        raise InputError(f"{path} holds no whole result of selftest. Make it with: {_MAKE}")
    if any(one != results[0] for one in results):
        raise InputError(f"{path} holds several results that differ. Put each in its own file.")
    try:
        return _Result.model_validate(results[0])
    except pydantic.ValidationError as error:
        raise InputError(
            f"{path} is not a result of selftest that this opfactory can read. With the index's "
            f"newest loader, make it with: {_MAKE}"
        ) from error


def _wheel_of(index: StaticIndex, wanted: _Wheel, path: Path) -> str:
    for record in index.records().values():
        if record.binary and record.version == wanted.version:
            with zipfile.ZipFile(io.BytesIO(index.read(record.filename))) as wheel:
                manifest = wheel.read(record.binary.target.manifest_path)
                if hashlib.sha256(manifest).hexdigest() == wanted.manifest_sha256:
                    return record.filename
    raise InputError(
        f"the index has no wheel with the contents that {path} was made with ({wanted.version!r}). "
        "Name the index that the node's wheel came from, or publish that wheel first."
    )
