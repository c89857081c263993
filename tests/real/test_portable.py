"""A portable wheel, beside DeepSpeed's own build."""

import os
import shutil
import zlib
from dataclasses import replace

import pytest

from opfactory.backends import HostBackend
from opfactory.cell import host_arch
from opfactory.provision.environments import CondaSpec
from opfactory.verify import OpenWheel, clean_room
from support import forks, real, tiny, tools
from support.comparison import IN_CI, Comparison, assert_untouched, hashes

OPTIMIZERS = ["CPUAdagradBuilder", "CPUAdamBuilder", "CPULionBuilder", "FusedAdamBuilder"]
BUILDERS = [
    *OPTIMIZERS,
    "ShareMemCommBuilder",
    "PinMemoryBuilder",
    "AsyncIOBuilder",
    "UtilsBuilder",
]
REFLOW = ["ReflowCPUAdamBuilder", "ReflowCPULionBuilder"] if host_arch() == "x86_64" else []
BUILDERS += REFLOW


@pytest.fixture(scope="module")
def built(opfactory, tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    cell = {"deepspeed": IN_CI[0], "python": "any", "torch": "any", "cuda": "cpu"}
    result = real.build(opfactory, folder, **cell)
    result.folder = folder
    return result


@pytest.fixture(scope="module")
def comparison(job, tmp_path_factory):
    return Comparison(job, tmp_path_factory.mktemp("comparison"), *IN_CI)


@pytest.fixture(scope="module")
def python(built, comparison, job, tmp_path_factory):
    return clean_room.make(job, comparison.stack, tmp_path_factory.mktemp("user"), built.wheel.path)


@pytest.fixture(scope="module", params=range(3), ids=["oldest", "newest-python", "newest-torch"])
def elsewhere(request, built, comparison, job, tmp_path_factory):
    """A comparison and its Python. The oldest torch has no table for DLPack."""
    python = (
        CondaSpec(job.recipes.portable.verified_on[request.param]).install(job).python.resolve()
    )
    there = comparison.on(python, tmp_path_factory.mktemp("there"), built.wheel.manifest.target)
    return there, clean_room.make(job, there.stack, there.folder, built.wheel.path)


def test_it_is_verified_on_other_torches_and_needs_none(built):
    assert built.wheel.path.name.startswith("ds_prebuilt_ops_portable-1-cp310-abi3-manylinux_2_28")
    assert "with Python 3.10 and" in built.stderr
    assert "with Python 3.14 and" in built.stderr
    ran = {op for (op, _), checks in built.checks.items() if "loaded" in checks}
    assert ran == {op.name for op in built.wheel.manifest.ops} >= {"async_io", "utils"}
    assert not any(b"libtorch_cpu" in data for data in built.wheel.libraries.values())
    (backstop,) = built.folder.glob("dist/packages/*.tar.gz")  # And so no selector.
    assert backstop.name.endswith(".post0.tar.gz")


@pytest.mark.parametrize(
    "builders",
    [
        ["CPUAdamBuilder", "FusedAdamBuilder", "ShareMemCommBuilder"],
        pytest.param(["CPUAdagradBuilder", "CPULionBuilder", *REFLOW], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_each_op_gives_the_bits_of_the_jit(comparison, python, builders):
    ours, theirs = comparison.bits(python, builders), comparison.of_the_jit(python, builders)
    assert all("/ds_prebuilt_ops_portable/" in row["file"] for row in ours.values())
    assert all("/test-jit/" in row["file"] for row in theirs.values())
    assert hashes(ours) == hashes(theirs)


@pytest.mark.parametrize(
    ("builders", "accelerator"),
    [
        (["CPUAdamBuilder", "FusedAdamBuilder", "ShareMemCommBuilder"], "cpu"),
        pytest.param(["AsyncIOBuilder", "PinMemoryBuilder"], "cpu", marks=pytest.mark.slow),
        pytest.param(["UtilsBuilder"], "cuda", marks=pytest.mark.slow),
    ],
    ids=["arithmetic", "memory", "utils"],
)
def test_odd_arguments_fare_as_with_the_jit(comparison, python, builders, accelerator):
    compare_odd_arguments(comparison, python, builders, accelerator)


@pytest.mark.slow
def test_functions_that_are_bound_as_lambdas_fare_as_with_the_jit(opfactory, job, tmp_path):
    cell = {"deepspeed": "0.20.4", "python": "any", "torch": "any", "cuda": "cpu"}
    wheel = real.build(opfactory, tmp_path, **cell, ops="async_io").wheel
    comparison = Comparison(job, tmp_path, "0.20.4", IN_CI[1])
    python = clean_room.make(job, comparison.stack, tmp_path, wheel.path)
    ends = compare_odd_arguments(comparison, python, ["AsyncIOBuilder"], "cpu")
    assert ends["async_io", "the checksum of a slice"] == f'"{zlib.crc32(bytes(range(3, 200)))}"'


def compare_odd_arguments(comparison, python, builders, accelerator):
    """Where DeepSpeed's own build crashes, any exception will do."""
    options = {"script": "odd_arguments.py", "DS_ACCELERATOR": accelerator}
    ours, theirs = (
        {(op, case): end for op, row in found.items() for case, end in row["cases"].items()}
        for found in (
            comparison.bits(python, builders, **options),
            comparison.of_the_jit(python, builders, **options),
        )
    )
    assert len(set(ours.values())) > 5
    assert [case for case, end in ours.items() if end == "failed"] == []
    assert {c: (ours[c], end) for c, end in theirs.items() if end not in (ours[c], "failed")} == {}
    return ours


@pytest.mark.parametrize("builder", BUILDERS)
def test_no_python_runs_within_an_op_and_signals_change_no_result(comparison, python, builder):
    undisturbed = interrupt(comparison.bits, python, builder, NO_SIGNALS=1)
    assert_untouched(interrupt(comparison.bits, python, builder), undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize("builder", BUILDERS)
def test_under_signals_each_op_gives_the_jits_data(comparison, python, builder):
    theirs = interrupt(comparison.of_the_jit, python, builder, NO_SIGNALS=1)
    assert "/test-jit/" in theirs["file"]
    assert_untouched(interrupt(comparison.bits, python, builder), theirs)


def interrupt(run, python, builder, **variables):
    variables["DS_ACCELERATOR"] = "cuda" if builder == "UtilsBuilder" else "cpu"
    (row,) = run(python, [builder], "interruptions.py", **variables).values()
    return row


def test_kept_tensors_cause_no_deadlock_and_no_leak(python, tmp_path):
    cases = ["threads_follow_torch", "threads_share_a_handle", "workers_drop_the_last_reference"]
    cases += ["the_main_thread_only_waits", "data_is_assigned_meanwhile", "forks_meanwhile"]
    cases += ["a_handler_saves_with_the_same_handle", "the_collector_is_left_alone"]
    under_load(python, tmp_path, *cases, "zenflow", "ends_with_tensors_kept")


def test_a_job_ends_well_while_daemon_threads_call_ops(python, tmp_path):
    for _ in range(3):
        under_load(python, tmp_path, "ends_with_live_threads")


@pytest.mark.slow
def test_no_child_hangs_in_20000_forks_beside_writes(python, tmp_path):
    under_load(python, tmp_path, "forks_by_the_thousand")


def under_load(python, home, *cases):
    tools.run(python, tools.SUPPORT / "under_load.py", *cases, base={"HOME": home})


@pytest.mark.slow
class TestOnOtherTorches:
    def test_bits(self, comparison, python, elsewhere):
        there, other = elsewhere
        builders = [*OPTIMIZERS, "ShareMemCommBuilder"]
        assert hashes(there.bits(other, builders)) == hashes(comparison.bits(python, builders))

    def test_odd_arguments(self, elsewhere):
        builders = ["CPUAdamBuilder", "ShareMemCommBuilder", "AsyncIOBuilder", "PinMemoryBuilder"]
        compare_odd_arguments(*elsewhere, builders, "cpu")

    @pytest.mark.parametrize("builder", BUILDERS)
    def test_signals(self, elsewhere, builder):
        test_under_signals_each_op_gives_the_jits_data(*elsewhere, builder)

    def test_threads(self, elsewhere, tmp_path):
        test_kept_tensors_cause_no_deadlock_and_no_leak(elsewhere[1], tmp_path)
        test_a_job_ends_well_while_daemon_threads_call_ops(elsewhere[1], tmp_path)

    def test_forks(self, elsewhere, tmp_path):
        test_no_child_hangs_in_20000_forks_beside_writes(elsewhere[1], tmp_path)


def test_its_python_file_is_checked_like_its_libraries(built, comparison, job, tmp_path):
    python = clean_room.make(job, comparison.stack, tmp_path, built.wheel.path)
    (path,) = tmp_path.glob("env/lib/*/site-packages/ds_prebuilt_ops_portable/**/*.py")
    path.write_text("")
    code = "from deepspeed.ops.op_builder import CPUAdamBuilder; CPUAdamBuilder().load()"
    for command in (["-m", "ds_prebuilt_ops", "doctor"], ["-c", code]):
        assert path.name in tools.run(python, *command, base={"HOME": tmp_path}, status=1).text


def test_a_fork_gets_each_op_that_it_has_not_changed(comparison, python, tmp_path):
    package = tmp_path / "deepspeed"
    shutil.copytree(comparison.stack.paths[1] / "deepspeed", package)
    info, builder = package / "git_version_info_installed.py", package / "ops/op_builder/cpu"
    info.write_text(info.read_text().replace(IN_CI[0], "0.99.0+ours"))
    with (package / "ops/csrc/includes/cpu_lion.h").open("a") as header:
        header.write("#define CHANGED\n")
    with (builder / "cpu_adagrad.py").open("a") as module:
        module.write("CPUAdagradBuilder.cxx_args = lambda self: ['-ffast-math']\n")
    variables = {"HOME": tmp_path, "PYTHONPATH": tmp_path}
    code = (
        "from deepspeed.ops import op_builder\n"
        f"for name in {OPTIMIZERS}:\n"
        "    try: print(name, getattr(op_builder, name)().load().__file__)\n"
        "    except Exception as error: print(name, repr(error))\n"
    )
    lines = tools.run(python, "-c", code, base=variables).stdout.splitlines()[-4:]
    adagrad, adam, lion, fused = lines
    assert "/ds_prebuilt_ops_portable/" in adam
    assert "/ds_prebuilt_ops_portable/" in fused
    assert "cannot load cpu_adagrad" in adagrad
    assert "-ffast-math" in adagrad
    assert "cpu_lion.h is not the file" in lion
    doctor = tools.run(python, "-m", "ds_prebuilt_ops", "doctor", base=variables, status=1).stdout
    assert "cpu_lion will be refused" in doctor


@pytest.mark.slow
def test_a_builder_counts_by_what_it_asks_for(comparison, python, tmp_path):
    forks.check_builders(python, comparison.stack.paths[1] / "deepspeed", tmp_path)


@pytest.mark.slow
def test_it_is_reproducible(built, job, tmp_path):
    """With no object from the cache."""
    cell = replace(tiny.cell_of(job, built.folder), ops=("pin_memory",))
    plain = replace(job, plain=True)
    wheels = []
    for name, one in {"first": job, "second": plain}.items():
        (tmp_path / name).mkdir()
        wheels.append(OpenWheel.read(real.produce(one, cell, HostBackend(), tmp_path / name)))
    assert wheels[0].libraries == wheels[1].libraries


@pytest.mark.slow
def test_it_serves_a_cuda_torch_beside_an_exact_wheel_for_another(built, quick, job, tmp_path):
    user = real.Trainer(tmp_path, job, "2.14.1", "13.0")
    user.pip("install", "deepspeed==0.20.3").install_as_printed(built)
    user.pip("install", "--no-deps", quick.wheel)
    found = user.load("CPUAdamBuilder", "AsyncIOBuilder", env={"DS_ACCELERATOR": "cuda"})
    assert str(found).count(f"{os.sep}ds_prebuilt_ops_portable{os.sep}") >= 2
    assert (
        "the exact wheel is not used" in user.run("ds-prebuilt-ops", "doctor", status=None).stdout
    )


@pytest.mark.slow
def test_a_frozen_program_takes_a_step_and_compiles_nothing(built, job, tmp_path):
    user = real.Trainer(tmp_path, job).pip("install", f"deepspeed=={IN_CI[0]}", "pyinstaller")
    user.install_as_printed(built)
    (user.home / "step.py").write_text(
        "import json, torch\n"
        "from deepspeed.ops.adam import DeepSpeedCPUAdam\n"
        "weight = torch.nn.Parameter(torch.ones(8))\n"
        "weight.grad = torch.ones(8)\n"
        "adam = DeepSpeedCPUAdam([weight], lr=0.5)\n"
        "adam.step()\n"
        "import ds_prebuilt_ops\n"
        "print(json.dumps({'op': adam.ds_opt_adam.__file__, 'weight': weight[0].item()}))\n"
    )
    user.run("pyinstaller", "step.py")
    shutil.rmtree(user.site)
    run = user.traced(user.home / "dist/step/step", calls="execve")
    assert "/_internal/ds_prebuilt_ops_portable/" in run.result["op"]
    assert run.result["weight"] == pytest.approx(0.5)
    assert run.compilers == set()
