"""What pip, uv and Poetry do with the bare name and its extra, as an index gains revisions."""

from dataclasses import replace

import pytest

from opfactory.cell import host_arch
from support import standins, tools
from support.standins import PORTABLE_TARGET, target

LOADER, PORTABLE = "ds-prebuilt-ops", "ds-prebuilt-ops-portable"
WITH_EXTRA = f"{LOADER}[deepspeed]"
OTHER_ARCH = "aarch64" if host_arch() == "x86_64" else "x86_64"
OLD, MIDDLE, NEW = standins.DEEPSPEEDS
FAILED = {NEW: {"cpu_lion": "it did not compile"}}


def ops_of(environment):
    return environment.versions().get(PORTABLE)


def test_install_takes_a_wheel_with_gpu_ops_and_spares_ones_own_that_serves_better(
    site, make_environment, tmp_path, cpu_probe
):
    for_gpus, options = replace(PORTABLE_TARGET, cuda="12.8"), {"probe": cpu_probe}
    site.publish(1, for_gpus, releases=[OLD], **options)
    own = standins.binary(tmp_path, PORTABLE_TARGET, 0, releases=[NEW], **options)
    environment = make_environment().put_loader().put(own)
    environment.pip("install", *site.flags, "torch", f"deepspeed=={NEW}")
    assert "Nothing was changed" in environment.cli("install", *site.flags, status=1).stderr
    assert (
        "fix:"
        not in environment.cli("doctor", "--online", *site.flags, status=None).stdout.partition(
            " index "
        )[2]
    )
    assert ops_of(environment) == "0"

    site.publish(2, for_gpus, releases=[OLD, NEW], **options)
    assert environment.cli("install", *site.flags).stdout.startswith("Installed")
    assert environment.cli("install", *site.flags).stdout.startswith("Already installed")
    assert ops_of(environment) == "2"


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_an_upgrade_brings_the_newest_ops_and_a_pin_keeps_its_own(
    site, make_environment, installer
):
    site.publish(1)
    environment, pinned = make_environment(installer), make_environment(installer)
    environment.pip("install", *site.flags, f"deepspeed=={OLD}", LOADER)
    pin = f"{LOADER}=={environment.versions()[LOADER]}"
    site.publish(2)
    environment.pip("install", *site.flags, LOADER)
    assert ops_of(environment) == "1"
    environment.pip("install", "-U", *site.flags, LOADER)
    assert (ops_of(environment), environment.versions()["deepspeed"]) == ("2", OLD)
    assert "yanked" not in pinned.pip("install", "-U", *site.flags, pin).text
    assert ops_of(pinned) == "1"

    site.yank(2)
    environment.pip("install", "-U", *site.flags, LOADER)
    assert ops_of(environment) == "1"
    environment.pip("check")


@pytest.mark.parametrize(
    ("tool", "upgrade"),
    [("uv", ["lock", "--upgrade-package", LOADER]), ("poetry", ["update", "--lock", LOADER])],
    ids=["uv", "poetry"],
)
def test_a_lock_follows_the_ops_and_never_runs_ahead_of_them(site, project, tool, upgrade):
    site.publish(1, releases=[OLD])
    run = project(tool, "deepspeed", WITH_EXTRA)
    first = run("lock")
    assert (first[PORTABLE], first["deepspeed"]) == ("1", OLD)

    site.publish(2, failed=FAILED)
    assert run("lock") == first
    assert run(*upgrade)[PORTABLE] == "2"
    everything = ["sync", "--upgrade"] if tool == "uv" else ["update"]
    assert run(*everything)["deepspeed"] == MIDDLE
    assert ops_of(run.environment) == "2"
    assert "deepspeed" in run("add", f"deepspeed=={NEW}", status=1)

    site.publish(3)
    last = run(*everything)
    assert (last[PORTABLE], last["deepspeed"]) == ("3", NEW)


def test_in_a_uv_project_the_command_that_errors_name_brings_the_newest_ops(site, project):
    site.publish(1)
    run = project("uv", LOADER)
    run("sync")
    site.publish(2)
    code = "from ds_prebuilt_ops.spec.project import repair_command; print(repair_command())"
    variables = {"UV_PROJECT_ENVIRONMENT": run.environment.prefix}
    folder = run.environment.prefix.with_name("project")
    said = run.environment.run(run.environment.python, "-c", code, cwd=folder, env=variables)
    assert run(*said.stdout.split()[1:])[PORTABLE] == "2"


def test_poetry_upgrades_from_an_explicit_source(site, project):
    site.publish(1)
    source = f'[[tool.poetry.source]]\nname = "team"\nurl = "{site.url}"\npriority = "explicit"\n'
    run = project("poetry", more=source)
    run("add", "--source", "team", LOADER, f"{PORTABLE}>=1")
    site.publish(2)
    run("update")
    assert ops_of(run.environment) == "2"


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_the_extra_admits_only_a_release_that_is_served_in_full(site, make_environment, installer):
    site.publish(1, failed=FAILED)
    environment = make_environment(installer)
    for flags in ([], ["--only-binary", ":all:"]):
        environment.pip("install", *site.flags, *flags, f"deepspeed=={NEW}", WITH_EXTRA, status=1)
    assert environment.versions() == {}
    environment.pip("install", "-U", *site.flags, "deepspeed", WITH_EXTRA)
    assert environment.versions()["deepspeed"] == MIDDLE
    environment.pip("install", "-U", *site.flags, "deepspeed", LOADER)
    assert environment.versions()["deepspeed"] == NEW


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_the_extra_holds_back_a_package_that_needs_a_newer_deepspeed(
    site, make_environment, installer
):
    """On its way there, a solver looks at every version of the loader."""
    for version, release in (("1", OLD), ("2", NEW)):
        wheel = standins.package(site.wheels, "accelerator", version, {}, [f"deepspeed>={release}"])
        site.index.add(wheel.name, wheel.read_bytes())
    site.publish(1, failed=FAILED)
    environment = make_environment(installer)
    environment.pip("install", *site.flags, "accelerator", WITH_EXTRA)
    assert (ops_of(environment), environment.versions()["accelerator"]) == ("1", "1")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_beside_exact_wheels_the_extra_and_upgrades_hold_too(site, make_environment, installer):
    site.publish(1, target(deepspeed=OLD))
    site.publish(1, failed=FAILED)
    environment = make_environment(installer)
    environment.pip("install", *site.flags, f"deepspeed=={NEW}")
    environment.pip("install", *site.flags, WITH_EXTRA)
    assert environment.versions()["deepspeed"] == MIDDLE

    site.publish(2)
    environment.pip("install", *site.flags, f"deepspeed=={OLD}")
    environment.pip("install", "-U", *site.flags, LOADER)
    assert (ops_of(environment), environment.versions()["deepspeed"]) == ("2", OLD)
    assert "ds-prebuilt-ops-bin" in environment.versions()


def test_beside_exact_wheels_poetry_locks_no_release_that_has_no_ops(site, project):
    site.publish(1, target(deepspeed=OLD))
    site.publish(1, failed=FAILED)
    assert project("poetry", "deepspeed", WITH_EXTRA)("lock")["deepspeed"] == MIDDLE


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_with_the_only_wheel_yanked_an_install_fails(site, make_environment, installer):
    site.publish(1)
    site.yank(1)
    environment = make_environment(installer)
    assert "have yanked it" in environment.pip("install", *site.flags, LOADER, status=1).text
    environment.pip("install", *site.flags, "--only-binary", ":all:", LOADER, status=1)
    assert environment.versions() == {}
    environment.pip("install", *site.flags, LOADER, f"{PORTABLE}==1")
    assert ops_of(environment) == "1"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_wheel_that_only_its_server_has_yanked_is_passed_over(site, make_environment, installer):
    """As on PyPI's own pages, after which no metapackage is made."""
    site.publish(1)
    site.publish(2)
    page = site.root / f"simple/{PORTABLE}/index.html"
    page.write_text(
        page.read_text().replace(
            ">ds_prebuilt_ops_portable-2", ' data-yanked="">ds_prebuilt_ops_portable-2'
        )
    )
    environment = make_environment(installer)
    environment.pip("install", *site.flags, LOADER)
    assert ops_of(environment) == "1"


def test_with_the_only_wheel_yanked_poetry_installs_nothing(site, project):
    site.publish(1)
    site.yank(1)
    run = project("poetry", LOADER)
    run("install", status=1)
    assert run.environment.versions() == {}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_machine_type_gets_its_own_revision_or_an_error(site, make_environment, installer):
    site.publish(2, replace(PORTABLE_TARGET, arch=OTHER_ARCH))
    environment = make_environment(installer)
    assert "this machine type" in environment.pip("install", *site.flags, LOADER, status=1).text
    site.publish(1, releases=[OLD])
    environment.pip("install", *site.flags, WITH_EXTRA)
    assert (ops_of(environment), environment.versions()["deepspeed"]) == ("1", OLD)


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_one_lock_holds_for_machine_types_that_differ(site, project, tool):
    site.publish(2, replace(PORTABLE_TARGET, arch=OTHER_ARCH))
    site.publish(1, releases=[OLD])
    run = project(tool, WITH_EXTRA)
    assert run("sync")[PORTABLE] == "1 2"
    assert (ops_of(run.environment), run.environment.versions()["deepspeed"]) == ("1", OLD)


@pytest.mark.parametrize("platform", ["windows", "macos", "riscv64-unknown-linux"])
def test_uv_installs_it_with_no_ops_where_there_are_none(site, make_environment, platform):
    site.publish(1, releases=[OLD])
    environment = make_environment("uv")
    environment.pip("install", *site.flags, "--python-platform", platform, WITH_EXTRA)
    assert environment.versions().keys() == {LOADER, "deepspeed", "torch"}


@pytest.mark.parametrize("cell", [PORTABLE_TARGET, target()], ids=["portable", "exact"])
def test_pip_installs_it_with_no_ops_on_another_machine_type(site, make_environment, cell):
    """Under linux32, the kernel tells pip and the selector's hooks of a 32-bit machine."""
    site.publish(1, cell)
    environment = make_environment()
    pip = [tools.need("linux32"), environment.python, "-m", "pip"]
    environment.run(*pip, "install", *site.flags, LOADER)
    assert environment.versions().keys() == {LOADER}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_index_of_the_last_release_is_upgraded_in_place(site, make_environment, installer):
    for version, needs in (("0.3.0", []), ("0.3.0.post1", [PORTABLE])):
        wheel = standins.package(site.wheels, "ds_prebuilt_ops", version, {}, needs)
        site.index.add(wheel.name, wheel.read_bytes())
    wheel = standins.binary(site.wheels, PORTABLE_TARGET, releases=[OLD])
    site.index.add(wheel.name, wheel.read_bytes(), standins.VERIFIED)
    site.index.refresh()
    environment, new = make_environment(installer), make_environment(installer)
    environment.pip("install", *site.flags, LOADER)
    assert environment.versions() == {"ds_prebuilt_ops": "0.3.0.post1", PORTABLE: "1"}

    site.publish(2, releases=[MIDDLE])
    environment.pip("install", "-U", *site.flags, LOADER)
    assert ops_of(environment) == "2"
    for flags in ([], ["--only-binary", ":all:"]):  # The old files lack the extra.
        new.pip("install", *site.flags, *flags, f"deepspeed=={NEW}", WITH_EXTRA, status=1)
    new.pip("install", *site.flags, f"{LOADER}==0.3.0.post1", f"{PORTABLE}==1")
    assert ops_of(new) == "1"
