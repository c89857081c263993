"""Hands cells to a Dask scheduler, and alone publishes what comes back."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ... import identity, pipeline, published
from ...blueprint import resolve
from ...cell import AUTO, Forecast, PlannedCell, host_arch
from ...ds_prebuilt_ops.spec.urls import redact
from ...errors import FactoryError, InputError
from ...index import StaticIndex
from ...index.record import Record
from ...job import Job
from ...pipeline import Published
from ...provision import pinned
from ...published import Standing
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
        # Of the cells with `revision: auto`. A worker sees no index, so it is given a number.
        standings: dict[PlannedCell, Standing] = {}
        pending = distributed.as_completed(loop=self.client.loop)

        def submit(cell: PlannedCell, only_its_own: bool = False) -> None:
            job, ordered = jobs[cell], cell
            if cell in standings:
                blueprint = standings[cell].blueprint
                job, ordered = replace(job, recipes=blueprint.recipes), blueprint.cell
            future = self.client.submit(
                fulfil,
                self._order(job, ordered),
                key=f"cell-{uuid.uuid4().hex}",
                priority=-len(cells),
                workers=[name for name, arch in machines.items() if arch == cell.arch] or None,
                allow_other_workers=cell.arch in machines.values() and not only_its_own,
            )
            cells[future.key] = cell
            pending.add(future)

        history = published.History(index)
        for cell, job in jobs.items():
            try:
                if cell.revision == AUTO:
                    standings[cell] = published.standing(job, cell, resolve(job, cell), history)
                elif not isinstance(cell, Forecast):  # Its torch is left to a worker to download.
                    published.standing(job, cell, resolve(job, cell), history)
            except FactoryError as error:
                yield cell, partial(_fail, str(error))
                continue
            if cell in standings and standings[cell].is_done:
                yield cell, partial(pipeline.offer, job, standings[cell], index)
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
            job = jobs[cell]
            if not _accept_pins(job, delivery):  # Another worker has pinned others meanwhile.
                submit(cell)
                continue
            job.log.write(delivery.log)
            if cell in standings and delivery.wheel:
                try:
                    standings[cell] = _hand_in(job, delivery, index, standings[cell])
                except (FactoryError, OSError) as error:
                    yield cell, partial(_fail, str(error))
                    continue
                if not standings[cell].is_done:
                    submit(cell)
                    continue
            yield cell, partial(_publish, job, delivery, index, standings.get(cell))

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


def _hand_in(job: Job, delivery: Delivery, index: StaticIndex, standing: Standing) -> Standing:
    record = Record.loads(delivery.files[f"{delivery.wheel}.json"])
    if record is None or not record.verified:
        raise FactoryError("a worker sent back a wheel that it has not verified.")
    with _unpacked(job, delivery) as wheel:
        return published.submit(job, index, standing, wheel, record.verified)


def _publish(
    job: Job, delivery: Delivery, index: StaticIndex, standing: Standing | None
) -> Published:
    if not delivery.wheel:
        raise FactoryError(delivery.error)
    with _unpacked(job, delivery) as wheel:
        if standing:
            return pipeline.offer(job, standing, index, wheel.parent)
        return pipeline.publish_wheel(job, OpenWheel.read(wheel), index)


@contextlib.contextmanager
def _unpacked(job: Job, delivery: Delivery) -> Iterator[Path]:
    """Give the wheel's file, with the others beside it."""
    with job.cache.scratch() as scratch:
        for name, data in delivery.files.items():
            (scratch / Path(name).name).write_bytes(data)
        yield scratch / delivery.wheel


def _fail(message: str) -> Published:
    raise FactoryError(message)
