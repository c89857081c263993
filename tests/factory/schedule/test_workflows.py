"""Lints the workflows, and runs their scripts with the values that GitHub would give them."""

import json
import os

import pytest

from opfactory.provision import conda
from support import standins, tools
from support.workflows import REAL, read, step

WORKFLOWS = sorted((tools.REPOSITORY / ".github/workflows").glob("*.yml"))
FORK = "it's $(our) fork, *"


def test_the_workflows_pass_actionlint(job, monkeypatch):
    # With shellcheck on PATH, actionlint checks the scripts too.
    prefix = conda.install(job, "actionlint", ["actionlint", "shellcheck"])
    monkeypatch.setenv("PATH", str(prefix.path / "bin"), prepend=os.pathsep)
    assert len(WORKFLOWS) == 7
    assert tools.run(tools.need("actionlint"), *WORKFLOWS, cwd=tools.REPOSITORY).text == ""
    tools.run("shellcheck", *tools.REPOSITORY.glob(".github/scripts/*"))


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
