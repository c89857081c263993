"""The part of ``serve`` that takes requests for cells, and tells how each stands."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..cell import AUTO, AXES, PlannedCell, Release
from . import StaticIndex, backlog, outcomes
from .requests import Requests
from .store import FolderStore

_MOST_BYTES = 1024


class RequestEndpoint:
    def __init__(self, index: Path, folder: Path, cells: Sequence[PlannedCell]) -> None:
        FolderStore.open(folder)
        self._root = index
        self._index, self._requests = StaticIndex(FolderStore(index)), Requests(folder)
        releases = (cell for cell in cells if isinstance(cell.deepspeed, Release))
        self._allowed = {tuple(cell.axes.values()): cell for cell in releases}

    @property
    def route(self) -> Route:
        return Route("/requests", self._answer, methods=["GET", "POST"])

    async def _answer(self, request: Request) -> Response:
        is_new, body = request.method == "POST", b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MOST_BYTES:
                return Response(status_code=413)
        try:
            values = json.loads(body) if is_new else dict(request.query_params)
            axes = tuple(str(values.pop(axis)) for axis in AXES)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            values = True
        if values:
            return JSONResponse({"format": 1, "error": f"give exactly {', '.join(AXES)}"}, 400)
        state, reason = await run_in_threadpool(self._state, axes, is_new)
        return JSONResponse({"format": 1, "state": state, "reason": reason})

    def _state(self, axes: tuple[str, ...], is_new: bool) -> tuple[str, str]:
        records = [
            (record.binary.revision, record.yanked)
            for record in self._index.records().values()
            if record.binary and record.is_offered and record.binary.target.is_of_releases
            if tuple(record.binary.axes.values()) == axes
        ]
        if any(yanked is None for _, yanked in records):
            return ("published" if self._is_linked(axes) else "requested"), ""
        cell = self._allowed.get(axes)
        if cell is None:
            return "refused", self._why_not(axes)
        if is_new:
            self._requests.add(cell)
        if cell.revision in dict(records) or (records and cell.revision == AUTO):
            return "failed", "its wheel was yanked, and the index's owner has to raise `revision`"
        wanted, outcome = self._requests.of(cell), outcomes.of(self._index.store, cell.name)
        if wanted and outcome and outcome.error and (outcome.ended or "") > wanted.last:
            return "failed", outcome.error
        return ("requested", "") if wanted else ("refused", "it has not been requested")

    def _is_linked(self, axes: tuple[str, ...]) -> bool:
        """A publisher writes the record first, and the page a moment later."""
        return axes in backlog.offered_stacks((self._root.resolve() / "simple").as_uri())

    def _why_not(self, axes: tuple[str, ...]) -> str:
        for position, axis in enumerate(AXES):
            known = dict.fromkeys(allowed[position] for allowed in self._allowed)
            if axes[position] not in known:
                return f"its matrix has only {axis} {', '.join(known)}"
        return "its matrix lacks this combination"
