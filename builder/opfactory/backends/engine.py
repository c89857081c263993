"""Docker and podman, behind one class."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..cache import digest
from ..cell import host_arch
from ..errors import FactoryError, InputError
from ..job import Job
from ..system.process import Command, CommandError

_DOCKERFILES = Path(__file__).parents[1] / "docker_files"
_NAMES = ("docker", "podman")


@dataclass(frozen=True)
class Engine:
    name: str
    alias: str | None = None
    """The command that runs it, where that has another name: some systems call podman docker."""

    def run(self, job: Job, purpose: str, *arguments: str | Path) -> str:
        return job.log.run(purpose, [self.alias or self.name, *arguments], env=os.environ)

    def search_path(self, folder: Path) -> str:
        """Return a PATH on which the engine has its own name. It may put a link in ``folder``."""
        path = os.environ.get("PATH", os.defpath)
        if self.alias is None:
            return path
        (folder / self.name).symlink_to(shutil.which(self.alias) or self.alias)
        return f"{folder}{os.pathsep}{path}"

    def image(self, job: Job, role: str) -> Image:
        """Return the ``build`` or the ``verify`` image, which is built the first time."""
        variable, dockerfile = f"OPFACTORY_{role.upper()}_BASE", _DOCKERFILES / f"{role}.Dockerfile"
        default = job.recipes.toolchain.base_images[role].format(arch=host_arch())
        base = os.environ.get(variable) or default
        name = f"localhost/opfactory-{role}:{digest([base, dockerfile.read_text()])[:12]}"
        if not self._has(job, name):
            if job.offline and not self._has(job, base):
                raise FactoryError(f"{self.name} lacks {base}, and this build is offline")
            job.progress(f"building the {role} image from {base}")
            flags = ["--network=none", f"--build-arg=BASE={base}", f"--tag={name}"]
            purpose = f"building the {role} image from {base} ({variable} names another base)"
            self.run(job, purpose, "build", *flags, f"--file={dockerfile}", _DOCKERFILES.resolve())
        return Image(self, name)

    @contextlib.contextmanager
    def sandbox(self, job: Job, writable: list[Path], network: bool = False) -> Iterator[list[str]]:
        """Yield the flags for containers that see only the cache, and remove those afterwards."""
        if ":" in str(job.cache.root):
            raise InputError(f"{self.name} cannot mount a path with a colon. Move OPFACTORY_CACHE.")
        label = f"opfactory={uuid.uuid4().hex}"
        # A shared cache may belong to one of the user's other groups.
        groups = [] if self.is_rootless(job) else os.getgroups()
        try:
            yield [
                *(f"--group-add={group}" for group in groups),
                f"--label={label}",
                f"--network={'host' if network else 'none'}",
                "--stop-signal=SIGKILL",
                "--security-opt=label=disable",  # SELinux would have the whole cache relabelled.
                f"--volume={job.cache.root}:{job.cache.root}:ro",
                *(f"--volume={path}:{path}" for path in writable),
            ]
        finally:
            listed = self.run(job, "listing containers", "ps", "-aq", f"--filter=label={label}")
            for container in filter(str.isalnum, listed.splitlines()):
                with contextlib.suppress(CommandError):  # It may be removing itself.
                    self.run(job, "removing a container", "rm", "--force", container)

    def is_rootless(self, job: Job) -> bool:
        """Root in such an engine's container is the user."""
        if self.name == "podman":
            return True
        return "rootless" in self.run(job, "asking docker", "info", "--format={{.SecurityOptions}}")

    def _has(self, job: Job, image: str) -> bool:
        try:
            self.run(job, "looking for an image", "image", "inspect", "--format={{.Id}}", image)
        except CommandError:
            return False
        return True


@dataclass(frozen=True)
class Image:
    engine: Engine
    name: str

    def run(self, job: Job, command: Command, folder: Path, variables: Mapping[str, str]) -> str:
        """Run a command as the user, with no network, and with only ``folder`` to write to."""
        rootless = self.engine.is_rootless(job)
        flags = ["--rm", "--read-only", f"--workdir={folder}"]
        flags += ["--user=0:0" if rootless else f"--user={os.getuid()}:{os.getgid()}"]
        flags += [f"--env={name}={value}" for name, value in variables.items()]
        with self.engine.sandbox(job, [folder]) as sandbox:
            purpose = f"running in {self.name}"
            return self.engine.run(job, purpose, "run", *sandbox, *flags, self.name, *command)


def find_engine(job: Job) -> Engine:
    named = os.environ.get("OPFACTORY_ENGINE", "").strip().lower()
    if named and named not in _NAMES:
        raise InputError(f"OPFACTORY_ENGINE is {named!r}. Set it to docker or podman, or unset it.")
    for name in filter(shutil.which, [named] if named else _NAMES):
        with contextlib.suppress(CommandError):
            Engine(name).run(job, f"asking {name}", "ps", "--quiet")
            return _identify(job, name)
    raise FactoryError(f"no {named or 'docker or podman'} engine answers")


def _identify(job: Job, command: str) -> Engine:
    # Not --version, for which podman gives the name that it was called by.
    try:
        Engine(command).run(job, f"asking {command}", "info", "--format={{.Host.BuildahVersion}}")
    except CommandError:
        return Engine(command)
    return Engine("podman", None if shutil.which("podman") else command)
