"""Whatever part of our files is there, DeepSpeed imports, and running again repairs it."""

import shlex
import zipfile

from opfactory.ds_prebuilt_ops import __version__
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from support import tools

IMPORT = "import deepspeed.git_version_info as found; print(found.__spec__.name)"
# pip runs in the environment's Python, so this file reaches it.
KILLER = """\
import os, sys
seen = []
def watch(event, arguments):
    is_write = event == "open" and isinstance(arguments[1], str) and "w" in arguments[1]
    if (is_write or event == "os.rename") and "site-packages/" in str(arguments[:2]):
        seen.append(event)
        if len(seen) == int(os.environ["KILL_AT"]):
            os.kill(os.getpid(), 9)
if "KILL_AT" in os.environ and "install" in sys.orig_argv and "--dry-run" not in sys.orig_argv:
    sys.addaudithook(watch)
"""


def test_with_any_module_missing_or_cut_short_deepspeed_imports_unpatched(user, tmp_path):
    (user.site / "deepspeed/git_version_info.py").write_text("installed_ops = {}\n")
    user.put_loader()
    assert user.run(user.python, "-c", IMPORT).stderr == ""
    for path in sorted(user.site.glob("ds_prebuilt_ops/**/*.py")):
        whole = path.read_bytes()
        for damage in (path.unlink, lambda: path.write_bytes(whole[: len(whole) // 2])):  # noqa: B023
            damage()
            result = user.run(user.python, "-B", "-c", IMPORT)
            assert result.stdout == "deepspeed.git_version_info\n"
            assert "RecursionError" not in result.stderr
            assert "is incomplete" in result.stderr or path.parent.name == "ds_prebuilt_ops"
        path.write_bytes(whole)


def test_the_hook_is_the_last_of_the_package_to_be_written(tmp_path):
    with zipfile.ZipFile(write_loader_wheel(tmp_path, __version__)) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    assert names[-1] == "ds_prebuilt_ops.pth"


def test_after_pip_is_killed_at_any_point_running_again_repairs(user, team, command, monkeypatch):
    (user.site / "killer.py").write_text(KILLER)
    (user.site / "a_killer.pth").write_text("import killer\n")
    install = ["install", user.prefix, "--index-url", team.url]
    with zipfile.ZipFile(write_loader_wheel(user.prefix, __version__)) as wheel:
        files = len(wheel.namelist())
    # In the loader's modules, its hook and its record, and then in the wheel of ops.
    for point in (2, files // 2, files - 4, files, files + 3, files + 9, files + 14):
        user.pip("uninstall", "--yes", "ds-prebuilt-ops", "ds-prebuilt-ops-bin")
        with monkeypatch.context() as patch:
            patch.setenv("KILL_AT", str(point))
            patch.setenv("PIP_NO_COMPILE", "0")  # pip reads that as --no-compile.
            assert "exit status" in command(*install, status=1).stderr
        user.run(user.python, "-c", "import deepspeed")
        assert command(*install).stdout.endswith("No problem found.\n")
        assert len(user.versions()) == 4

    # While it replaces the loader, the old one is under another name.
    (user.site / "ds_prebuilt_ops/cli.py").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("KILL_AT", "3")
        command(*install, status=1)
    assert command(*install).stdout.endswith("No problem found.\n")
    assert not list(user.site.glob("~*"))


def test_a_full_site_packages_is_named_and_repaired(user, team, tmp_path):
    site, saved = (shlex.quote(str(path)) for path in (user.site, tmp_path / "saved"))
    install = shlex.join(map(str, [tools.need("opfactory"), "install", user.prefix]))
    install += f" --index-url {team.url}"
    script = f"""
        cp -r {site} {saved} && mount -t tmpfs -o size=250k none {site} && cp -r {saved}/* {site}
        {install}; {user.python} -c 'import deepspeed' || exit 1
        mount -o remount,size=20m {site} && {install}
    """
    variables = {"OPFACTORY_CACHE": tmp_path / "cache"}
    result = tools.run(
        tools.need("unshare"), "--mount", *tools.AS_ROOT, "sh", "-c", script, env=variables
    )
    assert f"the disk that holds {user.site} is full" in result.stderr
    assert result.stdout.endswith("No problem found.\n")
