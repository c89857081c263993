"""Portable cells with a fork, and with a release that is newer than the recipes."""

from dataclasses import replace

import pytest

from opfactory.backends import HostBackend
from opfactory.errors import FactoryError
from opfactory.recipes import Fix
from opfactory.verify import OpenWheel
from support import real, tiny
from support.comparison import IN_CI

RELEASE = IN_CI[0]
PORTABLE = "python: any\ntorch: any\ncuda: cpu\n"


def with_recipes(job, newest, **flags):
    """The recipes lack custom_collective, and these flags spoil some ops."""
    recipes = job.recipes
    fixes = [*recipes.fixes.fixes, *(Fix(ops=[op], add_flags=[flags[op]]) for op in flags)]
    ops = {name: op for name, op in recipes.ops.ops.items() if name != "custom_collective"}
    return replace(
        job,
        recipes=replace(
            recipes,
            newest_release=newest,
            ops=recipes.ops.model_copy(update={"ops": ops}),
            fixes=recipes.fixes.model_copy(update={"fixes": fixes}),
        ),
    )


def build(job, folder, deepspeed, ops):
    (folder / "matrix.yaml").write_text(f"{PORTABLE}deepspeed: {deepspeed}\nops: {ops}\n")
    return OpenWheel.read(real.produce(job, tiny.cell_of(job, folder), HostBackend(), folder))


def test_a_new_release_is_served_without_the_ops_that_fail(job, tmp_path):
    flags = {"cpu_lion": "-Dinvokers=1", "cpu_adagrad": "-fsanitize-coverage=trace-pc"}
    job = with_recipes(job, "0.20.2", **flags)
    wheel = build(job, tmp_path, RELEASE, "[cpu_adagrad, cpu_lion, pin_memory]")
    failed = wheel.manifest.failed[RELEASE]
    assert {op.name for op in wheel.manifest.ops} == {"pin_memory"}
    assert failed["cpu_lion"].startswith("it does not compile: <command-line>: error: expected")
    assert failed["cpu_adagrad"].startswith("it fails its check: ")
    assert "undefined symbol: __sanitizer_cov_trace_pc" in failed["cpu_adagrad"]
    assert not [name for name in wheel.files if "cpu_adagrad" in name]
    assert wheel.manifest.unknown == {RELEASE: ["custom_collective"]}


@pytest.mark.slow
def test_an_op_that_loads_a_failed_one_is_left_out_of_that_release_too(job, tmp_path):
    job = with_recipes(job, RELEASE)
    spoilt = Fix(ops=["pin_memory"], deepspeed="==0.20.4", add_flags=["--include=ATen/Absent.h"])
    fixes = job.recipes.fixes.model_copy(update={"fixes": [*job.recipes.fixes.fixes, spoilt]})
    job = replace(job, recipes=replace(job.recipes, fixes=fixes))
    manifest = build(job, tmp_path, f"[{RELEASE}, 0.20.4]", "[async_io, cpu_lion]").manifest
    assert "ATen/Absent.h" in manifest.failed["0.20.4"]["pin_memory"]
    assert manifest.failed["0.20.4"]["async_io"] == "it loads pin_memory, which is left out"
    assert {op.name for op in manifest.ops if "0.20.4" in op.releases} == {"cpu_lion"}


def test_in_a_known_release_such_an_op_fails_the_cell(job, tmp_path):
    with pytest.raises(FactoryError, match="error: expected unqualified-id"):
        build(with_recipes(job, RELEASE, cpu_lion="-Dinvokers=1"), tmp_path, RELEASE, "cpu_lion")


def test_a_fork_beside_its_release_adds_only_what_it_has_changed(job, fork, tmp_path):
    with (fork / "csrc/includes/cpu_lion.h").open("a") as header:
        header.write("// An edit.\n")
    wheel = build(job, tmp_path, f"[{RELEASE}, {{path: fork}}]", "[cpu_lion, pin_memory]")
    (name,) = wheel.manifest.inputs["forks"]
    assert sorted((op.name, op.releases) for op in wheel.manifest.ops) == [
        ("cpu_lion", [RELEASE]),
        ("cpu_lion", [name]),
        ("pin_memory", [RELEASE, name]),
    ]
