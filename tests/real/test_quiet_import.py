"""`import deepspeed` beside a real Triton starts no program or driver, and writes no file."""

import pytest

from opfactory import recipes
from opfactory.cell import Release, host_arch
from opfactory.ds_prebuilt_ops.spec.names import numbers
from opfactory.provision import deepspeed, stack
from support import quiet, standins

# The small CUDA cell's torch. Its Triton starts the driver as soon as a kernel is declared.
TORCH, CUDA = ("2.7.1", "12.6") if host_arch() == "x86_64" else ("2.11.0", "13.0")
RELEASES = [
    pytest.param(version, marks=[] if version in ("0.18.4", "0.19.6") else [pytest.mark.slow])
    for version in recipes.load().deepspeed.releases
    if numbers(version) >= (0, 15)
]


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize(("mode", "has_gpu"), [("strict", False), ("fallback", True)])
def test_the_import_is_quiet(job, gpu_node, tmp_path, version, mode, has_gpu):
    source = deepspeed.fetch(job, Release(version))
    installed = stack.install(job, source, standins.target(TORCH, CUDA, version))
    node = gpu_node if has_gpu else {"DS_ACCELERATOR": "cuda"}
    assert quiet.noise(job, installed, tmp_path, {**node, "DS_PREBUILT_OPS": mode}) == []
