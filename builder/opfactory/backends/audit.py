"""Makes a built wheel manylinux with auditwheel, then completes its manifest."""

from __future__ import annotations

import hashlib
import re
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ..cell import host_arch
from ..ds_prebuilt_ops.spec.filenames import platform_tag, wheel_tag
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel, write_wheel
from ..errors import FactoryError
from ..job import Job
from ..project import Project
from ..project.policy import NEVER_BUNDLED
from ..system.process import Command, bare_environment


def check_glibc(repaired: str, glibc: str) -> None:
    """Refuse a wheel whose name, as auditwheel gave it, asks for a newer system."""
    tags = re.findall(r"manylinux_(\d+)_(\d+)_", repaired)
    if not any(Version(".".join(tag)) <= Version(glibc) for tag in tags):
        raise FactoryError(
            f"auditwheel named the wheel {repaired}, so it needs a newer system than glibc "
            f"{glibc}. Check the compilers in recipes/toolchain.yaml."
        )


def code_hashes(files: dict[str, bytes]) -> dict[str, str]:
    code = (name for name in files if name.endswith(".py") or files[name].startswith(b"\x7fELF"))
    return {name: hashlib.sha256(files[name]).hexdigest() for name in code}


def finish(job: Job, project: Project, built: Path, folder: Path) -> Path:
    job.progress("auditing the wheel")
    manifest, layout = project.manifest, project.layout
    supplied = sorted({*NEVER_BUNDLED, *layout.stack.libraries})
    with job.cache.scratch() as scratch:
        # patchelf is installed beside the factory's own command.
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
        variables = bare_environment(scratch, layout.root / layout.binutils, *scripts)
        variables["PYTHONPATH"] = ":".join(sys.path)
        libraries = (*layout.bundleable, *layout.toolkit_libraries, *layout.built_libraries)
        folders = sorted({str(path.parent) for path in libraries})
        variables["AUDITWHEEL_LD_LIBRARY_PATH"] = ":".join(folders)
        tag = platform_tag(manifest.target.glibc, manifest.target.arch)
        # auditwheel takes only this machine's tags by name. For another's it finds the oldest.
        plat = tag if manifest.target.arch == host_arch() else "auto"
        options = ["--strip", "--only-plat", f"--plat={plat}", "--wheel-dir=out"]
        options += [f"--exclude={name}" for name in supplied]
        command: Command = [sys.executable, "-m", "auditwheel", "repair", built, *options]
        job.log.run("auditwheel", command, env=variables, cwd=scratch)
        (repaired,) = (scratch / "out").iterdir()
        check_glibc(repaired.name, manifest.target.glibc)
        files = read_wheel(repaired)
    # auditwheel's own bill of materials describes the build machine's packages.
    files = {name: data for name, data in files.items() if "/sboms/auditwheel" not in name}
    manifest, files = project.binding.arrange(manifest, files)
    target = manifest.target
    files[target.manifest_path] = replace(manifest, hashes=code_hashes(files)).dumps().encode()
    return write_wheel(folder, target.distribution, str(manifest.version), wheel_tag(target), files)
