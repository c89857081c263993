"""What an installed DeepSpeed's builders ask for, where their files are not a release's.

A distribution may patch them without changing any flag. The ops are then the release's.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..existing import Existing
from ..job import Job
from ..scripts import ask_builders
from ..system.process import Command, CommandError
from . import deepspeed, pip, stock
from .deepspeed import Source

Answers = dict[str, list[str] | str]
"""By a builder's name in a manifest: its flags, or the name of the error that it raised."""


def ask(job: Job, found: Existing, *folders: Path) -> Answers:
    """Return nothing if DeepSpeed does not import. ``folders`` hide the environment's packages."""
    variables = {key: text for key, text in os.environ.items() if not key.startswith("DS_PREBUILT")}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"  # The environment is only read.
    answers: Answers = {}
    with job.cache.scratch() as scratch:
        loader, output = write_loader_wheel(scratch, loader_version), scratch / "answers.json"
        for accelerator in ["cpu"] if found.torch.flavour.is_cpu else ["cuda", "cpu"]:
            script: Command = [found.executable, str(ask_builders.__file__), output, accelerator]
            try:
                command = [*script, loader, *folders]
                job.log.run("asking DeepSpeed's builders", command, env=variables, cwd=scratch)
            except CommandError:
                return {}
            answers |= json.loads(output.read_text())
    return answers


def ask_as_in(job: Job, found: Existing, release: Source) -> bool:
    """Whether each builder asks for what the release's does."""
    job.progress(f"comparing this DeepSpeed's op builders with those of {release.version}")
    own = ask(job, found)
    if not own:
        return False
    with job.cache.scratch() as folder:
        pip.unpack([stock.wheel(job, release)], folder)
        return own == ask(job, found, folder, deepspeed.setuptools(job))
