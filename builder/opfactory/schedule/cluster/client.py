"""Hands cells to a Dask scheduler, and alone publishes what comes back."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ... import identity, pipeline, published
from ...cell import PlannedCell, host_arch
from ...ds_prebuilt_ops.spec.urls import redact
from ...errors import FactoryError, InputError
from ...index import StaticIndex
from ...job import Job
from ...pipeline import Published
from ...provision import pinned
from ...verify import OpenWheel
from .worker import BuildOrder, Delivery, fulfil


@contextlib.contextmanager
def connect(address: str, backend: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install opfactory with its [dask] extra, here and on the "
            "workers."
        ) from error
    try:
        client = distributed.Client(address, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"--scheduler {redact(address)}: {error}. Write it like tcp://HOST:8786."
        ) from error
    except OSError as error:
        raise FactoryError(
            f"no Dask scheduler answers at {redact(address)}. Start it, or correct the address."
        ) from error
    with client:
        yield Cluster(client, backend)


@dataclass(frozen=True)
class Cluster:
    client: Any
    backend: str

    def build(
        self, jobs: Mapping[PlannedCell, Job], index: StaticIndex, say: Callable[[str], None]
    ) -> Iterator[tuple[PlannedCell, Callable[[], Published]]]:
        """Yield each cell as it ends, with a function that publishes it or raises its failure."""
        import distributed

        machines = self.client.run(host_arch, on_error="ignore")
        say(f"scheduler: {len(machines)} workers now; cells wait until one is free")
        cells: dict[Any, PlannedCell] = {}
        pending = distributed.as_completed(loop=self.client.loop)

        def submit(cell: PlannedCell, only_its_own: bool = False) -> None:
            future = self.client.submit(
                fulfil,
                self._order(jobs[cell], cell),
                key=f"cell-{uuid.uuid4().hex}",
                priority=-len(cells),
                workers=[name for name, arch in machines.items() if arch == cell.arch] or None,
                allow_other_workers=cell.arch in machines.values() and not only_its_own,
            )
            cells[future.key] = cell
            pending.add(future)

        for cell, job in jobs.items():
            try:
                published.refuse_changes(job, cell, index)
            except FactoryError as error:
                yield cell, partial(_fail, str(error))
            else:
                submit(cell)
        for future in pending:
            cell = cells[future.key]
            try:
                delivery = future.result()
            except Exception as error:  # Workers kept dying, or the scheduler did.
                reason = f"{type(error).__name__}: {error}"
                yield cell, partial(_fail, f"the cluster did not build it. {reason}")
                continue
            finally:
                future.release()
            if delivery.error and delivery.arch != cell.arch:
                machines = self.client.run(host_arch, on_error="ignore")
                if cell.arch in machines.values():
                    submit(cell, only_its_own=True)
                    continue
            if _accept_pins(jobs[cell], delivery):
                yield cell, partial(_publish, jobs[cell], delivery, index)
            else:  # Another worker has pinned other packages meanwhile.
                submit(cell)

    def _order(self, job: Job, cell: PlannedCell) -> BuildOrder:
        folder = job.recipes.native
        paths = (path for path in folder.rglob("*") if path.is_file())
        native = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        pins = dict(job.lock.groups)
        factory = identity.of_factory()
        return BuildOrder(
            factory, cell, job.recipes, native, pins, self.backend, job.offline, job.plain
        )


def _accept_pins(job: Job, delivery: Delivery) -> bool:
    if any(job.lock.groups.get(group, pins) != pins for group, pins in delivery.pins.items()):
        return False
    for group, pins in delivery.pins.items():
        pinned.record(job, group, pins)
    return True


def _publish(job: Job, delivery: Delivery, index: StaticIndex) -> Published:
    job.log.write(delivery.log)
    if not delivery.wheel:
        raise FactoryError(delivery.error)
    with job.cache.scratch() as scratch:
        for name, data in delivery.files.items():
            (scratch / Path(name).name).write_bytes(data)
        return pipeline.publish_wheel(job, OpenWheel.read(scratch / delivery.wheel), index)


def _fail(message: str) -> Published:
    raise FactoryError(message)
