"""Asks an index to build this environment's cell. It sends the cell's five values, and no more."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from ..errors import IndexUnreadableError, PrebuiltOpsError
from ..spec import advice
from ..spec.environment import Environment
from ..spec.names import BUILD_COMMAND, LOADER
from ..spec.urls import redact
from .installers import Settings
from .simple import Client

_LONGEST_PAUSE = 30


@dataclass(frozen=True)
class Request:
    client: Client
    index: str
    cell: dict[str, str]

    @classmethod
    def of(cls, here: Environment, settings: Settings) -> Request:
        advice.check_platform(here)
        if here.torch and here.torch.flavour.is_other:
            raise PrebuiltOpsError(advice.for_no_wheel(here))
        cell = advice.released_cell(here)
        if cell is None:
            raise PrebuiltOpsError(
                "An index builds only for a released torch and DeepSpeed, and both have to be "
                f"installed. For any other, run: {BUILD_COMMAND}"
            )
        # Only an index that has the loader is told, and never PyPI or PyTorch's.
        for index in settings.indexes:
            try:
                if index.startswith("http") and settings.client.project(index, LOADER):
                    return cls(settings.client, index, cell)
            except IndexUnreadableError:
                if len(settings.indexes) == 1:
                    raise
        raise PrebuiltOpsError(
            "No index server of yours has prebuilt ops. Name your team's with --index-url URL."
        )

    def send(self) -> str:
        """Return ``requested`` or ``published``."""
        return self._state("", json.dumps(self.cell).encode())

    def wait(self) -> None:
        pause = 0.5
        while True:
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)
            try:
                if self._state(f"?{urlencode(self.cell)}") == "published":
                    return
            except IndexUnreadableError as error:  # The server may be restarting.
                if error.status and error.status < 500:
                    raise

    def _state(self, query: str, post: bytes | None = None) -> str:
        url = f"{self.index.rstrip('/').rpartition('/')[0]}/requests{query}"
        try:
            answer = self.client.fetch(url, "application/json", post)
        except IndexUnreadableError as error:
            if error.status not in (405, 501):
                raise
            answer = None
        try:
            found = json.loads(answer[1] if answer else b"")
            state, reason = str(found["state"]), found["reason"]
        except (ValueError, KeyError, TypeError):
            state, reason = "refused", "it takes no requests"
        if state in ("requested", "published"):
            return state
        what = "could not build" if state == "failed" else "will not build"
        raise PrebuiltOpsError(
            f"{redact(self.index)} {what} this cell: {reason}\n"
            f"Ask its owner, or build the wheel yourself: {BUILD_COMMAND}"
        )
