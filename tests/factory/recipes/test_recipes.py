from dataclasses import replace

import pytest

from opfactory import matrix
from opfactory import recipes as recipe_files
from opfactory.cell import Release
from opfactory.ds_prebuilt_ops.spec import faults
from opfactory.errors import InputError
from opfactory.provision import inputs, toolchain
from opfactory.recipes import Fix, matches
from support.tools import REPOSITORY

AXES = {"torch": "2.13.0", "cuda": "cpu"}


def test_each_torch_flavour_has_a_toolchain_that_compiles_its_architectures(recipes):
    for release in recipes.torch.releases:
        for arch in recipes.toolchain.machines:
            flavours = release.flavours(arch)
            assert flavours.pypi in ("cpu", *flavours.cuda)
            for cuda, architectures in flavours.cuda.items():
                assert set(architectures) <= set(recipes.toolchain.cuda[cuda].gpu_arch)


def test_sets_and_fixes_name_only_known_ops(recipes):
    named = {name for members in recipes.sets.sets.values() for name in members}
    named |= {name for fix in recipes.fixes.fixes for name in (*fix.ops, *fix.needs)}
    assert named <= set(recipes.ops.ops)


def test_a_fix_applies_only_to_its_releases_and_machines(recipes):
    assert recipes.fix(
        "deepspeed_shm_comm", "0.19.6", {**AXES, "arch": "x86_64"}
    ).instruction_sets == ["avx512"]
    assert (
        recipes.fix("deepspeed_shm_comm", "0.20.3", {**AXES, "arch": "x86_64"}).instruction_sets
        == []
    )
    assert (
        recipes.fix("deepspeed_shm_comm", "0.19.6", {**AXES, "arch": "aarch64"}).instruction_sets
        == []
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "format: 1\nfixes:\n  - drop_flgas: []\n",
            "fixes.yaml:3: unknown key 'drop_flgas'. Did you mean 'drop_flags'",
        ),
        ("format: 1\nfixes:\n  - deepspeed: newest\n", "fixes.yaml:3: fixes.0.deepspeed"),
        ("format: 2\nfixes: []\n", "fixes.yaml:1: this opfactory reads recipes with `format: 1`"),
    ],
)
def test_a_users_recipe_is_checked(tmp_path, monkeypatch, content, expected):
    (tmp_path / "fixes.yaml").write_text(content)
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path))
    with pytest.raises(InputError, match=expected):
        recipe_files.load()


def test_a_user_adds_one_entry_or_replaces_a_whole_file(tmp_path, monkeypatch, recipes):
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path))
    (tmp_path / "sets.add.yaml").write_text("sets: {ours: [cpu_adam], training: [gds]}")
    (tmp_path / "fixes.add.yaml").write_text("fixes: [{ops: [utils], add_flags: [-DOURS]}]")
    added = recipe_files.load()
    assert added.sets.sets["ours"] == ["cpu_adam"]
    assert added.sets.sets["training"] == [*recipes.sets.sets["training"], "gds"]
    assert added.fixes.fixes == [*recipes.fixes.fixes, Fix(ops=["utils"], add_flags=["-DOURS"])]

    (tmp_path / "fixes.yaml").write_text("format: 1\nfixes: []")
    assert recipe_files.load().fixes.fixes == added.fixes.fixes[-1:]
    (tmp_path / "fixes.add.yaml").write_text("fixes:\n  - add_flgas: []")
    with pytest.raises(InputError, match=r"fixes\.add\.yaml:2: unknown key 'add_flgas'"):
        recipe_files.load()


def test_the_loader_carries_the_projects_licence():
    assert (REPOSITORY / "builder/ds_prebuilt_ops/LICENSE").read_text() == (
        REPOSITORY / "LICENSE"
    ).read_text()


def test_a_cells_inputs_follow_each_ops_fixes_and_not_the_machine_that_asks(recipes, monkeypatch):
    axes = {"deepspeed": Release("0.20.3"), "python": "3.11", "torch": "2.13.0", "cuda": "cpu"}
    cell = matrix.lone_cell(axes | {"arch": "x86_64"}, [], ["cpu_adam", "cpu_lion"], 1, recipes)

    def described(op, host):
        monkeypatch.setattr(toolchain, "host_arch", lambda: host)
        fixes = recipes.fixes.model_copy(update={"fixes": [Fix(ops=[op], add_flags=["-DX"])]})
        return inputs.describe(replace(recipes, fixes=fixes), cell, "0.20.3", None)

    assert described("cpu_adam", "x86_64") == described("cpu_adam", "aarch64")
    assert described("cpu_adam", "x86_64") != described("cpu_lion", "x86_64")


def test_the_loader_knows_the_same_faults(recipes):
    for ours, loaders in zip(recipes.faults.faults, faults.FAULTS, strict=True):
        assert matches(f"{loaders.factory}.0", ours.factory)
        assert (ours.ops, ours.problem) == (loaders.ops.split(), loaders.problem)


def test_each_portable_op_has_a_reference_check(recipes):
    checks = (REPOSITORY / "builder/ds_prebuilt_ops/checks/runner.py").read_text()
    portable = [name for name, op in recipes.ops.ops.items() if op.portable]
    assert "quantizer" in portable
    assert [name for name in portable if f'\n    "{name}": ' not in checks] == []
