"""Environments with real torch and DeepSpeed, and training in them under strace."""

import json
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path

from opfactory import pipeline, project
from opfactory.blueprint import resolve
from opfactory.cell import Release, host_arch
from opfactory.provision import deepspeed, toolchain, torch
from opfactory.verify import OpenWheel

from . import servers, standins, tools

QUICK = ["build", "--matrix", "--profile", "quick", "--backend", "host"]
EXAMPLE = tools.REPOSITORY / "examples/zero2_offload.py"
AS_ON_A_GPU_NODE = """
import torch, types
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda.get_device_capability = lambda *_: (8, 0)
torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(major=8, minor=0)
"""
COMPILERS = re.compile(r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|cc1|cc1plus|as|ld|nvcc|ninja)(-\d+)?")


@dataclass
class Run:
    result: dict
    programs: set
    """The names of those that were started, or looked for."""
    trace: str
    log: str

    @property
    def compilers(self):
        return set(filter(COMPILERS.fullmatch, self.programs))


class Trainer:
    """A user's environment. Its torch is the factory's download; its DeepSpeed is from PyPI."""

    def __init__(self, folder, job, version="2.13.0", cuda="cpu", python=standins.PYTHON):
        self.home, self.bin = folder / "home", folder / "env/bin"
        self.python = self.bin / "python"
        self.home.mkdir()
        base = toolchain.python(job, python)
        tools.run(base, "-m", "venv", folder / "env")
        self.site = next(folder.glob("env/lib/python*/site-packages"))
        self.torch = torch.install(job, base, version, cuda, host_arch())
        (self.site / "torch.pth").write_text(f"import site; site.addsitedir({str(self.torch)!a})")
        shutil.copy(tools.SUPPORT / "wait_for_gloo.py", self.site)
        (self.site / "wait_for_gloo.pth").write_text("import wait_for_gloo")

    def pip(self, *arguments):
        tools.run(self.python, "-m", "pip", *arguments)
        return self

    def versions(self):
        return {found.name: found.version for found in distributions(path=[str(self.site)])}

    def install_as_printed(self, build):
        command = shlex.split(build.stdout.splitlines()[-1])
        assert command[:2] == ["pip", "install"]
        return self.pip(*command[1:])

    def run(self, *command, **options):
        base = {"HOME": self.home, "PATH": f"{self.bin}{os.pathsep}{os.defpath}"}
        return tools.run(*command, base=base, **{"cwd": self.home, **options})

    def code(self, text, **options):
        return self.run(self.python, "-c", text, **options)

    def load(self, *builders, **options):
        result = self.run(self.python, tools.SUPPORT / "load_ops.py", *builders, **options)
        return json.loads(result.stdout.splitlines()[-1]) | {"log": result.stderr}

    def traced(self, *command, calls="%file,flock", **options):
        """A compiler opens so many files that a job with one should trace only execve."""
        trace = self.home.parent / "trace"
        strace = [tools.need("strace"), "-f", "--seccomp-bpf", "-e", f"trace={calls}", "-o"]
        ran = self.run(*strace, trace, *command, **options)
        text = trace.read_text(errors="replace")
        programs = {Path(path).name for path in re.findall(r'execve\("([^"]+)"', text)}
        results = re.findall(r"(?m)^\{.*\}$", ran.stdout)
        return Run(json.loads(results[-1]) if results else {}, programs, text, ran.text)

    def train(self, script=EXAMPLE, **options):
        launcher = ["deepspeed", "--num_gpus", "2", "--master_port", servers.free_port()]
        return self.traced(*launcher, script, **options)


def build(opfactory, folder, **matrix):
    """Build one cell. The result also has its ``wheel``, and the ``checks`` that it passed."""
    (folder / "matrix.yaml").write_text(json.dumps({"python": "current", **matrix}))
    result = opfactory("build", "--matrix", "--backend", "host", cwd=folder)
    result.wheel = wheel_in(folder / "dist")
    record = json.loads(result.wheel.path.with_suffix(".whl.json").read_text())
    result.checks = {
        (row["op"], row["instruction_set"]): row["checks"] for row in record["verified"]
    }
    return result


def produce(job, cell, backend, folder):
    """Return the cell's verified wheel. Other tests cover the checks under qemu."""
    return pipeline.produce(replace(job, emulates=False), resolve(job, cell), backend, folder)[0]


def project_of(job, cell):
    """Write the project of a cell that has one part, as a context manager."""
    blueprint = resolve(job, cell)
    (part,), job = blueprint.parts, replace(job, recipes=blueprint.recipes)
    return project.write(job, part, part.materials.install(job))


def cache_with_downloads(cache, folder):
    folder.mkdir()
    for kind in ("conda-downloads", "files", "packages", "sdists", "toolchains", "torch"):
        (folder / kind).symlink_to(cache.folder(kind))
    return folder


def install_factory(folder, requirement, python=sys.executable):
    tools.run(python, "-m", "venv", folder)
    tools.run(folder / "bin/pip", "install", requirement)
    return folder / "bin/opfactory"


def checkout(job, folder, version="0.20.3"):
    """Unpack a release, with the links that its repository has in the place of copies."""
    deepspeed.fetch(job, Release(version)).copy_to(folder)
    for copy in ("deepspeed/ops/csrc", "deepspeed/ops/op_builder", "deepspeed/accelerator"):
        shutil.rmtree(folder / copy)
        (folder / copy).symlink_to("../" * copy.count("/") + Path(copy).name)
    return folder


def commit_all(folder):
    git = [tools.need("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "change"]):
        tools.run(*git, *command, cwd=folder)


def wheel_in(index):
    (path,) = index.glob("packages/*manylinux*.whl")
    return OpenWheel.read(path)
