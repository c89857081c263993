"""Each check rejects a real wheel that was broken in its way."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from opfactory import pipeline
from opfactory.cell import host_arch
from opfactory.provision import toolchain
from opfactory.verify import OpenWheel, VerificationError, execution
from support import standins, tools
from support.damage import altered

ADAM = "ds_prebuilt_ops_bin/cpu/{}/cpu_adam_op.so"
BASELINE = ADAM.format("baseline")


@pytest.fixture
def wheel(quick):
    return OpenWheel.read(quick.wheel)


@pytest.fixture
def rejection(wheel, job, tmp_path):
    def verify(*arguments, **options):
        with pytest.raises(VerificationError) as error:
            pipeline.verify_wheel(job, altered(wheel, tmp_path, *arguments, **options))
        return str(error.value)

    return verify


@pytest.fixture
def library(tmp_path):
    def make(source="int f(void) { return 1; }", *flags, name="made.so"):
        return tools.shared_library(tmp_path / name, source, *flags).read_bytes()

    return make


def test_contents(wheel, rejection):
    assert "deepspeed_shm_comm was requested" in rejection(ops=wheel.manifest.ops[:1])
    assert "in the manifest, but not in the wheel" in rejection({BASELINE: None})
    assert "does not match its hash" in rejection({BASELINE: b"\x7fELF"}, rehash=False)
    assert "should be named" in rejection(revision=2)
    assert "licence is missing" in rejection({n: None for n in wheel.files if "/licenses/" in n})


def test_what_a_library_carries(rejection, library, tmp_path):
    tools.run(
        tools.need("cc"), "-shared", "-g", "-xc", "-", "-o", tmp_path / "g.so", input="int i;"
    )
    assert "is not stripped" in rejection({BASELINE: (tmp_path / "g.so").read_bytes()})
    leaking = library('const char *file = "/home/builder/csrc/adam.cpp";')
    assert "holds a build path" in rejection({BASELINE: leaking})
    assert "outside the wheel" in rejection({BASELINE: library("int i;", "-Wl,-rpath,/opt/gcc")})
    assert "is damaged" in rejection({BASELINE: library()[:200]})


def test_what_a_library_needs(rejection, library, tmp_path):
    library(name="libaio.so")
    caller = "int f(void); int g(void) { return f(); }"
    assert "needs libaio.so" in rejection({BASELINE: library(caller, f"-L{tmp_path}", "-laio")})

    (tmp_path / "versions").write_text("GLIBCXX_3.4.30 { global: f; };")
    versioned = ["-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={tmp_path / 'versions'}"]
    library("int f(void) { return 1; }", *versioned, name="new.so")
    too_new = library(caller, tmp_path / "new.so")
    assert "needs GLIBCXX_3.4.30, which is too new" in rejection({BASELINE: too_new})


def test_what_a_wheel_bundles(rejection, library):
    folder = "ds_prebuilt_ops_bin.libs"
    assert "torch supplies it" in rejection({f"{folder}/libc10-0123abcd.so": library()})
    assert "second OpenMP runtime" in rejection({f"{folder}/libgomp-0123abcd.so.1": library()})


def test_ops_that_do_not_load_or_compute(wheel, rejection, library, job, tmp_path):
    headers = toolchain.python_headers(toolchain.python(job, standins.PYTHON))
    library(name="libomp.so")
    faults = {
        "idle": "0",
        "unresolved": "defined_nowhere()",
        "crashing": "abort()",
        "openmp": f'PyRun_SimpleString("import ctypes; ctypes.CDLL(\\"{tmp_path}/libomp.so\\")")',
    }
    source, adam = (tools.SUPPORT / "idle_op.c").read_text(), wheel.manifest.ops[0]
    ops, files = list(wheel.manifest.ops), {}
    for name, fault in faults.items():
        path = f"ds_prebuilt_ops_bin/{name}.so"
        flags = [f"-I{headers}", f"-DENTRY=PyInit_{name}", f"-DON_IMPORT={fault}", "-DNDEBUG"]
        files[path] = library(source, *flags)
        ops.append(replace(adam, module=name, accelerators=[], files={"baseline": path}))
    text = rejection(files, ops=ops)
    assert text.count("\n  - ") == len(faults)
    assert "parameters differ from torch's" in text
    assert "undefined symbol: defined_nowhere" in text
    assert "crashed: Aborted" in text
    assert "second OpenMP runtime" in text


@pytest.mark.skipif(host_arch() != "x86_64", reason="it stages AVX2 code")
def test_code_that_an_older_cpu_cannot_run(wheel, rejection):
    tools.need("qemu-x86_64-static", "qemu-x86_64")
    text = rejection({BASELINE: wheel.files[ADAM.format("avx2")]})
    crash = "crashed: Illegal instruction, in cpu_adam_op.so"
    assert f"cpu_adam (baseline, cpu, under qemu): {crash}" in text


def test_the_same_bytes_are_emulated_once(wheel, job):
    """The build has emulated them. The test above shows that other bytes are emulated again."""
    tools.need(f"qemu-{host_arch()}-static", f"qemu-{host_arch()}")
    steps = []
    verified = pipeline.verify_wheel(replace(job, progress=steps.append), wheel)
    assert steps[-1].startswith("these ops have passed under qemu before")
    assert any("run under emulation" in row.checks for row in verified)


def test_a_check_that_failed_or_is_plain_is_run_again(job):
    def runs(job, status):
        calls, key = [], uuid.uuid4().hex
        result = execution.CheckResult("op", "builder", "baseline", "cpu", status, "", True)
        for _ in range(2):
            assert execution.remembered(job, key, lambda: calls.append(1) or [result], "") == [
                result
            ]
        return len(calls)

    assert [runs(job, "ran"), runs(job, "failed"), runs(replace(job, plain=True), "ran")] == [
        1,
        2,
        2,
    ]


@pytest.mark.slow
@pytest.mark.skipif(host_arch() != "x86_64", reason="only there does torch use MKL")
def test_the_check_under_qemu_is_steady_on_a_busy_machine(trainer):
    """Each check is a new process, whose threads could race for MKL's first choice of code."""
    code = (
        "from ds_prebuilt_ops.checks import runner; from ds_prebuilt_ops.loading import load\n"
        "runs = [runner.run(load.wheels().fitting[0], best_only=True) for _ in range(150)]\n"
        "print(*(row.detail or row.status for run in runs for row in run if row.op == 'cpu_adam'))"
    )
    command = [tools.need("qemu-x86_64-static", "qemu-x86_64"), trainer.python, "-c", code]
    variables = {"QEMU_CPU": "Nehalem", "OMP_WAIT_POLICY": "passive"}
    with ThreadPoolExecutor(4) as pool:
        said = pool.map(lambda _: trainer.run(*command, env=variables).stdout, range(4))
    assert " ".join(said).split() == ["ran"] * 600


def test_the_commands_refuse_a_broken_wheel_whatever_the_record_beside_it(quick, wheel, tmp_path):
    broken = altered(wheel, tmp_path, {BASELINE: None}).path
    shutil.copy(f"{quick.wheel}.json", tmp_path)
    assert "failed verification" in quick.run("verify", broken, status=1).stderr
    quick.run("publish", broken, "--to", tmp_path / "index", status=1)
    assert not list(tmp_path.glob("index/**/*.whl"))
    broken.write_bytes(broken.read_bytes()[:1000])
    assert "cannot read" in quick.run("verify", broken, status=2).stderr
