"""Stages a node with GPUs, in a mount namespace.

Every process there gets the stand-ins for NVML, the driver and the runtime, even one that
verification starts with no variables. The toolkit's static runtime is the stand-in too.
"""

import json
import shutil
import tempfile
from pathlib import Path

from opfactory.cell import host_arch
from opfactory.provision import toolchain

from . import tools

_STAGE = (
    'mount -t overlay -o "lowerdir=$1:/etc" none /etc && mount --bind "$2" "$3" && shift 3 && '
    'exec "$@"'
)


class Stage:
    def __init__(self, job, folder, torchs_cuda):
        arch, recipes = host_arch(), job.recipes
        specs = toolchain.specs(recipes, recipes.portable.cuda, arch)
        specs["cuda"] += recipes.portable.cuda_headers
        ours = toolchain.install(job, specs, arch).prefixes
        torchs = toolchain.install(job, toolchain.specs(recipes, torchs_cuda, arch), arch).prefixes
        target = f"targets/{recipes.toolchain.machines[arch].cuda_target}"
        self._toolkit, self._torchs = (one["cuda"].path / target for one in (ours, torchs))
        self._folder, self._gxx = folder, ours["gcc"].path / f"bin/{toolchain.triple(arch)}-g++"
        flags = ["-c", "-DOWN_COPY", f"-I{self._toolkit}/include"]
        self._runtime = self._compile("cudart.cpp", folder / "cudart.o", *flags)
        source = (tools.SUPPORT / "nvml.c").read_text()
        name = "libnvidia-ml.so.1"
        self._nvml = tools.shared_library(folder / name, source, f"-Wl,-soname,{name}")

    def node(self, gpus, driver=13020, name="Stand-in"):
        """Return the words that run a command there. ``name`` is a C string."""
        etc = Path(tempfile.mkdtemp(dir=self._folder))
        flags = [f"-DGPUS={json.dumps(gpus)}", f"-DDRIVER={driver}", f'-DNAME="{name}"']
        flags += ["-shared", "-Wl,-soname,libcuda.so.1,--exclude-libs,ALL"]
        flags += ["-static-libstdc++", "-static-libgcc", f"-I{self._torchs}/include"]
        library = self._compile("gpu_node.cpp", etc.with_suffix(".so"), *flags)
        (etc / "ld.so.preload").write_text(f"{library}\n{self._nvml}\n")
        for mounted in filter(Path.exists, (Path("/etc/hosts"), Path("/etc/resolv.conf"))):
            shutil.copy(mounted, etc)
        places = [etc, self._runtime, self._toolkit / "lib/libcudart_static.a"]
        unshare = [tools.need("unshare"), "--mount", *tools.AS_ROOT]
        return [*unshare, tools.need("sh"), "-c", _STAGE, "sh", *places]

    def _compile(self, source, output, *flags):
        tools.run(self._gxx, "-fPIC", tools.SUPPORT / source, *flags, "-o", output)
        return output
