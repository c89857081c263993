"""DeepSpeed's own builds at their best, with the factory's compilers so that those are equal."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

import ninja

from opfactory.cell import ExactCell
from opfactory.job import Job
from opfactory.provision import inputs, toolchain
from opfactory.provision.stack import Stack
from opfactory.recipes import matches
from opfactory.system.process import bare_environment

from .bench import Bench


def variables(job: Job, cell: ExactCell, stack: Stack, home: Path) -> dict[str, str]:
    """Return an environment in which DeepSpeed's setup.py and its JIT can compile."""
    specs = inputs.toolchain_specs(job.recipes, cell, stack.source.version)
    prefixes = {
        role: found.path
        for role, found in toolchain.install(job, specs, cell.arch).prefixes.items()
    }
    (home / "ninja").symlink_to(Path(ninja.BIN_DIR, "ninja"))
    found = bare_environment(home, home, prefixes["gcc"] / "bin", os.defpath) | {
        "CC": f"{toolchain.triple(cell.arch)}-gcc",
        "CXX": f"{toolchain.triple(cell.arch)}-g++",
        "DS_ACCELERATOR": "cpu" if cell.cuda == "cpu" else "cuda",
        "LD_RUN_PATH": str(prefixes["gcc"] / "lib"),  # The system's libstdc++ may be too old.
        "MAX_JOBS": str(len(os.sched_getaffinity(0))),
    }
    roots = [prefixes["libraries"]] if "libraries" in prefixes else []
    if "cuda" in prefixes:
        target = job.recipes.toolchain.machines[cell.arch].cuda_target
        roots.append(prefixes["cuda"] / "targets" / target)
        found["CUDA_HOME"] = str(prefixes["cuda"])
        found["TORCH_CUDA_ARCH_LIST"] = ";".join(cell.gpu_arch)
    headers = [*(root / "include" for root in roots), *stack.cuda_headers]
    headers += [root / "include/cccl" for root in roots]
    libraries = os.pathsep.join(str(root / "lib") for root in roots)
    return found | {
        "CPATH": os.pathsep.join(map(str, headers)),
        "LIBRARY_PATH": libraries,
        "LD_LIBRARY_PATH": libraries,
    }


def setup_py(bench: Bench, cell: ExactCell, stack: Stack) -> Path:
    """Return its wheel."""
    bench.say("DeepSpeed's own setup.py")
    source = bench.new_folder() / "source"
    stack.source.copy_to(source)
    env = variables(bench.job, cell, stack, bench.new_folder()) | {
        bench.job.recipes.ops.ops[op].flag: "1" for op in cell.ops
    }
    env |= {"DS_ENABLE_NINJA": "1", "PYTHONPATH": str(stack.torch.parent)}
    command = [str(stack.python), "setup.py", "bdist_wheel"]
    bench.job.log.run("setup.py", command, env=env, cwd=source)
    wheel = next(source.glob("dist/*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        built = [name for name in archive.namelist() if name.endswith(".so")]
    # setup.py passes over an op in silence. A CUDA wheel of ours has the CPU accelerator's too.
    offered = [bench.job.recipes.ops.ops[op] for op in cell.ops]
    ranges = [op.cpu if cell.cuda == "cpu" else op.cuda for op in offered]
    wanted = sum(matches(stack.source.version, found) for found in ranges if found)
    if len(built) != wanted:
        raise SystemExit(f"DeepSpeed's setup.py built {len(built)} of {wanted} ops: {built}")
    return wheel
