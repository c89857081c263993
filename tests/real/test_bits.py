"""A wheel's CPU ops give the bits of DeepSpeed's own build, with the same compiler."""

import pytest

from support.comparison import BUILDERS, IN_CI, OPS_IN_CI, Comparison, hashes


@pytest.mark.parametrize(
    "stack",
    [
        pytest.param((*IN_CI, OPS_IN_CI), id="two ops"),
        pytest.param(IN_CI, id="CPU torch", marks=pytest.mark.slow),
        pytest.param((IN_CI[0], "2.14.1"), id="CUDA torch", marks=pytest.mark.slow),
    ],
)
def test_each_op_gives_the_bits_of_the_jit(stack, job, tmp_path):
    comparison = Comparison(job, tmp_path, *stack)
    wheel, python = comparison.install()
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
