"""A virtual environment that has a stack and the loader, and no compiler on its PATH."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..job import Job
from ..provision import pip
from ..provision.environments import PythonEnvironment
from ..system.process import bare_environment


def make(job: Job, environment: PythonEnvironment, folder: Path, *wheels: Path) -> Path:
    """Return its Python. One of ``wheels`` may be a folder into which some were unpacked."""
    job.log.run(
        "making an environment",
        [environment.python, "-m", "venv", "--without-pip", folder / "env"],
        env=bare_environment(folder) | environment.variables,
    )
    python = folder / "env/bin/python"
    site = next((folder / "env/lib").glob("python*/site-packages"))
    environment.expose_in(site)
    # Older releases of DeepSpeed run df at import, and this folder is all of PATH.
    if df := shutil.which("df", path=os.defpath):
        python.with_name("df").symlink_to(df)
    pip.unpack([write_loader_wheel(folder, loader_version), *filter(Path.is_file, wheels)], site)
    for number, unpacked in enumerate(filter(Path.is_dir, wheels)):
        (site / f"unpacked-{number}.pth").write_bytes(bytes(unpacked))
    return python
