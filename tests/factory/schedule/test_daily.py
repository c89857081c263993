"""Runs the daily workflow's scripts day after day, with stand-ins for ``gh`` and for the build."""

import functools
import json
import shutil
import sys
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler

import pytest
from twine.package import PackageFile

from opfactory.ds_prebuilt_ops import __version__ as loader
from opfactory.index import open_static
from support import servers, standins, tools
from support.workflows import REAL, read, step

GH = """
case "$1 $2" in
"release view") ls "$RELEASE" ;;
"release create") mkdir "$RELEASE" ;;
"release download") cp "$RELEASE"/$5 "$7" ;;
"release upload") cp "$4" "$RELEASE" && echo "uploaded ${4##*/}" ;;
"issue list") echo "$OPEN_ISSUE" ;;
*) echo "$@" ;;
esac
"""
PROGRAMS = REAL | {
    "gh": GH,
    "python": f'exec {sys.executable} "$@"',
    "twine": f'exec {sys.executable} -m twine "$@"',
}
HOMEPAGE = "https://example.com/team/ops"


@pytest.fixture
def run(run_step, tmp_path):
    """Run a step. A job's first one gets an empty workspace, but for the artifact ``new``."""
    (tmp_path / ".github").symlink_to(tools.REPOSITORY / ".github")
    usual = {"RELEASE": tmp_path / "release", "OPFACTORY_HOMEPAGE": HOMEPAGE, "ARCH": "x86_64"}

    def run(job, name, is_first=False, programs=PROGRAMS, **variables):
        for folder in ("dist", "kept", "pypi") if is_first else ():
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        return run_step(step("daily.yml", job, name), programs, **usual | variables)

    return run


def test_the_index_outlives_each_run_and_pypi_gets_what_it_lacks(run, tmp_path, monkeypatch):
    """One story, as each command takes a second."""
    monkeypatch.setenv("OPFACTORY_HOMEPAGE", HOMEPAGE)
    cell, pypi = replace(standins.PORTABLE_TARGET, arch="x86_64"), open_static(str(tmp_path / "up"))

    def day(url, revision=None, **inputs):
        """Return what was saved to the release, and what was set out for PyPI."""
        shutil.rmtree(tmp_path / "new", ignore_errors=True)
        run("prepare", "Make the release that keeps the index")
        run("build", "Restore the index", is_first=True)
        if revision:
            standins.too_large(tmp_path / "dist/packages", cell, revision, "ab")
            (tmp_path / "matrix.lock").write_text(str(revision))
            (tmp_path / "dist/.attempts").mkdir(exist_ok=True)
            (tmp_path / f"dist/.attempts/{revision}.json").touch()
        assert (tmp_path / "dist/.attempts/1.json").exists()
        run("build", "Set out what is new")
        (tmp_path / "matrix.lock").unlink()
        saved = run("publish", "Add to the index, and keep it", is_first=True, **inputs).stdout
        run("publish", "Find what PyPI lacks", SIMPLE=url, GITHUB_OUTPUT="output")
        files = sorted(tmp_path.glob("pypi/*/*"))
        for path in files:
            links = PackageFile.from_filename(str(path), None).metadata["project_urls"]
            assert links["Homepage"] == HOMEPAGE
            pypi.add(path.name, path.read_bytes(), standins.VERIFIED)
        pypi.refresh()
        projects = (tmp_path / "output").read_text().splitlines()[-1].removeprefix("projects=")
        assert set(json.loads(projects)) == {path.parent.name for path in files}
        return saved.count("uploaded "), [path.name.split("-")[1] for path in files]

    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "up")
    with servers.in_thread(handler) as host:
        url = f"http://{host}/simple"
        firsts = [loader, f"{loader}.post0.tar.gz", f"{loader}.post1", f"{loader}.post2", "1"]
        published = day(url, 1)[1]
        (supplement,) = tmp_path.glob("dist/packages/*_supplement_*.whl")  # Revision 2 shares it.
        assert published == [*firsts, supplement.name.split("-")[1]]
        assert day(url) == (0, [])
        assert day(url, 2) == (5, [f"{loader}.post3", "2"])
        assert day(url, YANK="2", REASON="-$(wrong)") == (3, [f"{loader}.post4"])

        run("publish", "Publish to INDEX", INDEX="team")
        yanks = [one.yanked for one in open_static(str(tmp_path / "team")).records().values()]
        assert list(filter(None, yanks)) == ["-$(wrong)"]

        # The release was deleted, so revision 1 comes again, with other contents.
        shutil.rmtree(tmp_path / "dist")
        wheel = standins.binary(tmp_path, cell, probe=b"other")
        (lost := open_static(str(tmp_path / "dist"))).add(
            wheel.name, wheel.read_bytes(), standins.VERIFIED
        )
        lost.refresh()
        refusal = run("publish", "Find what PyPI lacks", SIMPLE=url, status=1)
        assert f"has {wheel.name} with other contents" in refusal.stderr


def test_a_release_that_cannot_be_read_is_not_taken_for_an_empty_index(run):
    run("build", "Restore the index", programs=PROGRAMS | {"gh": "exit 4"}, status=4)


def test_the_build_is_the_line_for_cron_and_selects_one_portable_wheel(run, opfactory):
    words = run("build", "Build", programs={"opfactory": 'echo "$@"'}).stdout.split()
    assert words[:3] == ["build", "--matrix", "--upgrade"]
    plan = opfactory("plan", "--format", "json", *words[3:], cwd=tools.REPOSITORY)
    (cell,) = json.loads(plan.stdout)
    assert (cell["torch"], cell["arch"]) == ("any", "x86_64")


@pytest.mark.parametrize(
    ("issue", "command"), [("", "issue create --title Failed"), ("7", "issue edit 7")]
)
def test_a_failure_keeps_one_issue_that_names_its_cause(run, tmp_path, issue, command):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/x86_64.txt").write_text("left out: 1\n@someone <b>\n")
    result = run("report", "Open or update the issue", TITLE="Failed", RUN="URL", OPEN_ISSUE=issue)
    assert result.stdout == f"{command} --body-file issue.md\n"
    text = "The last run that failed: URL\n\nx86_64:\n\n    left out: 1\n    @someone <b>\n"
    assert (tmp_path / "issue.md").read_text() == text


def test_only_a_failure_is_reported_and_deepspeeds_code_runs_with_no_rights():
    jobs = read("daily.yml")["jobs"]
    assert jobs["report"]["if"] == "failure()"
    assert set(jobs["report"]["needs"]) == jobs.keys() - {"report"}
    assert jobs["build"]["permissions"] == {"contents": "read"}
    assert "secrets." not in str(jobs["build"])
    assert jobs["pypi"]["permissions"] == {"id-token": "write"}
    assert jobs["pypi"]["steps"][-1]["with"]["attestations"] is True
