"""All of a GPU node's proof that can be had without a GPU."""

import json
import subprocess

from support import real, tools


def test_each_gpu_check_passes_an_independent_op_and_fails_one_that_is_5_percent_off(trainer):
    found = json.loads(trainer.run(trainer.python, tools.SUPPORT / "reference_checks.py").stdout)
    assert len(found) == 10
    for name, (right, wrong) in found.items():
        assert (name, right) == (name, "passed")
        assert "differ from torch's" in wrong


def test_selftest_ends_with_a_verdict(trainer):
    report = trainer.run("ds-prebuilt-ops", "selftest", "--best-only").stdout
    assert report.endswith("\n\nPassed: 2 checks on this CPU.\n")


def test_the_pack_runs_where_there_is_only_torch_and_says_what_fails(quick, job, tmp_path):
    quick.run("pack", quick.wheel, "--out", tmp_path / "check.pyz")
    assert (tmp_path / "check.pyz").stat().st_size < 60e6
    node = real.Trainer(tmp_path, job)
    before = node.versions()
    result = node.run(node.python, tmp_path / "check.pyz", env={"PATH": ""}, status=1)
    found = json.loads((node.home / "gpu-check.json").read_text())
    assert found["verdict"].startswith("Passed")
    assert found["jobs"]["zero3_offload"]["ok"]
    assert "lacks fused_adam" in found["jobs"]["zero2"]["error"]  # The quick cell has none.
    assert result.stdout.splitlines()[-1].startswith("FAILED.")
    assert node.versions() == before

    refusal = quick.run("record", node.home / "gpu-check.json", status=2)
    assert "nothing ran on a GPU" in refusal.stderr

    (scratch := tmp_path / "scratch").mkdir()
    variables = {"HOME": str(node.home), "TMPDIR": str(scratch)}
    command = [node.python, tmp_path / "check.pyz", "--out", tmp_path / "cut.json"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("zero2:"))
        process.terminate()
    cut = json.loads((tmp_path / "cut.json").read_text())
    assert (cut["verdict"], cut["ok"], cut["unfinished"][-1]) == (found["verdict"], False, "jit")
    assert "unfinished" not in found
    assert not list(scratch.rglob("jobs.py"))
