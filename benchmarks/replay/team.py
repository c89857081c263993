"""An operator's cron line and one user, who between them edit no file after the first day."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.names import LOADER, PORTABLE, PORTABLE_PACKAGE, numbers
from opfactory.job import Job
from opfactory.provision import toolchain, torch
from opfactory.system.process import bare_environment
from opfactory.verify import OpenWheel

from ..bench import timed
from ..runs import cpu_seconds
from .upstream import Upstream

CRON_LINE = ("build", "--matrix", "--upgrade", "--backend=host")
_BUILDER = Path(__file__).parents[2] / "builder"
_JOB = Path(__file__).parents[1] / "probes/replayed_job.py"


@dataclass(frozen=True)
class Day:
    """One on which a release appeared."""

    cpu_seconds: float
    """Of the cron line and all that it started, with the downloads."""
    ops_changed: list[str]
    """The ops of which no earlier release has this version."""
    trouble: str
    """Why a person would have had to step in; empty if the user's job stepped."""


@dataclass(frozen=True)
class Team:
    job: Job
    folder: Path
    upstream: Upstream
    variables: dict[str, str]
    """The operator's."""

    @classmethod
    def start(
        cls,
        job: Job,
        folder: Path,
        upstream: Upstream,
        first: str,
        variables: Mapping[str, str],
        **keys: str,
    ) -> Team:
        """Take `opfactory init`'s matrix with these keys, and recipes that end at ``first``."""
        _write_recipes(job, folder / "recipes", first)
        own = {"OPFACTORY_RECIPES": str(folder / "recipes"), "PYTHONPATH": str(_BUILDER)}
        team = cls(job, folder, upstream, {**os.environ, **_only(upstream), **own, **variables})
        team._opfactory("init").check_returncode()
        text = (folder / "matrix.yaml").read_text()
        for key, value in keys.items():
            text = re.sub(rf"(?m)^{key}: .*\n", "", text) + f"{key}: {value}\n"
        (folder / "matrix.yaml").write_text(text)

        recipe = job.recipes.portable
        python = toolchain.python(job, recipe.python)
        command = [str(python), "-m", "venv", str(folder / "user")]
        job.log.run("making the user's environment", command, env=bare_environment(folder))
        site = torch.install(job, python, recipe.torch, "cpu", host_arch())
        (team._site / "torch.pth").write_text(f"import site; site.addsitedir({str(site)!a})")
        return team

    def live_through(self, release: str) -> Day:
        """Offer a release, run the cron line, and have the user upgrade and train."""
        self.upstream.newest = release
        self.job.progress(f"DeepSpeed {release} appears")
        built, seconds = cpu_seconds(lambda: self._opfactory(*CRON_LINE))
        wheel = self.newest_wheel()
        ops = wheel.manifest.ops if wheel else []
        changed = sorted({op.name for op in ops if op.releases == [release]})
        troubles = [f"the build exited {built.returncode}"] if built.returncode else []
        if wheel and release in wheel.manifest.releases:
            troubles.append(self._upgrade_and_train(release, wheel))
        else:
            troubles.append("no wheel has the release")
        return Day(seconds, changed, "; ".join(filter(None, troubles)))

    def quiet_day(self) -> float:
        """Return the seconds by the clock of a run with nothing new."""
        result, seconds = timed(lambda: self._opfactory(*CRON_LINE))
        if result.returncode or not result.stdout.startswith("up to date: "):
            raise SystemExit("a run with nothing new found work to do")
        return seconds

    def newest_wheel(self) -> OpenWheel | None:
        wheels = self.folder.glob(f"dist/packages/{PORTABLE_PACKAGE}-*.whl")
        path = max(wheels, key=lambda path: numbers(path.name), default=None)
        return OpenWheel.read(path) if path else None

    @property
    def _site(self) -> Path:
        return next(self.folder.glob("user/lib/python*/site-packages"))

    def _upgrade_and_train(self, release: str, wheel: OpenWheel) -> str:
        python = self.folder / "user/bin/python"
        variables = {**os.environ, **_only(self.upstream), "PYTHONPATH": ""}
        variables["PIP_EXTRA_INDEX_URL"] = (self.folder / "dist/simple").as_uri()
        upgrade = [str(python), "-m", "pip", "install", "-U", "deepspeed", LOADER]
        if self._run(upgrade, variables).returncode:
            return "the user's upgrade failed"
        found = {one.name: one.version for one in distributions(path=[str(self._site)])}
        for name, wanted in (("deepspeed", release), (PORTABLE, str(wheel.manifest.version))):
            if found.get(name) != wanted:
                return f"the user's upgrade left {name} {found.get(name)}, and not {wanted}"
        # No compiler is on its PATH, so DeepSpeed could not build an op by itself.
        variables = bare_environment(self.folder / "user", python.parent)
        stepped = self._run([str(python), str(_JOB)], variables | {"DS_ACCELERATOR": "cpu"})
        if stepped.returncode or f"/{PORTABLE_PACKAGE}/" not in stepped.stdout.partition("OP ")[2]:
            return "the user's job did not step with the wheel's op"
        return ""

    def _opfactory(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self._run([sys.executable, "-m", "opfactory", *arguments], self.variables)

    def _run(self, command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            command, env=env, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=False
        )
        print(result.stdout, end="", file=sys.stderr, flush=True)
        return result


def _only(upstream: Upstream) -> dict[str, str]:
    """pip ignores an empty variable, so an extra index of its settings is replaced."""
    return {"PIP_INDEX_URL": upstream.url, "PIP_EXTRA_INDEX_URL": upstream.url}


def _write_recipes(job: Job, folder: Path, last: str) -> None:
    """Those of ``job``, which know no later release. Their ops and fixes stay today's."""
    deepspeed = job.recipes.deepspeed.model_dump()
    deepspeed["releases"] = [one for one in deepspeed["releases"] if numbers(one) <= numbers(last)]
    portable = job.recipes.portable.model_dump(exclude_defaults=True)
    files = {"deepspeed": deepspeed, "ops.add": {"newest": last}, "portable": portable}
    folder.mkdir()
    for name, content in files.items():
        (folder / f"{name}.yaml").write_text(json.dumps(content))
