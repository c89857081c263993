"""A stand-in for DeepSpeed that imports, has builders, and only pretends to compile."""

import hashlib
import zipfile
from dataclasses import replace

from opfactory.ds_prebuilt_ops.spec.environment import builders_fingerprint
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.ds_prebuilt_ops.spec.names import PORTABLE_MANIFEST_PATH

from . import standins

OPS = ("async_io", "cpu_adam", "cpu_lion", "fused_adam", "gds", "pin_memory", "sparse_attn")
ARGUMENTS = ["extra_cflags:-O3"]

_BASE = """
class OpBuilder:
    flags = ["-O3"]
    def __init__(self): self.name = self.NAME
    def is_compatible(self): return "asked DeepSpeed"
    def load(self): return self.jit_load()
    def builder(self): return type("Extension", (), {})()
    def jit_load(self, verbose=True):
        from torch.utils.cpp_extension import load
        return load(extra_cflags=self.flags)
"""
_ACCELERATOR = """
import os, types
def get_accelerator(): return types.SimpleNamespace(_name=os.environ.get("DS_ACCELERATOR", "cuda"))
"""
_TORCH = b"""
import sys, types
from . import version
_C, utils = types.SimpleNamespace(__file__=None), types.ModuleType("torch.utils")
cuda = types.SimpleNamespace(
    is_initialized=bool, is_available=bool, get_device_properties=None, get_device_capability=None
)
jit = types.SimpleNamespace(load=lambda **_: "compiled")
sys.modules.update({"torch.utils": utils, "torch.utils.cpp_extension": jit})
"""


def torch(folder, version="2.13.0", cuda=None, **options):
    return standins.torch(folder, version, cuda, init=_TORCH, **options)


def wheel(folder, version="0.20.2", kernel=standins.KERNEL, requires=("torch",)):
    every = "".join(f"from .{name} import Builder as {name}\n" for name in OPS)
    every += f"ALL_OPS = {{kind.NAME: kind() for kind in ({', '.join(OPS)})}}"
    files = {
        "__init__.py": "import torch\nfrom . import accelerator, git_version_info",
        "accelerator.py": _ACCELERATOR,
        "git_version_info.py": f"installed_ops = dict.fromkeys({OPS}, False)",
        "git_version_info_installed.py": f"version='{version}'\n",
        "ops/csrc/adam.cpp": kernel.decode(),
        "ops/op_builder/builder.py": _BASE,
        "ops/op_builder/all_ops.py": every,
    }
    for name in OPS:
        source = f"from .builder import OpBuilder\nclass Builder(OpBuilder):\n    NAME = {name!r}\n"
        files[f"ops/op_builder/{name}.py"] = source
    packed = {f"deepspeed/{name}": text.encode() for name, text in files.items()}
    return standins.package(folder, "deepspeed", version, packed, requires)


def op(name, releases=("0.20.2",), gpu_arch=()):
    sources = {"ops/csrc/adam.cpp": hashlib.sha256(standins.KERNEL).hexdigest()}
    made = standins.op(name, gpu_arch)
    return replace(made, sources=sources, absent=[], arguments=ARGUMENTS, releases=list(releases))


def put_portable(environment, folder, probe, ops, **changes):
    """Install the loader and a portable wheel, as built from this stand-in's own builders."""
    with zipfile.ZipFile(wheel(folder)) as archive:
        archive.extractall(folder / "stock")
    built = {
        "builders_fingerprint": builders_fingerprint(folder / "stock/deepspeed/ops/op_builder")
    }
    environment.put_loader()
    environment.put(standins.binary(folder, standins.PORTABLE_TARGET, ops=ops, probe=probe))
    path = environment.site / PORTABLE_MANIFEST_PATH
    releases = {release: built for one in ops for release in one.releases}
    manifest = replace(Manifest.loads(path.read_bytes()), releases=releases, **changes)
    path.write_text(manifest.dumps())
    return environment
