import hashlib
import json

import pytest

from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH
from opfactory.index import open_static
from opfactory.index.record import GpuRun
from opfactory.verify import OpenWheel
from support.standins import op

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def wheel(binary, publish, folder):
    ops = [op("cpu_adam"), op("fused_adam", ["9.0"], accelerators=["cuda"])]
    # Both have one version, so only the hash tells them apart.
    made = [binary("2.13.0", "13.0", ops=ops), binary("2.13.0", "13.0", ops=ops, python="3.9")]
    publish(folder, *made)
    return OpenWheel.read(made[1])


def result(path, wheel, gpu=H100, status="ran", encoding="utf-8", **changes):
    sha256 = hashlib.sha256(wheel.files[MANIFEST_PATH]).hexdigest()
    content = {
        "format": 1,
        "wheel": {"version": str(wheel.manifest.version), "manifest_sha256": sha256},
        "gpu": gpu,
        "results": [{"op": "fused_adam", "device": "gpu", "status": status}],
    }
    path.write_text(json.dumps(content | changes), encoding)
    return path


def test_a_run_is_kept_through_all_later_changes_and_shown(wheel, folder, command, tmp_path):
    index, path = folder.destination, tmp_path / "result.json"
    command("record", result(path, wheel, status="failed"), "--index", index)
    assert "fused_adam FAILED on H100" in (tmp_path / "index/index.html").read_text()
    command("record", result(path, wheel, jobs={"zero2": {"ok": False}}), "--index", index)
    assert "zero2 FAILED on H100" in (tmp_path / "index/index.html").read_text()
    command("record", result(path, wheel, encoding="utf-8-sig"), "--index", index)
    command("record", result(path, wheel, "<A100>"), "--index", index)
    command("yank", wheel.path.name, "--index", index)
    command("yank", wheel.path.name, "--index", index, "--undo")
    command("publish", wheel.path, "--to", index)
    command("reindex", index)

    runs = {name: found.gpu_runs for name, found in open_static(index).records().items()}
    expected = [GpuRun(gpu, ["fused_adam"], []) for gpu in (H100, "<A100>")]
    assert {name: found for name, found in runs.items() if found} == {wheel.path.name: expected}
    page = (tmp_path / "index/index.html").read_text()
    for text in ("run on H100", "run on &lt;A100&gt;", "1 run on a GPU"):
        assert page.count(text) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"status": "loaded"}, "nothing ran on a GPU"),
        ({"unfinished": ["lightning", "jit"]}, "cut off in its step 'lightning'"),
        ({"format": 2}, "not a result of selftest"),
        ({"results": "none"}, "not a result of selftest"),
    ],
)
def test_what_proves_nothing_is_refused(wheel, folder, command, tmp_path, changes, message):
    path = result(tmp_path / "result.json", wheel, **changes)
    assert message in command("record", path, "--index", folder.destination, status=2).stderr


def test_a_result_for_other_bytes_is_refused(wheel, folder, command, tmp_path):
    wheel.files[MANIFEST_PATH] += b" "
    path = result(tmp_path / "result.json", wheel)
    assert "has no wheel" in command("record", path, "--index", folder.destination, status=2).stderr


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("before", "prefix"),
    [
        ("[INFO] Setting ds_accelerator to cuda {auto}\n", ""),
        ("srun: queued\n", " 0: "),
        ("", "0: "),
    ],
)
def test_a_result_is_found_in_a_jobs_log(wheel, folder, command, tmp_path, indent, before, prefix):
    path = result(tmp_path / "result.json", wheel, gpu="H100\x1b[2J", status="failed")
    lines = json.dumps(json.loads(path.read_text()), indent=indent).splitlines()
    path.write_text(before + "".join(f"{prefix}{line}\n" for line in lines) + "done\n")
    assert "on H100\\x1b[2J," in command("record", path, "--index", folder.root).stdout
    shown = command("status", folder.root).stdout
    assert "failed on a GPU: 1" in shown
    assert "fused_adam on H100\\x1b[2J" in shown


def test_two_results_in_one_file_are_not_taken_for_one(wheel, folder, command, tmp_path):
    path = tmp_path / "result.json"
    path.write_text("\n".join(result(path, wheel, status=s).read_text() for s in ("ran", "failed")))
    assert "several results" in command("record", path, "--index", folder.root, status=2).stderr
