"""Findings about what is still compiled at run time."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import loading, patches
from ..loading import compilers, limits, mode
from ..loading import triton as helper
from ..loading.installed import InstalledWheel
from ..spec import environment
from ..spec.environment import Environment
from ..spec.names import BUILD_COMMAND
from .config import Config
from .finding import Finding
from .ops import job_accelerator


def locks(served: set[str], here: Environment) -> Iterator[Finding]:
    """torch waits for ever on a lock that a killed job left in its JIT cache."""
    found = sorted(_locks(here))
    if not found:
        yield Finding("locks", "ok", "none that torch's JIT would wait for")
        return
    unserved = [path for path in found if path.parent.name not in served]
    if not unserved:
        yield Finding(
            "locks", "ok", f"{len(found)} in torch's JIT cache, all of ops that are prebuilt"
        )
        return
    names = sorted({path.parent.name for path in unserved})
    # In strict mode, DeepSpeed compiles only what no wheel can serve. Other projects still do.
    is_left = any(limits.of(name, here, job_accelerator(here)) for name in names)
    is_spared = served and mode() == "strict" and not is_left and all(map(_is_deepspeeds, names))
    yield Finding(
        "locks",
        "note" if is_spared else "problem",
        f"a job that compiles {', '.join(names)} can hang on a lock in torch's JIT cache",
        f"unless a job is compiling now: rm {shlex.join(map(str, unserved))}",
    )


def _locks(here: Environment) -> Iterator[Path]:
    torch = here.torch
    if torch is None or torch.folder is None:
        return
    # Later releases take the kernel's lock on that file, which ends with its holder.
    if "FileLock(" in environment.text_of(torch.folder / "utils/cpp_extension.py"):
        return
    if "TORCH_EXTENSIONS_DIR" in os.environ:
        yield from Path(os.environ["TORCH_EXTENSIONS_DIR"]).glob("*/lock")
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch_extensions").expanduser()
    flavour = "rocm*" if torch.cuda.startswith("rocm") else torch.flavour.tag
    yield from cache.glob("py{}{}{}_{}/*/lock".format(*sys.version_info[:2], sys.abiflags, flavour))


def _is_deepspeeds(name: str) -> bool:
    folder = environment.package_folder("deepspeed")
    builders = (folder / "ops/op_builder").rglob("*.py") if folder else ()
    return any(f'NAME = "{name}"' in environment.text_of(path) for path in builders)


def triton(
    wheel: InstalledWheel | None, config: Config | None, here: Environment
) -> Iterator[Finding]:
    folder = environment.package_folder("triton")
    if folder is None or job_accelerator(here) == "cpu":
        return
    text = "Triton kernels still compile at first use"
    in_c = helper.compiled_in_c(folder, wheel)
    if not in_c:
        yield Finding("triton", "ok", f"{text}, with Triton's own LLVM and no C compiler")
        return
    text += f", and with them {' and '.join(in_c)}"
    lacking = " and ".join(compilers.lacking_for_triton())
    if not lacking:
        yield Finding("triton", "note", f"{text}; this node can compile that")
        return
    user = next(_users_of_triton(here, config), None)
    fix = f"install {lacking}"
    if wheel and not wheel.manifest.triton and len(in_c) == 1:
        fix = f"{BUILD_COMMAND} --exact --rebuild"  # An exact wheel has the helper.
    yield Finding(
        "triton",
        "problem" if user else "note",
        f"{text}. This node lacks {lacking}, so {user or 'a job with a Triton kernel'} will fail",
        fix,
    )


def _users_of_triton(here: Environment, config: Config | None) -> Iterator[str]:
    if config:
        switches = ("expert_parallel.enabled", "compile.deepcompile", "use_triton")
        yield from filter(config.get, switches)
    if here.torch and here.torch.folder and any(here.torch.folder.glob("_native/ops/*/*triton*")):
        yield "a model that calls torch's own Triton ops"


def torch_compile(
    wheel: InstalledWheel | None, config: Config, here: Environment
) -> Iterator[Finding]:
    accelerator = job_accelerator(here)
    lacking = " and ".join(compilers.lacking_for_torch_compile(accelerator, wheel))
    choice = loading.torch_compile() if patches.is_on("torch_compile") else "on"
    text = "goes through torch.compile"
    if config.optimizer == "muon" and choice == "off":
        yield Finding("compile", "ok", f"Muon runs eagerly, as {loading.TORCH_COMPILE} says")
    elif config.optimizer == "muon" and not lacking:
        yield Finding("compile", "note", f"Muon {text}, at its first step")
    elif config.optimizer == "muon" and choice == "on":
        problem = f"Muon {text}, and this node lacks {lacking}"
        yield Finding("compile", "problem", problem, f"install {lacking}")
    elif config.optimizer == "muon":
        note = f"Muon will run eagerly on all of a job's nodes, as this one lacks {lacking}"
        yield Finding("compile", "note", note)
    if config.get("compile.deepcompile") and lacking and accelerator == "cpu":
        text = f"compile.deepcompile {text}, and this node lacks {lacking}"
        yield Finding("compile", "problem", text, f"install {lacking}")
    elif config.get("compile.deepcompile"):
        yield Finding("compile", "note", f"compile.deepcompile {text}")
