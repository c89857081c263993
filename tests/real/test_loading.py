"""The loader inside real DeepSpeed."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH
from support import forks, tools


@contextlib.contextmanager
def manifest_of(trainer):
    """Yield a function that edits the installed manifest for a while."""
    path = trainer.site / MANIFEST_PATH
    original = path.read_text()

    def edit(change):
        manifest = json.loads(original)
        change(manifest)
        path.write_text(json.dumps(manifest))

    try:
        yield edit
    finally:
        path.write_text(original)


def test_the_wheels_ops_are_served_a_missing_one_is_explained_and_others_are_left_alone(trainer):
    found = trainer.load("CPUAdamBuilder", "CPULionBuilder", "Foreign")
    assert found["CPUAdamBuilder"]["compatible"] is True
    assert "/ds_prebuilt_ops_bin/" in found["CPUAdamBuilder"]["load"]
    assert found["CPULionBuilder"]["compatible"] is False
    for text in ("lacks cpu_lion", "opfactory install --ops cpu_lion", "DS_PREBUILT_OPS=fallback"):
        assert text in found["CPULionBuilder"]["load"]
    assert found["Foreign"] == {"compatible": True, "load": "compiled"}


def test_the_best_instruction_set_is_loaded_with_no_lock_and_no_write(trainer):
    code = (
        "import os; from deepspeed.ops.op_builder import CPUAdamBuilder as B\n"
        "os.path.exists('MARK'); op = B().load(); B().is_compatible(); os.path.exists('MARK')\n"
        "import json; print(json.dumps({'file': op.__file__}))"
    )
    run = trainer.traced(trainer.python, "-B", "-c", code)
    during = run.trace.split('"MARK"')[1]
    assert "cpu_adam_op.so" in during
    assert not re.search(r"O_WRONLY|O_RDWR|O_CREAT|flock\(|mkdir|execve", during)
    with open("/proc/cpuinfo") as cpuinfo:
        flags = set(cpuinfo.read().split())
    best = {"avx512vl": "avx512", "avx2": "avx2", "sve": "sve"}
    expected = next((name for flag, name in best.items() if flag in flags), "baseline")
    assert f"/{expected}/" in run.result["file"]


def test_an_optimizer_learns_the_vendor_without_py_cpuinfo_which_stays_stock(trainer):
    code = (
        "import json, os, torch, cpuinfo; from deepspeed.ops.adam import DeepSpeedCPUAdam as A\n"
        "os.path.exists('MARK'); made = A([torch.zeros(1)]); os.path.exists('MARK')\n"
        "print(json.dumps({'vendor': made.cpu_vendor, 'stock': dict(cpuinfo.get_cpu_info()),"
        " 'function': cpuinfo.get_cpu_info.__name__}))"
    )
    run = trainer.traced(trainer.python, "-c", code)
    assert run.result["vendor"] == run.result["stock"].get("vendor_id_raw", "unknown").lower()
    assert run.result["function"] == "get_cpu_info"
    assert ("execve" in run.trace.split('"MARK"')[1]) == (host_arch() != "x86_64")


def test_fallback_warns_once_and_lets_deepspeed_compile(trainer):
    builders = ["CPUAdamBuilder", "CPULionBuilder", "CPULionBuilder"]
    found = trainer.load(*builders, env={"DS_PREBUILT_OPS": "fallback"})
    assert "/ds_prebuilt_ops_bin/" in found["CPUAdamBuilder"]["load"]
    assert found["CPULionBuilder"]["load"] == "compiled"
    assert found["log"].count("DeepSpeed will compile cpu_lion") == 1


@pytest.mark.parametrize(
    ("mode", "expected"), [("off", "compiled"), ("yes", "one of: strict, fallback, off")]
)
def test_other_modes(trainer, mode, expected):
    found = trainer.load("CPUAdamBuilder", env={"DS_PREBUILT_OPS": mode})
    assert expected in found["CPUAdamBuilder"]["load"]


def test_after_a_change_of_stack_the_import_works_and_no_file_is_opened(trainer):
    with manifest_of(trainer) as edit:
        edit(lambda manifest: manifest["cell"].update(torch="2.12.0", deepspeed="0.20.2"))
        found = trainer.load("CPUAdamBuilder")
    for text in ("torch is 2.13.0 here", "DeepSpeed is 0.20.3 here", "ds-prebuilt-ops install"):
        assert text in found["CPUAdamBuilder"]["load"]
    assert found["opened"] is False


def test_an_op_with_no_code_for_the_gpu_is_refused(trainer, nvml):
    def claim_device_code(manifest):
        for op in manifest["ops"]:
            op["gpu_arch"] = ["8.0"] if op["name"] == "cpu_adam" else ["8.0+PTX"]

    with manifest_of(trainer) as edit:
        edit(claim_device_code)
        variables = {**nvml("9.0"), "DS_ACCELERATOR": "cpu"}
        found = trainer.load("CPUAdamBuilder", "ShareMemCommBuilder", env=variables)
    assert "neither machine code nor PTX" in found["CPUAdamBuilder"]["load"]
    assert "opfactory install --gpu-arch 9.0" in found["CPUAdamBuilder"]["load"]
    assert "/ds_prebuilt_ops_bin/" in found["ShareMemCommBuilder"]["load"]


@contextlib.contextmanager
def changed(path, change):
    original = path.read_bytes()
    path.write_bytes(change(original))
    try:
        yield path
    finally:
        path.write_bytes(original)


def test_only_the_op_whose_source_was_edited_is_refused(trainer):
    header = trainer.site / "deepspeed/ops/csrc/includes/cpu_adam.h"
    with changed(header, lambda text: text.replace(b"-1 * ", b"+1 * ")):
        found = trainer.load("CPUAdamBuilder", "ShareMemCommBuilder")
        report = trainer.run("ds-prebuilt-ops", "doctor", status=1).stdout
    for text in (str(header), "opfactory install"):
        assert text in found["CPUAdamBuilder"]["load"]
        assert text in report
    assert "/ds_prebuilt_ops_bin/" in found["ShareMemCommBuilder"]["load"]


@pytest.mark.parametrize("is_older", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_builder_counts_by_what_it_asks_for(trainer, tmp_path, is_older):
    """An older wheel does not record that, so its refusal cannot name the word."""
    edits = {"other flags or files": forks.EDITS["-ljemalloc"]} if is_older else forks.EDITS
    with manifest_of(trainer) as edit:
        if is_older:
            edit(lambda manifest: [op.pop("arguments") for op in manifest["ops"]])
        forks.check_builders(trainer.python, trainer.site / "deepspeed", tmp_path, edits)


def test_a_no_to_is_compatible_is_explained_once(trainer):
    code = (
        "from deepspeed.ops.op_builder import AsyncIOBuilder as B\n"
        "assert not B().is_compatible() and not B().is_compatible()"
    )
    said = trainer.code(code).stderr
    assert said.count("DeepSpeed is told that async_io is not available") == 1
    assert "opfactory install --ops async_io" in said


def test_a_job_names_a_faulty_wheel_once(trainer):
    with manifest_of(trainer) as edit:
        edit(lambda manifest: manifest["inputs"].pop("factory"))
        found = trainer.load("CPUAdamBuilder", "CPUAdamBuilder")
    assert "/ds_prebuilt_ops_bin/" in found["CPUAdamBuilder"]["load"]
    assert found["log"].count("known to be faulty") == 1


@pytest.mark.parametrize("is_older", [False, True])
def test_an_added_header_that_hides_another_is_refused_too(trainer, is_older):
    csrc = trainer.site / "deepspeed/ops/csrc"
    with manifest_of(trainer) as edit, contextlib.ExitStack() as undo:
        if is_older:
            edit(lambda manifest: [op.pop("absent") for op in manifest["ops"]])
        for name in ("adam/cpu_adam.h", "cpu/comm/unrelated.h"):
            (csrc / name).write_bytes((csrc / "includes/cpu_adam.h").read_bytes())
            undo.callback((csrc / name).unlink)
        found = trainer.load("CPUAdamBuilder", "ShareMemCommBuilder")
        report = trainer.run("ds-prebuilt-ops", "doctor", status=1).stdout
    assert str(csrc / "adam/cpu_adam.h") in found["CPUAdamBuilder"]["load"]
    assert str(csrc / "adam/cpu_adam.h") in report
    assert "/ds_prebuilt_ops_bin/" in found["ShareMemCommBuilder"]["load"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:5000], lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:]],
    ids=["cut", "flipped"],
)
def test_a_damaged_op_is_never_opened(trainer, damage):
    with contextlib.ExitStack() as undo:
        for path in trainer.site.glob("ds_prebuilt_ops_bin/*/*/cpu_adam_op.so"):
            undo.enter_context(changed(path, damage))
        found = trainer.load("CPUAdamBuilder")
    assert "does not match its hash" in found["CPUAdamBuilder"]["load"]
    assert found["opened"] is False


def test_racing_threads_share_one_load_and_fork_still_works(trainer):
    assert trainer.run(trainer.python, tools.SUPPORT / "race.py").stdout.endswith("0 broken\n")


def test_an_op_imports_by_its_absolute_name_and_the_exit_is_silent(trainer):
    code = (
        "import importlib, torch; from deepspeed.ops import adam, op_builder as b\n"
        "made = adam.DeepSpeedCPUAdam([torch.zeros(1)]); torch.keep = made\n"
        "for builder in (b.CPUAdamBuilder(), b.ShareMemCommBuilder()):\n"
        "    imported = importlib.import_module(builder.absolute_name())\n"
        "    assert imported.__file__ == builder.load().__file__"
    )
    assert "Exception ignored" not in trainer.code(code).stderr


def test_importing_the_loader_attaches_it_even_after_deepspeed(trainer):
    code = (
        "import deepspeed, torch, ds_prebuilt_ops\n"
        "print(deepspeed.ops.adam.DeepSpeedCPUAdam([torch.zeros(1)]).ds_opt_adam.__file__)"
    )
    with changed(trainer.site / "ds_prebuilt_ops.pth", lambda line: b""):
        run = trainer.traced(trainer.python, "-c", code)
    assert "/ds_prebuilt_ops_bin/" in run.log
    assert run.compilers == set()


def test_where_one_node_lacks_a_compiler_all_run_muon_eagerly_and_stay_equal(trainer, tmp_path):
    def node(rank, variables):
        command = [trainer.python, tools.SUPPORT / "muon_replicas.py", tmp_path / "store"]
        return trainer.run(*command, env={"RANK": rank, **variables}, timeout=600)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(node, (0, 1), ({}, {"CXX": "no-such-compiler"}))
    assert "another rank cannot compile them" in first.stderr
    assert first.stdout.partition("weights ")[2] == second.stdout.partition("weights ")[2] != ""
