"""Learns from DeepSpeed's own setup.py how it would compile some ops, and compiles nothing.

Usage, in DeepSpeed's source tree, with its accelerator chosen: describe_ops.py REQUEST OUTPUT
REQUEST is JSON. Its ``ops`` map each op to the patterns of the compiler flags to leave out. With
``unknown``, every op that is not among its ``known`` names is requested too, with its ``flags``.
The builders of the ops in ``overruled`` are not asked whether they can build, and ``gpu`` is the
architecture that the machine is to claim. ``builder_flags`` is the path of the loader's module of
that name. ``flavour`` is the CUDA version, or "cpu", that torch is to claim. Without
``setup_py``, only the builders run. ``libraries`` names those that the recipes supply.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import gc
import importlib
import json
import os
import platform
import re
import runpy
import sys
import tempfile
import types
from collections.abc import Iterator
from typing import Any

import setuptools

_NO_OP = "deepspeed_not_implemented"
_CPUS = {"x86_64": ("X86_64", ["avx", "avx2", "fma", "f16c"]), "aarch64": ("ARM_8", ["asimd"])}


class Recorder:
    """Watches what setup.py does with the builders of the requested ops."""

    def __init__(
        self, request: dict[str, list[str]], overruled: list[str], supplied: list[str]
    ) -> None:
        self.request = request
        self.overruled = overruled
        self.supplied = set(supplied)
        self.builders: dict[str, Any] = {}
        self.refused: dict[str, str] = {}
        self.setup_arguments: dict[str, Any] = {}

    def watch(self, builder: Any) -> None:
        probe, make_extension = builder.is_compatible, builder.builder
        own_test = getattr(builder, "has_function", lambda *_, **__: False)
        # In 0.18.5 and 0.18.6, evoformer_attn's builder gives it Path objects, which it fails on.
        strip = builder.strip_empty_entries
        builder.strip_empty_entries = lambda words: strip(list(map(os.fspath, words)))

        def has_function(funcname: str, libraries: list[str], **more: Any) -> bool:
            # Its own probe fails without a word, where a distribution has renamed distutils.
            return self.supplied.issuperset(libraries) or own_test(funcname, libraries, **more)

        def is_compatible(*_: object, **__: object) -> bool:
            if builder.name not in self.request:  # Many probes run a compiler.
                return False
            # setup.py does not say why it passes over an op.
            try:
                if has_no_gpu_left(builder):
                    self.refused[builder.name] = "it needs a newer GPU than any in `gpu_arch`"
                elif builder.name in self.overruled or probe(True):
                    return True
                else:
                    self.refused[builder.name] = (
                        builder.error_log or "its builder finds it incompatible"
                    )
            except Exception as error:
                self.refused[builder.name] = f"{type(error).__name__}: {error}"
            os.environ[builder.BUILD_VAR] = "0"  # Up to 0.15.0, setup.py would stop.
            return False

        def extension() -> Any:
            with own_variables():
                made = make_extension()
            self.builders[made.name] = builder
            return made

        builder.is_compatible, builder.builder = is_compatible, extension
        builder.has_function = has_function

    def describe(self, extension: Any) -> dict[str, Any]:
        builder = self.builders[extension.name]
        unwanted = self.request.get(builder.name) or next(iter(self.request.values()))
        arguments = extension.extra_compile_args
        for flags in arguments.values() if isinstance(arguments, dict) else [arguments]:
            flags[:] = [flag for flag in flags if not any(re.fullmatch(p, flag) for p in unwanted)]
        kind = type(builder)
        return {
            "name": builder.name,
            "module": extension.name,
            "builder": f"{kind.__module__.partition('op_builder.')[2]}.{kind.__name__}",
            "sources": self._compiles(extension),
            "include_dirs": [os.path.abspath(path) for path in extension.include_dirs],
            "link_flags": [
                *(f"-l{name}" for name in extension.libraries),
                *extension.extra_link_args,
            ],
        }

    def _compiles(self, extension: Any) -> list[dict[str, Any]]:
        """Let torch's build_ext add its own flags, to a compiler that only takes notes."""
        compiles = []

        def note(_: str, source: str, __: str, ___: object, flags: list[str], ____: object) -> None:
            compiles.append({"path": os.path.abspath(source), "flags": flags})

        class Notes(self.setup_arguments["cmdclass"]["build_ext"]):  # type: ignore[misc]
            def build_extensions(self) -> None:
                self.compiler._compile = note
                # Of x.cpp and x.cu, as in fp_quantizer before 0.19, one would be compiled twice.
                self.compiler.object_filenames = lambda sources, **_: [
                    os.path.join(self.build_temp, f"{number}.o") for number in range(len(sources))
                ]
                self.compiler.link_shared_object = lambda *args, **kwargs: None
                super().build_extensions()

        command = Notes(setuptools.Distribution({"ext_modules": [extension]}))
        with tempfile.TemporaryDirectory() as folder:
            command.build_temp = command.build_lib = folder
            command.force = True
            command.ensure_finalized()
            command.run()
        return compiles


@contextlib.contextmanager
def own_variables() -> Iterator[None]:
    """Some releases let one op narrow the list of GPU architectures for the next."""
    variables = dict(os.environ)
    try:
        yield
    finally:
        os.environ.update(variables)


def has_no_gpu_left(builder: Any) -> bool:
    """A builder drops the architectures that are too old, and with none left it stops setup.py."""
    if not (os.environ["TORCH_CUDA_ARCH_LIST"] and hasattr(builder, "filter_ccs")):
        return False
    try:
        with own_variables():
            copy.copy(builder).compute_capability_args()  # It also notes whether to use bf16.
    except RuntimeError as error:
        return "no compute capabilities remaining" in str(error)
    return False


def answer_for_the_cpu() -> None:
    """Take the place of py-cpuinfo, which builders call several times, at a second each.

    They choose flags for the build machine by its answer, and the factory replaces those.
    """
    arch, flags = _CPUS[platform.machine()]
    stand_in: Any = types.ModuleType("cpuinfo")
    stand_in.get_cpu_info = lambda: collections.defaultdict(str, arch=arch, flags=flags)
    sys.modules["cpuinfo"] = stand_in


def main(request_json: str, output: str) -> None:
    gc.disable()  # It would take a fifth of the time.
    sys.path[0] = os.getcwd()
    # As on a first install: the builders must not find a DeepSpeed to import.
    sys.modules["deepspeed"] = None  # type: ignore[assignment]
    # torch would otherwise look for a toolkit on the build machine.
    torch_build: Any = importlib.import_module("torch.utils.cpp_extension")
    torch_build.CUDA_HOME = os.environ.get("CUDA_HOME")
    answer_for_the_cpu()
    request = json.loads(request_json)
    if flavour := request["flavour"]:
        torch_build.torch.version.cuda = None if flavour == "cpu" else flavour
    if request["gpu"]:
        major, minor = map(int, re.findall(r"\d+", request["gpu"]))
        gpu = types.SimpleNamespace(major=major, minor=minor)
        torch_build.torch.cuda.get_device_properties = lambda _: gpu
    offered = importlib.import_module("op_builder.all_ops").ALL_OPS
    if unknown := request["unknown"]:
        for name in offered.keys() - {*unknown["known"], _NO_OP}:
            request["ops"].setdefault(name, unknown["flags"])
    recorder = Recorder(request["ops"], request["overruled"], request["libraries"])
    for name, builder in offered.items():
        recorder.watch(builder)
        if name in recorder.request:
            os.environ[builder.BUILD_VAR] = "1"

    if request["setup_py"] and os.path.exists("setup.py"):
        setuptools.setup = lambda **arguments: recorder.setup_arguments.update(arguments)
        runpy.run_path("setup.py", run_name="__main__")
    else:  # An installed DeepSpeed has its builders, but not the setup.py that calls them.
        wanted = [builder for name, builder in offered.items() if name in recorder.request]
        build_ext = torch_build.BuildExtension
        recorder.setup_arguments.update(
            ext_modules=[builder.builder() for builder in wanted if builder.is_compatible()],
            cmdclass={"build_ext": build_ext.with_options(use_ninja=False)},
        )
    ops = [recorder.describe(extension) for extension in recorder.setup_arguments["ext_modules"]]
    flags_of = runpy.run_path(request["builder_flags"])["of"]
    for op in ops:
        # Without them, the loader serves the op only to the very same builders.
        with contextlib.suppress(Exception):
            op["builder_flags"] = flags_of(type(recorder.builders[op["module"]])())
    with open(output, "w") as file:
        refused = {name: why for name, why in recorder.refused.items() if name in request["ops"]}
        names = sorted(offered.keys() - {_NO_OP})
        json.dump({"offered": names, "refused": refused, "ops": ops}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
    gc.freeze()
