"""`ops: all` for each release, up to the first compile; and the ops that few stacks can build."""

import contextlib
import json
import re
import sys

import pytest

from opfactory import pipeline
from opfactory.cell import host_arch
from opfactory.recipes import load, matches
from opfactory.verify import VerificationError
from support import real, tiny, tools
from support.damage import altered

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(host_arch() != "x86_64", reason="PyPI has these torches only there"),
]

RELEASES = [release for release in load().deepspeed.releases if matches(release, ">=0.15")]
PYTHONS = {  # For the torches of matrix.yaml.
    "2.6.0": "3.10",
    "2.7.1": "3.11",
    "2.8.0": "3.13",
    "2.9.1": "3.10",
    "2.10.0": "3.11",
    "2.11.0": "3.12",
    "2.12.1": "3.13",
    "2.13.0": "3.12",
    "2.14.1": "3.11",
    "2.15.0": "3.13",
    "2.16.0": "3.11",
}
STACKS = [
    (release, torch)
    for torch in PYTHONS
    for release in (RELEASES if torch == "2.14.1" else [RELEASES[0], "0.16.9", RELEASES[-1]])
]
STACKS.append(("0.19.5", "2.11.0"))  # Its fp_quantizer objects to that torch's Triton.
YOUNG_OPS = ["custom_collective", "dc", "fp_quantizer", "fused_glu"]


def axes(release, torch):
    return {"deepspeed": release, "python": PYTHONS[torch], "torch": torch, "cuda": "pypi"}


@contextlib.contextmanager
def written(job, folder, release, torch, **settings):
    """Yield a cell of all ops, and its project."""
    keys = {**axes(release, torch), "ops": "all", **settings}
    (folder / "matrix.yaml").write_text(json.dumps(keys))
    cell = tiny.cell_of(job, folder)
    with real.project_of(job, cell) as made:
        yield cell, made


@pytest.mark.parametrize(("release", "torch"), STACKS)
def test_each_planned_op_is_described_and_finds_its_files(release, torch, job, tmp_path):
    with written(job, tmp_path, release, torch) as (cell, made):
        ops, root = made.manifest.ops, made.layout.root
        assert made.manifest.omitted == dict(cell.omitted)
        assert {op.name for op in ops} == set(cell.ops)
        links = re.findall(r"(?m)^build \S+: link ([^|]+)", (root / "build.ninja").read_text())
        assert len(links) >= len(ops)
        assert all(len(objects) == len(set(objects)) for objects in map(str.split, links))
        # The steps that every compile waits for.
        steps = [f"obj/{path.stem}" for path in root.glob("obj/inputs-*.json")]
        assert len(steps) >= len(cell.ops)
        variables = json.loads((root / "wheel.json").read_text())["variables"]
        variables["PYTHON"] = sys.executable
        tools.run(root / "toolchain/ninja", "-C", root, *steps, base=variables)
    on_the_newest_gpu = {op.name for op in ops if cell.gpu_arch[-1] in op.gpu_arch}
    assert {"evoformer_attn", "fp_quantizer", "fused_adam", "transformer"} <= on_the_newest_gpu
    assert "transformer_inference" in on_the_newest_gpu


@pytest.mark.parametrize(
    ("release", "gpu", "left_out"),
    [
        ("0.15.0", "T4", {"fp_quantizer"}),
        ("0.15.0", "B200", set()),
        ("0.20.4", "T4", {"fp_quantizer", "fused_glu"}),
    ],
)
def test_a_set_loses_only_the_ops_that_its_one_gpu_cannot_run(
    release, gpu, left_out, job, tmp_path
):
    with written(job, tmp_path, release, "2.14.1", gpu_arch=gpu) as (cell, made):
        assert {op.name for op in made.manifest.ops} == set(cell.ops) - left_out
        assert all("needs a newer GPU" in made.manifest.omitted[name] for name in left_out)


@pytest.mark.parametrize(
    ("release", "torch", "gpu_arch", "ops"),
    [
        ("0.15.0", "2.16.0", ["12.0+PTX"], ["fp_quantizer", "fused_lamb"]),
        ("0.17.2", "2.16.0", ["9.0"], ["dc"]),
        ("0.20.4", "2.6.0", ["5.0", "8.0"], YOUNG_OPS),
        ("0.20.4", "2.16.0", ["7.5", "12.0"], YOUNG_OPS),
    ],
)
def test_ops_build_at_the_ends_of_their_range(opfactory, tmp_path, release, torch, gpu_arch, ops):
    """A header that is found may still have changed, and a kernel may need more than a GPU has."""
    built = real.build(opfactory, tmp_path, **axes(release, torch), ops=ops, gpu_arch=gpu_arch)
    need_a_gpu = {"dc"} if matches(release, "<0.19") else set()
    loaded = {op for (op, _), checks in built.checks.items() if "loaded" in checks}
    assert {op for op, _ in built.checks} == set(ops)
    assert loaded >= set(ops) - need_a_gpu
    for op in built.wheel.manifest.ops:
        assert op.name == "dc" or op.gpu_arch[-1].startswith(gpu_arch[-1])


def test_a_dc_that_needs_a_gpu_to_load_must_still_find_its_symbols(opfactory, job, tmp_path):
    wheel = real.build(opfactory, tmp_path, **axes("0.16.9", "2.7.1"), ops="dc").wheel
    source = "int nowhere(void); int PyInit_dc_op(void) { return nowhere(); }"
    broken = tools.shared_library(tmp_path / "broken.so", source).read_bytes()
    (path,) = wheel.manifest.ops[0].files.values()
    with pytest.raises(VerificationError, match="undefined symbol: nowhere"):
        pipeline.verify_wheel(job, altered(wheel, tmp_path, {path: broken}))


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
