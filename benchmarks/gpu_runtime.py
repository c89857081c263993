"""The stand-in for the CUDA runtime, and portable ops that have it in the place of their own."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from opfactory.backends import HostBackend, parts
from opfactory.blueprint import resolve
from opfactory.cell import PlannedCell
from opfactory.job import Job
from opfactory.project import Project

_SOURCE = Path(__file__).parents[1] / "tests/support/cudart.cpp"
AS_THE_DRIVER = ("-shared", "-Wl,-soname,libcuda.so.1")
"""The flags of the copy that is preloaded."""
AS_AN_OPS_OWN = ("-c", "-DOWN_COPY")


def compile_runtime(job: Job, variables: dict[str, str], output: Path, *flags: str) -> Path:
    """``variables`` are those of ``baseline``."""
    command = [variables["CXX"], "-fPIC", "-O2", *flags, str(_SOURCE), "-o", str(output)]
    job.log.run("compiling the stand-in runtime", command, env=variables)
    return output


@dataclass
class _Relinking(HostBackend):
    own_runtime: Path

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        graph = project.layout.root / "build.ninja"
        text = re.sub(r"\S+/libcudart_static\.a", str(self.own_runtime), graph.read_text())
        graph.write_text(text)
        return super().build_wheel(job, project, folder)


def unverified_wheel(job: Job, cell: PlannedCell, own_runtime: Path | None, folder: Path) -> Path:
    """With ``own_runtime``, its ops load only beside the stand-in. So it is not kept either."""
    blueprint = resolve(job, cell)
    (part,) = blueprint.parts
    blueprint = replace(blueprint, parts=(replace(part, is_kept=not own_runtime),))
    backend = _Relinking(own_runtime) if own_runtime else HostBackend()
    return parts.compile_all(job, blueprint, [part.materials.install(job)], backend, folder)
