"""Two days of `python -m benchmarks replay`, with one op, and a set whose GPU ops are left out."""

import json
from dataclasses import replace

from benchmarks.replay.team import Team
from benchmarks.replay.upstream import Upstream

KNOWN, NEW = "0.20.3", "0.20.4"


def test_a_new_release_reaches_a_users_job_with_no_edit(job, no_qemu, tmp_path):
    # Other tests verify on other torches.
    portable = job.recipes.portable.model_copy(update={"verified_on": []})
    job = replace(job, recipes=replace(job.recipes, portable=portable))
    with Upstream.serve() as upstream:
        keys = {"cuda": "cpu", "ops": "[cpu_adam, inference]"}
        team = Team.start(job, tmp_path, upstream, KNOWN, no_qemu, **keys)
        matrix = (tmp_path / "matrix.yaml").read_text()
        assert team.live_through(KNOWN).trouble == ""
        assert team.live_through(NEW).trouble == ""
        team.quiet_day()
    manifest = team.newest_wheel().manifest
    assert (manifest.revision, list(manifest.releases)) == (2, [KNOWN, NEW])
    locked = json.loads((tmp_path / "matrix.lock").read_text())["releases"]
    assert locked == {"deepspeed": {f">={KNOWN}": [KNOWN, NEW]}}
    assert (tmp_path / "matrix.yaml").read_text() == matrix
