import hashlib
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory import __version__
from opfactory.ds_prebuilt_ops.errors import OpUnavailableError
from opfactory.ds_prebuilt_ops.loading import device_code, gpu, sources
from opfactory.ds_prebuilt_ops.loading.choice import Wheels
from opfactory.ds_prebuilt_ops.loading.installed import InstalledWheel
from opfactory.ds_prebuilt_ops.spec.environment import DeepSpeed, Environment, Torch
from opfactory.ds_prebuilt_ops.spec.fit import differences
from opfactory.project import payload
from opfactory.verify import OpenWheel
from support import standins
from support.standins import PORTABLE_TARGET


def op(name, source="here", gpu_arch=()):
    hashes = {"op.cpp": hashlib.sha256(source.encode()).hexdigest()}
    return replace(standins.op(name, gpu_arch), sources=hashes, absent=[])


def wheels_in(folder, *wheels):
    manifests = (OpenWheel.read(wheel).manifest for wheel in wheels)
    here = Environment("3.11", "linux", "x86_64", "2.28", None, DeepSpeed("0.20.2", folder))
    return Wheels([InstalledWheel(folder, manifest) for manifest in manifests], here)


@pytest.fixture
def served(tmp_path):
    (tmp_path / "op.cpp").write_text("here")
    (tmp_path / "ops/op_builder").mkdir(parents=True)

    def served(exact, portable, exact_by=__version__, portable_by=__version__):
        for one in portable:
            (tmp_path / f"ops/op_builder/{one.name}.py").touch()
        shares = wheels_in(
            tmp_path,
            standins.binary(tmp_path, standins.target(), 1, exact, factory=exact_by),
            standins.binary(tmp_path, PORTABLE_TARGET, 1, portable, factory=portable_by),
        ).shares()
        return [sorted(one.name for one in wheel.manifest.ops) for wheel in shares]

    return served


def test_the_exact_wheel_comes_first_unless_its_sources_are_others(served):
    exact = [op("a"), op("b", "older"), op("c", "older")]
    portable = [op("a"), op("b", "older"), op("b"), op("c", "newer"), op("d")]
    assert served(exact, portable) == [["a"], ["b", "d"]]


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([], [["a", "b"], []]),
        ([(8, 6)], [["a", "b"], []]),
        ([(9, 0)], [["b"], ["a"]]),
        ([(8, 0), (9, 0)], [["b"], ["a"]]),
        ([(7, 0)], [["a", "b"], []]),
    ],
)
def test_a_gpu_that_the_exact_wheel_lacks_gets_the_portable_op(served, monkeypatch, gpus, expected):
    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("some", one) for one in gpus])
    exact = [op("a", gpu_arch=["8.0"]), op("b", gpu_arch=["8.0"])]
    assert served(exact, [op("a", gpu_arch=["8.0", "9.0"])]) == expected


@pytest.mark.parametrize(("capability", "expected"), [((8, 0), [["a"], []]), ((9, 0), [[], ["a"]])])
def test_machine_code_beats_ptx(served, monkeypatch, capability, expected):
    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("some", capability)])
    assert served([op("a", gpu_arch=["8.0+PTX"])], [op("a", gpu_arch=["8.0", "9.0"])]) == expected


def test_a_sound_op_beats_a_faulty_one(served):
    ops = [op("cpu_adam"), op("cpu_lion")]
    assert served(ops, ops, exact_by=None) == [["cpu_lion"], ["cpu_adam"]]
    assert served(ops, ops, exact_by=None, portable_by="0.2.0") == [["cpu_adam", "cpu_lion"], []]


@pytest.mark.parametrize(
    ("exact", "expected"),
    [
        (["pin_memory"], [[], ["async_io", "pin_memory"]]),
        (["gds", "pin_memory"], [["gds", "pin_memory"], []]),
        (["async_io", "pin_memory"], [["async_io", "pin_memory"], []]),
    ],
)
def test_ops_that_call_each_other_come_from_one_wheel(served, exact, expected):
    assert served(list(map(op, exact)), [op("async_io"), op("pin_memory")]) == expected


def test_where_deepspeed_may_compile_gds_it_compiles_pin_memory_too(served, monkeypatch):
    monkeypatch.setenv("DS_PREBUILT_OPS", "fallback")
    assert served([op("a")], [op("async_io"), op("b"), op("pin_memory")]) == [["a"], ["b"]]
    assert served([op("a")], [op("async_io")]) == [["a"], ["async_io"]]


def test_an_op_whose_builder_has_moved_counts_only_under_the_new_name(tmp_path):
    (tmp_path / "ops/op_builder/cpu").mkdir(parents=True)
    (tmp_path / "ops/op_builder/cpu/a.py").touch()
    ops = [replace(op("a"), builder=name) for name in ("a.Builder", "cpu.a.Builder")]
    for cell, expected in ((PORTABLE_TARGET, ops[1:]), (standins.target(), ops)):
        kept = wheels_in(tmp_path, standins.binary(tmp_path, cell, 1, ops)).ops()
        assert [one.builder for one in kept] == [one.builder for one in expected]


def test_a_damaged_library_is_found_before_its_op_is_opened(tmp_path):
    (tmp_path / "code.so").write_text("cut")
    linked = replace(op("a"), libraries=["code.so"])
    manifest = OpenWheel.read(standins.binary(tmp_path, standins.target(), 1, [linked])).manifest
    manifest.hashes["code.so"] = hashlib.sha256(b"whole").hexdigest()
    with pytest.raises(OpUnavailableError, match=r"code\.so is missing, or does not match"):
        InstalledWheel(tmp_path, manifest).open(linked, "baseline")


@pytest.mark.parametrize(
    ("python", "torch", "wrong"),
    [
        ("3.10", "2.1.0a0+32f93b1", []),
        ("3.19", "3.0.0.dev20290101+rocm9.1", []),
        ("3.9", "2.0.1", ["Python", "torch"]),
        ("3.14t", "2.13.0", ["Python"]),
        ("pypy 3.11", "2.13.0", ["Python"]),
    ],
)
def test_what_a_portable_wheel_fits(python, torch, wrong):
    here = Environment(python, "linux", PORTABLE_TARGET.arch, "2.28", Torch(torch, "cpu"), None)
    assert [found.what for found in differences(PORTABLE_TARGET, here)] == wrong


@pytest.mark.parametrize(
    ("cuda", "gpus", "torch_sees_one", "has_gpu_half"),
    [
        ("12.1", [(8, 0)], False, True),
        ("12.1", [], True, True),
        ("12.1", [], False, False),
        ("cpu", [(8, 0)], False, False),
    ],
)
def test_an_old_cpu_optimizer_has_its_cuda_half_just_in_a_gpu_job(
    tmp_path, monkeypatch, cuda, gpus, torch_sees_one, has_gpu_half
):
    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("some", one) for one in gpus])
    monkeypatch.setattr(gpu, "may_be_present", lambda: False)
    torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: torch_sees_one))
    monkeypatch.setitem(sys.modules, "torch", torch)
    versions = [replace(op("a"), cpu_jobs_only=True), op("a", gpu_arch=["8.0"])]
    target = replace(PORTABLE_TARGET, cuda="12.8")
    manifest = OpenWheel.read(standins.binary(tmp_path, target, 1, versions)).manifest
    for ordered in (versions, versions[::-1]):
        chosen = device_code.for_this_node(manifest, ordered, Torch("2.2.2", cuda))
        assert chosen == versions[has_gpu_half]


@pytest.mark.parametrize(
    ("version", "source", "versions_read", "served"),
    [("2", "here", 1, "2"), ("2", "older", 2, "1"), ("3", "here", 2, "2")],
    ids=["as released", "edited", "a later release"],
)
def test_a_job_reads_only_its_releases_ops_unless_it_needs_others(
    tmp_path, monkeypatch, recipes, version, source, versions_read, served
):
    (tmp_path / "ops/op_builder").mkdir(parents=True)
    (tmp_path / "ops/op_builder/a.py").touch()
    (tmp_path / "op.cpp").write_text(source)
    deepspeed = DeepSpeed(version, tmp_path)
    facts = {"source_sha256": "", "builders_fingerprint": deepspeed.builders}
    ops = [replace(op("a", "older"), releases=["1"]), replace(op("a"), releases=["2"])]
    manifest = OpenWheel.read(standins.binary(tmp_path, PORTABLE_TARGET, 1, ops)).manifest
    manifest = replace(manifest, releases={"1": facts, "2": facts})
    files = payload.descriptions(recipes, manifest, {}, set())
    for name, data in (files | {f"{PORTABLE_TARGET.package}/__init__.py": b""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    monkeypatch.syspath_prepend(tmp_path)
    here = Environment("3.11", "linux", PORTABLE_TARGET.arch, "2.28", None, deepspeed)
    wheels = Wheels.for_a_job(here)
    assert len(wheels.fitting[0].manifest.ops) == versions_read
    assert [one.releases for one in wheels.served_ops()] == [[served]]


def test_a_wheel_that_was_built_for_one_python_fits_no_other(tmp_path):
    manifest = OpenWheel.read(standins.binary(tmp_path, PORTABLE_TARGET, 1, [op("a")])).manifest

    def fitting(tag):
        own = replace(manifest, shared=[f"package/backend.{tag}.so"])
        pythons = ("3.10", "3.11", "3.12", "3.14")
        stacks = (Environment(one, "linux", own.target.arch, "2.28", None, None) for one in pythons)
        return [one.python for one in stacks if not sources.wheel_differences(own, one)]

    assert (fitting("cpython-311-x86_64-linux-gnu"), fitting("abi3")) == (
        ["3.11"],
        ["3.12", "3.14"],
    )
