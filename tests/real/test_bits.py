"""A wheel's CPU ops give the bits of DeepSpeed's own build, with the same compiler."""

from dataclasses import replace

import pytest

from opfactory import recipes
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.loading.installed import InstalledWheel
from opfactory.recipes import matches
from support.comparison import BUILDERS, IN_CI, OPS_IN_CI, Comparison, hashes

RECIPES = recipes.load()
COMPARED = {
    (deepspeed, torch)
    for row in RECIPES.shortcuts.shortcuts
    for deepspeed in RECIPES.deepspeed.releases
    for torch in RECIPES.torch_releases
    if matches(deepspeed, row.deepspeed) and matches(torch, row.torch)
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((*IN_CI, OPS_IN_CI), id="two ops"),
        *(
            pytest.param(pair, id=" with torch ".join(pair), marks=pytest.mark.slow)
            for pair in sorted(COMPARED)
        ),
    ],
)
def built(request, job, tmp_path_factory):
    comparison = Comparison(job, tmp_path_factory.mktemp("bits"), *request.param)
    return comparison, *comparison.install("usual", job)


def test_only_ops_that_are_compared_here_take_a_shortcut():
    listed = {op for row in RECIPES.shortcuts.shortcuts for op in row.ops}
    assert {op for op in listed if host_arch() == "x86_64" or "reflow" not in op} <= set(BUILDERS)


def test_each_op_gives_the_bits_of_the_jit(built):
    comparison, wheel, python = built
    ops = comparison.cell.ops
    builders = [BUILDERS[op] for op in ops]
    ours, theirs = comparison.bits(python, builders), comparison.of_the_jit(python, builders)
    assert all("/ds_prebuilt_ops_bin/" in ours[op]["file"] for op in ops)
    assert all("/test-jit/" in theirs[op]["file"] for op in ops)
    assert all(len(set(found.values())) > 2 for found in hashes(theirs).values())
    assert hashes(ours) == hashes(theirs)
    for op in wheel.manifest.ops:
        if op.accelerators == ["cuda"] and not op.gpu_arch:
            found = comparison.bits(python, [BUILDERS[op.name]], DS_ACCELERATOR="cuda")[op.name]
            assert "/ds_prebuilt_ops_bin/cuda/" in found["file"]
            assert found["hashes"] == theirs[op.name]["hashes"]


@pytest.mark.slow
def test_each_instruction_set_gives_the_bits_of_a_plain_build(built, job):
    """The JIT builds for this CPU alone."""
    comparison, wheel, python = built
    plain_wheel, plain_python = comparison.install("plain", replace(job, plain=True))
    assert wheel.libraries != plain_wheel.libraries
    for name in InstalledWheel(
        next(python.parents[1].glob("lib/*/site-packages")), wheel.manifest
    ).runnable:
        builders = {BUILDERS[op.name] for op in wheel.manifest.ops if name in op.files}
        ours, plain = (
            comparison.bits(one, builders, INSTRUCTION_SET=name) for one in (python, plain_python)
        )
        assert all(f"/{name}/" in row["file"] for row in ours.values())
        assert hashes(ours) == hashes(plain)
