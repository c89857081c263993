"""Lints the workflows, and runs their scripts with the values that GitHub would give them."""

import json
import os
import shlex
import shutil
import sys

import pytest
from ruamel.yaml import YAML

from opfactory.provision import conda
from support import standins, tools

WORKFLOWS = sorted((tools.REPOSITORY / ".github/workflows").glob("*.yml"))
FORK = "it's $(our) fork, *"


def read(name):
    return YAML(typ="safe").load(tools.REPOSITORY / ".github/workflows" / name)


def step(workflow, job, name):
    return next(
        found for found in read(workflow)["jobs"][job]["steps"] if found.get("name") == name
    )


@pytest.fixture
def run_step(tmp_path):
    """Run a step's script. ``programs`` maps a command to the shell text that stands in for it."""

    def run(found, programs, status=0, **variables):
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name, text in programs.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        # GitHub gives a variable or secret that is not set as empty text.
        env = {**dict.fromkeys(["PROFILE", *found.get("env", {})], ""), **variables}
        env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        bash = [tools.need("bash"), "-eo", "pipefail", "-c"]
        return tools.run(*bash, found["run"], env=env, status=status, cwd=tmp_path)

    return run


REAL = {"opfactory": f'exec {shlex.quote(sys.executable)} -m opfactory "$@"'}


def test_the_workflows_pass_actionlint(job, monkeypatch):
    # With shellcheck on PATH, actionlint checks the scripts too.
    prefix = conda.install(job, "actionlint", ["actionlint", "shellcheck"])
    monkeypatch.setenv("PATH", str(prefix.path / "bin"), prepend=os.pathsep)
    assert len(WORKFLOWS) == 7
    assert tools.run(tools.need("actionlint"), *WORKFLOWS, cwd=tools.REPOSITORY).text == ""


@pytest.mark.parametrize("name", [path.name for path in WORKFLOWS])
def test_values_stay_text_and_only_a_job_may_ask_to_write(name):
    workflow = read(name)
    assert workflow["permissions"] in ({}, {"contents": "read"})
    for job in workflow["jobs"].values():
        assert "secrets." not in str([workflow.get("env"), job.get("env")])
        for found in job.get("steps", ()):
            assert "${{" not in found.get("run", "")


def test_the_plans_selections_reach_build_unchanged(run_step, tmp_path):
    (tmp_path / "index").mkdir()
    (tmp_path / "matrix.yaml").write_text(
        "{deepspeed: 0.20.3, python: [3.11, 3.12], torch: 2.13.0, cuda: [cpu, 13.0], arch: x86_64,"
        f' profiles: {{ours: {{deepspeed: {{path: "{FORK}"}}}}}}}}'
    )
    variables = {"INDEX": "index", "ONLY": "python=3.12 cuda=cpu", "GITHUB_OUTPUT": "output"}
    run_step(step("cells.yml", "plan", "Plan"), REAL, PROFILE="ours", **variables)
    (job,) = json.loads((tmp_path / "output").read_text().removeprefix("matrix="))["include"]

    # The first selection fails. The second still runs, and the step fails after it.
    result = run_step(
        step("cells.yml", "build", "Build"),
        {"opfactory": 'printf "%s\\n" "$@"; exit 1'},
        status=123,
        PROFILE="ours",
        SELECTIONS=f"{job['selections']}\n{job['selections']}",
    )
    only = [f"deepspeed=path:{tmp_path / FORK}", "python=3.12", "torch=2.13.0", "cuda=cpu"]
    arguments = ["build", "--matrix", "--out", "dist", "--profile=ours"]
    arguments += [word for option in [*only, "arch=x86_64"] for word in ("--only", option)]
    assert result.stdout.splitlines() == arguments * 2


def test_after_publishing_the_next_plan_is_empty(run_step, tmp_path):
    packages = tmp_path / "dist/packages"
    packages.mkdir(parents=True)
    standins.binary(packages, standins.target(python="3.11"))
    standins.deepspeed(packages, "0.20.2")
    (tmp_path / "matrix.yaml").write_text("{deepspeed: 0.20.2, python: 3.11, torch: 2.13.0+cpu}")
    run_step(step("cells.yml", "build", "Publish"), REAL, INDEX="index")
    run_step(step("cells.yml", "plan", "Plan"), REAL, INDEX="index", GITHUB_OUTPUT="output")
    assert (tmp_path / "output").read_text() == 'matrix={"include": []}\n'


def test_a_release_with_no_index_says_what_to_set(run_step):
    result = run_step(step("cells.yml", "plan", "Plan"), REAL, status=None)
    assert result.returncode != 0
    assert "Set the repository variable INDEX" in result.stderr


@pytest.mark.parametrize(
    ("releases", "issue", "command"),
    [
        ("torch 9.0.0", "", "issue create --title Lacking --body-file outdated.md"),
        ("torch 9.0.0", "7", "issue edit 7 --body-file outdated.md"),
        ("", "7", "issue close 7"),
        ("", "", ""),
    ],
)
def test_one_issue_follows_what_is_outdated(run_step, tmp_path, releases, issue, command):
    programs = {
        "opfactory": f"printf '{releases}'",
        "gh": f'if [ "$2" = list ]; then echo {issue}; else echo "$@"; fi',
    }
    listing = step("outdated.yml", "outdated", "List the releases")
    run_step(listing, programs, GITHUB_STEP_SUMMARY="summary")
    assert (tmp_path / "summary").read_text() == (releases and f"- {releases}")
    keeping = step("outdated.yml", "outdated", "Open, update or close the issue")
    assert run_step(keeping, programs, TITLE="Lacking").stdout.strip() == command


def test_a_release_builds_the_portable_wheels_and_attaches_them(run_step, tmp_path):
    jobs = read("release.yml")["jobs"]
    (tmp_path / "index").mkdir()
    shutil.copy(tools.REPOSITORY / "matrix.yaml", tmp_path)
    variables = {"INDEX": "index", "GITHUB_OUTPUT": "output"}
    profile = jobs["portable"]["with"]["profile"]
    run_step(step("cells.yml", "plan", "Plan"), REAL, PROFILE=profile, **variables)
    planned = json.loads((tmp_path / "output").read_text().removeprefix("matrix="))["include"]
    assert [job["arch"] for job in planned] == ["x86_64", "aarch64"]
    plan = f"opfactory plan --profile={profile} --format json {planned[0]['selections']}"
    (cell,) = json.loads(run_step({"run": plan}, REAL).stdout)
    assert (cell["torch"], cell["gpu_arch"][0], cell["gpu_arch"][-1]) == ("any", "7.0", "12.0+PTX")

    (tmp_path / "wheels").mkdir()
    (tmp_path / "wheels/a.whl").touch()
    attach = step("release.yml", "attach", "Attach the portable wheels")
    assert (
        run_step(attach, {"gh": 'echo "$@"'}, TAG="v1").stdout == "release upload v1 wheels/a.whl\n"
    )


def test_a_narrow_manual_run_cannot_take_a_waiting_releases_place():
    group = read("release.yml")["concurrency"]["group"]
    assert all(name in group for name in ("event_name", "inputs.profile", "inputs.only"))


def test_the_weekly_run_has_each_file_with_a_slow_test(run_step, tmp_path):
    (tmp_path / "tests").symlink_to(tools.REPOSITORY / "tests")
    listing = step("weekly.yml", "plan", "List the files with slow tests")
    run_step(listing, {}, GITHUB_OUTPUT="output")
    files = json.loads((tmp_path / "output").read_text().removeprefix("files="))
    assert {"tests/real/test_trainers.py", "tests/real/test_newest.py"} <= set(files)
    assert f"tests/factory/schedule/{os.path.basename(__file__)}" not in files
