"""`ops: all` for each release, up to the first compile; and the ops that few stacks can build."""

import json
import sys

import pytest

from opfactory import matrix, pipeline, project
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.cell import host_arch
from opfactory.recipes import load, matches
from support import real, tools

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(host_arch() != "x86_64", reason="PyPI has these torches only there"),
]

RELEASES = [release for release in load().deepspeed.releases if matches(release, ">=0.15")]
OTHER_TORCHES = {  # Those of matrix.yaml, each with a Python.
    "2.6.0": "3.10",
    "2.7.1": "3.11",
    "2.8.0": "3.13",
    "2.9.1": "3.10",
    "2.10.0": "3.11",
    "2.11.0": "3.12",
    "2.12.1": "3.13",
    "2.13.0": "3.12",
    "2.15.0": "3.13",
    "2.16.0": "3.11",
}
STACKS = [(release, "2.14.1", "3.11") for release in RELEASES]
STACKS += [
    (release, torch, python)
    for torch, python in OTHER_TORCHES.items()
    for release in (RELEASES[0], "0.16.9", RELEASES[-1])
]


@pytest.mark.parametrize(("release", "torch", "python"), STACKS)
def test_each_planned_op_is_described_and_finds_its_files(release, torch, python, job, tmp_path):
    keys = {"deepspeed": release, "python": python, "torch": torch, "cuda": "pypi"}
    path = tmp_path / "matrix.yaml"
    path.write_text(json.dumps({**keys, "gpu_arch": "H100", "ops": "all"}))
    (cell,) = matrix.expand(matrix.read(path, None, job.recipes), job.recipes).cells
    blueprint = resolve(job, cell)
    with project.write(job, blueprint, *pipeline._provision(job, blueprint, HostBackend())) as made:
        assert made.manifest.omitted == dict(cell.omitted)
        assert {op.name for op in made.manifest.ops} == set(cell.ops)
        look_for_headers_and_libraries(made.layout.root, len(cell.ops))
    assert {"evoformer_attn", "fp_quantizer", "transformer_inference"} <= set(cell.ops)


def look_for_headers_and_libraries(root, ops):
    """Run the steps that every compile waits for."""
    steps = [f"obj/{path.stem}" for path in root.glob("obj/inputs-*.json")]
    assert len(steps) >= ops
    variables = json.loads((root / "wheel.json").read_text())["variables"]
    variables["PYTHON"] = sys.executable
    tools.run(root / "toolchain/ninja", "-C", root, *steps, base=variables)


@pytest.mark.parametrize(
    ("release", "torch", "ops"),
    [
        ("0.16.9", "2.7.1", ["dc"]),
        ("0.17.2", "2.16.0", ["dc"]),
        ("0.20.4", "2.6.0", ["custom_collective", "dc", "fp_quantizer", "fused_glu"]),
        ("0.20.4", "2.16.0", ["custom_collective", "dc", "fp_quantizer", "fused_glu"]),
    ],
)
def test_younger_ops_build_at_the_ends_of_their_torches(opfactory, tmp_path, release, torch, ops):
    """A header that is found may still have changed. These ops use more of torch than the rest."""
    stack = {"deepspeed": release, "torch": torch, "python": OTHER_TORCHES[torch], "cuda": "pypi"}
    built = real.build(opfactory, tmp_path, **stack, ops=ops, gpu_arch="H100")
    assert {op for (op, _), checks in built.checks.items() if "loaded" in checks} == set(ops)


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
