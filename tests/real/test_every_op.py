"""`ops: all` for each release, up to the first compile; and the op whose builder asks for a GPU."""

import json

import pytest

from opfactory import matrix, pipeline, project
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.cell import host_arch
from opfactory.recipes import load, matches
from support import real

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(host_arch() != "x86_64", reason="PyPI has these torches only there"),
]

RELEASES = [release for release in load().deepspeed.releases if matches(release, ">=0.15")]
TORCHES = ["2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.15.0"]
STACKS = [(release, "2.14.1") for release in RELEASES]
STACKS += [(release, torch) for torch in [*TORCHES, "2.16.0"] for release in ("0.15.0", "0.19.5")]


@pytest.mark.parametrize(("release", "torch"), STACKS)
def test_the_builders_describe_every_op_that_the_plan_has(release, torch, job, tmp_path):
    keys = {"deepspeed": release, "python": "3.11", "torch": torch, "cuda": "pypi"}
    path = tmp_path / "matrix.yaml"
    path.write_text(json.dumps({**keys, "gpu_arch": "H100", "ops": "all"}))
    (cell,) = matrix.expand(matrix.read(path, None, job.recipes), job.recipes).cells
    blueprint = resolve(job, cell)
    with project.write(job, blueprint, *pipeline._provision(job, blueprint, HostBackend())) as made:
        assert made.manifest.omitted == dict(cell.omitted)
        assert {op.name for op in made.manifest.ops} == set(cell.ops)
    assert {"evoformer_attn", "fp_quantizer", "transformer_inference"} <= set(cell.ops)


def test_an_old_evoformer_is_built_for_each_generation_and_the_gpu_picks(
    opfactory, job, nvml, tmp_path
):
    """This torch's pybind11 also needs an older gcc than its CUDA's usual one."""
    cell = {"deepspeed": "0.14.5", "torch": "2.2.2+cu121", "python": "3.11"}
    built = real.build(opfactory, tmp_path, **cell, ops="evoformer_attn", gpu_arch=["7.0", "8.0"])
    assert [op.gpu_arch for op in built.wheel.manifest.ops] == [["7.0"], ["8.0"]]
    for op in built.wheel.manifest.ops:  # The kernels' names hold CUTLASS's tag.
        library = built.wheel.files[op.files["baseline"]]
        held = [name for name in ("7.0", "8.0") if f"4Sm{name[0]}0E".encode() in library]
        assert op.gpu_arch[0] in held
    user = real.Trainer(tmp_path, job, "2.2.2", "12.1", "3.11")
    user.pip("install", "deepspeed==0.14.5", "numpy<2").install_as_printed(built)

    def loaded(*gpus):
        found = user.load("EvoformerAttnBuilder", env={"DS_ACCELERATOR": "cuda", **nvml(*gpus)})
        return found["EvoformerAttnBuilder"]["load"]

    assert "/cuda-7.0/" in loaded("7.5")
    assert "/cuda-8.0/" in loaded("8.6")
    assert "No one build of evoformer_attn runs on" in loaded("7.0", "8.0")
