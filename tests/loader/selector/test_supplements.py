"""A portable wheel that is too large for one file comes whole, however it is installed."""

import shutil
from dataclasses import replace

import pytest

from opfactory.cell import host_arch
from opfactory.index import pypi
from opfactory.verify import OpenWheel, contents
from support import standins
from support.standins import PORTABLE_TARGET, target, too_large

LOADER, PORTABLE = "ds-prebuilt-ops", "ds-prebuilt-ops-portable"
FIRST, SECOND = (f"ds-prebuilt-ops-supplement-{number}" for number in (1, 2))
OTHER_MACHINE = replace(PORTABLE_TARGET, arch="aarch64" if host_arch() == "x86_64" else "x86_64")
DAMAGED = (
    "from ds_prebuilt_ops.loading.installed import find_in\n"
    "print(find_in('ds_prebuilt_ops_portable').damaged_files())"
)


def is_whole(environment, **variables):
    return environment.run(environment.python, "-c", DAMAGED, env=variables).stdout == "[]\n"


def test_each_file_is_within_the_limit_and_a_wheel_that_fits_stays_one(tmp_path):
    wheel = OpenWheel.read(too_large(tmp_path, PORTABLE_TARGET))
    assert [0.6e6 < path.stat().st_size <= 1e6 for path in wheel.paths] == [True] * 3
    assert not list(contents.problems(wheel))
    assert len(OpenWheel.read(too_large(tmp_path, PORTABLE_TARGET, 2, "a")).paths) == 1


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_the_bare_name_brings_all_through_upgrades_and_a_yank(site, make_environment, installer):
    environment, seen = make_environment(installer), []

    def upgrade():
        environment.pip("install", "-U", *site.flags, LOADER)
        assert is_whole(environment)
        seen.append(environment.versions())

    # From the second to the third, two libraries change their distribution.
    for revision, kernels in enumerate(["abc", "abd", "bde"], 1):
        site.publish(revision, write=too_large, kernels=kernels)
        upgrade()
    site.yank(3)
    upgrade()
    assert [one[PORTABLE] for one in seen] == ["1", "2", "3", "2"]
    assert seen[0][FIRST] == seen[1][FIRST]


def test_beside_exact_wheels_and_for_a_pin_they_come_too(site, make_environment):
    site.publish(1, write=too_large)
    pinned, selected = make_environment(), make_environment()
    pinned.pip("install", *site.flags, f"{PORTABLE}==1")
    site.publish(1, target())
    selected.pip("install", *site.flags, "deepspeed==0.20.2")
    selected.pip("install", *site.flags, LOADER)
    assert is_whole(pinned)
    assert is_whole(selected)


@pytest.mark.parametrize("tool", ["uv", "poetry"])
@pytest.mark.parametrize("kernels", [("abc", "de"), ("abc", "d"), ("a", "de")], ids="-".join)
def test_one_lock_has_those_of_each_machine_type(site, project, tool, kernels):
    site.publish(1, write=too_large, kernels=kernels[0])
    site.publish(1, OTHER_MACHINE, too_large, kernels=kernels[1])
    run = project(tool, LOADER)
    locked = run("sync")
    assert is_whole(run.environment)
    for record in site.index.records().values():
        if "supplement" in record.project:
            assert record.version in locked[record.project].split()


def test_poetry_gets_them_from_an_explicit_source(site, project):
    site.publish(1, write=too_large, kernels="ab")
    site.publish(1, OTHER_MACHINE, too_large, kernels="cd")
    source = f'[[tool.poetry.source]]\nname = "team"\nurl = "{site.url}"\npriority = "explicit"\n'
    run = project("poetry", more=source)
    run("add", "--source", "team", LOADER, f"{PORTABLE}>=1", f"{FIRST}>=1")
    site.publish(2, write=too_large, kernels="ef")
    run("update")
    assert run.environment.versions()[PORTABLE] == "2"
    assert is_whole(run.environment)


def test_a_uv_project_is_told_to_reinstall_them(site, project):
    site.publish(1, write=too_large)
    run = project("uv", LOADER)
    run("sync")
    environment = run.environment
    next(environment.site.glob("*_supplement_2/*.so")).unlink()
    code = "from ds_prebuilt_ops.spec.project import repair_command; print(repair_command())"
    there = {"UV_PROJECT_ENVIRONMENT": environment.prefix}
    folder = environment.prefix.with_name("project")
    run(*environment.run(environment.python, "-c", code, cwd=folder, env=there).stdout.split()[1:])
    assert is_whole(environment)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_loader_installs_and_repairs_them(site, make_environment, installer, cpu_probe):
    site.publish(1, write=too_large, probe=cpu_probe)
    environment = make_environment(installer).put_loader()
    environment.pip("install", *site.flags, "deepspeed")
    environment.cli("install", *site.flags)
    environment.pip("check")
    environment.pip("uninstall", *(["--yes"] if installer == "pip" else []), SECOND)
    assert "fix: ds-prebuilt-ops install" in environment.cli("doctor", status=1).stdout
    environment.cli("install", *site.flags)
    assert is_whole(environment)


def test_one_is_found_in_another_folder_of_the_path(site, make_environment, tmp_path):
    site.publish(1, write=too_large)
    environment = make_environment()
    environment.pip("install", *site.flags, LOADER)
    (layer := tmp_path / "layer").mkdir()
    shutil.move(environment.site / FIRST.replace("-", "_"), layer)
    assert not is_whole(environment)
    assert is_whole(environment, PYTHONPATH=layer)


def test_opfactory_install_takes_them_and_passes_them_on(
    site, make_environment, opfactory, cpu_probe, tmp_path
):
    site.publish(1, write=too_large, probe=cpu_probe)
    (stack := tmp_path / "stack").mkdir()
    torch = standins.torch(stack, "2.13.0+cpu", init=b"_C = None\n")
    user = make_environment().put(torch, standins.deepspeed(stack, "0.20.2", init=b""))
    words = ["--ops", "cpu_adam", "--wheelhouse", tmp_path / "house", *site.flags]
    opfactory("install", user.prefix, *words, env={"OPFACTORY_CACHE": tmp_path / "cache"})
    assert is_whole(user)
    other, needs = make_environment(), tmp_path / "house/requirements.txt"
    other.pip("install", "--no-index", "--find-links", needs.parent, "-r", needs)
    assert is_whole(other)


def test_one_that_is_missing_or_altered_is_named(site, make_environment, opfactory, tmp_path):
    site.publish(1, write=too_large)
    wheels = sorted(site.root.glob("packages/ds_prebuilt*.whl"))
    opfactory("publish", *wheels, "--to", tmp_path / "copy")
    first, second = sorted(site.root.glob("packages/*supplement*.whl"))
    assert (tmp_path / "copy/packages" / first.name).read_bytes() == first.read_bytes()

    publish = ["publish", *site.root.glob("packages/*portable*.whl"), "--to", tmp_path / "other"]
    shutil.copy(second, first)
    assert "but not in the wheel" in opfactory(*publish, status=1).stderr
    first.unlink()
    assert first.name in opfactory(*publish, status=2).stderr
    assert not list(tmp_path.glob("other/packages/*"))

    site.index.reindex()
    report = opfactory("status", "--check", site.root, status=1).text
    assert f"requires {first.name}" in report
    environment = make_environment().put_loader()
    environment.pip("install", *site.flags, "deepspeed")
    assert first.name in environment.cli("install", *site.flags, status=1).stderr
    assert PORTABLE not in environment.versions()


def test_pypi_gets_them_first_and_none_that_only_a_yanked_wheel_requires(site, tmp_path):
    site.publish(1, write=too_large, kernels="xy")
    site.publish(2, write=too_large)
    site.yank(1)
    projects = [one.project for one in pypi.lacking(site.index, (tmp_path / "pypi").as_uri())]
    assert projects[:4] == [FIRST, SECOND, PORTABLE, LOADER]
