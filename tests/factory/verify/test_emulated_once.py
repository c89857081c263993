"""What has to be the same, for a wheel to be spared the checks under qemu."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory import identity
from opfactory.cache import Cache
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.manifest import Op
from opfactory.provision.stack import Stack
from opfactory.verify import OpenWheel, execution

OP = Op("cpu_adam", "cpu_adam_op", "cpu_adam.CPUAdamBuilder", ["cpu"], [], {"base": "op.so"})
PASSED = execution.Outcome(OP.name, OP.builder, "base", "cpu", "passed", "", emulated=True)


@pytest.fixture
def is_emulated(job, tmp_path, monkeypatch):
    job, qemu = replace(job, cache=Cache(tmp_path / "cache")), tmp_path / "qemu"
    monkeypatch.setattr(execution, "find_qemu", lambda arch: str(qemu))

    def verify(library=b"1", op=OP, torch="a", emulator="7", factory="", here="passed", ends=None):
        runs, outcome = [], replace(PASSED, status=ends or "passed")
        monkeypatch.setattr(execution, "_emulate", lambda *given: runs.append(given) or [outcome])
        monkeypatch.setattr(identity, "of_factory", lambda: factory)
        qemu.write_text(emulator)
        target = SimpleNamespace(arch=host_arch())
        manifest = SimpleNamespace(target=target, ops=[op], instruction_sets={})
        wheel = OpenWheel(tmp_path, manifest, {"op.so": b"\x7fELF" + library})
        stack = Stack(tmp_path, tmp_path, tmp_path, {}, None, [], identity=torch)
        native = [replace(PASSED, status=here, emulated=False)]
        assert execution.on_older_cpus(job, wheel, stack, native) == [outcome]
        return bool(runs)

    return verify


def test_the_same_bytes_are_emulated_once_whatever_their_sources(is_emulated):
    assert is_emulated()
    assert not is_emulated()
    assert not is_emulated(op=replace(OP, sources={"op.cpp": "with another comment"}))


@pytest.mark.parametrize(
    "change",
    [
        {"library": b"2"},
        {"op": replace(OP, files={"avx2": "op.so"})},
        {"torch": "b"},
        {"emulator": "8"},
        {"factory": "with a stricter check"},
        {"here": "skipped"},
    ],
    ids=min,
)
def test_any_change_is_emulated_again(is_emulated, change):
    assert is_emulated()
    assert is_emulated(**change)


@pytest.mark.parametrize("case", [{"ends": "failed"}, {"torch": None}], ids=["failed", "own torch"])
def test_neither_a_failure_nor_a_users_stack_is_remembered(is_emulated, case):
    assert is_emulated(**case)
    assert is_emulated(**case)
