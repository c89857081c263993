import hashlib
import json
import zipfile
from dataclasses import replace

import hjson
import pytest

from opfactory.ds_prebuilt_ops.spec.manifest import Manifest, TritonHelper
from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH
from support import standins, tools
from support.standins import op, target

OPS = [
    op("cpu_adam", sets=("baseline", "future")),
    op("reflow_cpu_adam", sets=("future",)),
    op("fused_adam", ["8.0", "9.0+PTX"], accelerators=["cuda"]),
]
OFFLOAD = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}


@pytest.fixture
def environment(make_environment, tmp_path, cpu_probe):
    return (
        make_environment()
        .put_loader()
        .link(hjson)
        .put(
            standins.torch(
                tmp_path, "2.13.0", "13.0", gpu_code=b"sm_75 sm_80 sm_90 sm_100 compute_100"
            ),
            standins.deepspeed(tmp_path, "0.20.2"),
            standins.binary(tmp_path, target(cuda="13.0"), ops=OPS, probe=cpu_probe),
        )
    )


def problems(environment, *flags, **options):
    result = environment.cli("doctor", "--json", *flags, status=None, **options)
    report = json.loads(result.stdout)
    found = [
        f"{row['text']} -> {row['fix']}" for row in report["findings"] if row["level"] == "problem"
    ]
    assert (result.returncode, report["ok"]) == (bool(found), not found)
    return found


def test_a_healthy_environment_fits_on_one_screen(environment, nvml):
    report = environment.cli("doctor", env=nvml("8.6")).stdout
    assert len(report.splitlines()) <= 24
    assert "baseline: cpu_adam" in report
    assert "reflow_cpu_adam needs a CPU with future" in " ".join(report.split())
    assert "8.6) has machine code: the ops and torch" in report


def test_a_changed_torch(environment, tmp_path):
    environment.put(standins.torch(tmp_path, "2.14.0", "13.0"))
    assert problems(environment) == [
        "torch is 2.14.0 here, but 2.13.0 in the wheel -> ds-prebuilt-ops install"
    ]


def test_a_damaged_file_is_found_and_install_mends_it(environment, tmp_path):
    (environment.site / OPS[0].files["baseline"]).write_text("bit rot")
    (problem,) = problems(environment)
    assert "damaged or missing: ds_prebuilt_ops_bin/baseline/cpu_adam.so" in problem
    for expected in ("Installed", "Already installed"):
        assert environment.cli("install", env={"PIP_FIND_LINKS": tmp_path}).stdout.startswith(
            expected
        )
    assert problems(environment) == []


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ("10.0", ["compiles from fused_adam -> Run: opfactory install --gpu-arch 10.0"]),
        ("12.0", ["only PTX, which the driver compiles from fused_adam", "compiles from torch"]),
        (
            "7.0",
            ["neither machine code nor PTX", "no code from torch -> install a torch built for 7.0"],
        ),
    ],
)
def test_a_gpu_without_machine_code(environment, nvml, capability, expected):
    for problem, text in zip(problems(environment, env=nvml(capability)), expected, strict=True):
        assert text in problem


def amend(environment, **changes):
    path = environment.site / MANIFEST_PATH
    path.write_text(replace(Manifest.loads(path.read_bytes()), **changes).dumps())


def add_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_lock_matters_only_where_something_would_wait_for_it(environment, tmp_path):
    cache = tmp_path / "home/.cache/torch_extensions"
    own = cache / f"py{standins.PYTHON.replace('.', '')}_cu130"
    add_file(environment.site / "deepspeed/ops/op_builder/q.py", 'NAME = "quantizer"')
    for folder in (cache / "py38_cu117/other", own / "cpu_adam", own / "quantizer"):
        lock = add_file(folder / "lock")
    assert problems(environment) == []
    (problem,) = problems(environment, env={"DS_PREBUILT_OPS": "fallback"})
    assert problem.endswith(f"rm {lock}")
    stock = problems(environment, env={"DS_PREBUILT_OPS": "off"})
    assert "compiles cpu_adam, quantizer" in stock[1]

    add_file(tmp_path / "named/not_deepspeeds/lock")
    named = {"TORCH_EXTENSIONS_DIR": tmp_path / "named"}
    assert "compiles not_deepspeeds" in problems(environment, env=named)[0]
    add_file(environment.site / "torch/utils/cpp_extension.py", "with FileLock(path):")
    assert problems(environment, env=named) == []


def test_triton_is_a_problem_only_where_the_job_needs_a_compiler_that_is_missing(
    environment, tmp_path
):
    assert "Triton" not in environment.cli("doctor").stdout
    add_file(environment.site / "triton/__init__.py", "raise SystemExit")
    source = add_file(environment.site / "triton/backends/nvidia/driver.c", "// a helper")
    settings = '{"expert_parallel": {"enabled": true}}'
    config, bare = ["--config", add_file(tmp_path / "ds.json", settings)], {"PATH": tmp_path}
    assert problems(environment, env=bare) == []
    assert "lacks a C compiler" in problems(environment, *config, env=bare)[0]
    assert problems(environment, *config, env={"CC": tools.need("true"), **headers(tmp_path)}) == []
    add_file(environment.site / "torch/_native/ops/bmm/triton_impl.py")
    assert "torch's own Triton ops will fail" in problems(environment, env=bare)[0]

    amend(
        environment, triton=TritonHelper("3", hashlib.sha256(source.read_bytes()).hexdigest(), "x")
    )
    assert problems(environment, *config, env=bare) == []
    add_file(source.with_suffix(".py"), "def make_launcher(): ...")
    assert "a C launcher for each kernel" in problems(environment, *config, env=bare)[0]


def headers(folder):
    return {"CPATH": add_file(folder / "include/Python.h").parent}


def test_a_third_partys_ops_for_another_torch(environment):
    record = (
        "version='0.20.2+cu121torch2.5'\ninstalled_ops={'cpu_adam': True, 'fused_lamb': %s}\n"
        "torch_info={'version': '2.5', 'cuda_version': '12.1', 'nccl_version': '2.21'}\n"
    )
    path = add_file(environment.site / "deepspeed/git_version_info_installed.py", record % False)
    assert "the prebuilt ones take their place" in " ".join(
        environment.cli("doctor").stdout.split()
    )
    path.write_text(record % True)
    (problem,) = problems(environment)
    assert "for torch 2.5 with CUDA 12.1" in problem
    assert "will fail: fused_lamb" in problem


@pytest.mark.parametrize(("used", "status"), [(0, 0), (64, 1)])
def test_the_shared_memory_of_a_default_container(environment, used, status):
    amend(environment, ops=[op("deepspeed_shm_comm")])
    script = (
        "mount -t tmpfs -o size=64m none /dev/shm && "
        f'head -c {used}M /dev/zero > /dev/shm/deepspeed_allreduce_buffer_0_x && exec "$@"'
    )
    private = [tools.need("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    doctor = [environment.python, "-m", "ds_prebuilt_ops", "doctor"]
    report = environment.run(*private, *doctor, env={"DS_ACCELERATOR": "cpu"}, status=status).stdout
    assert f"/dev/shm has {64 - used} MiB free" in report
    assert "rm /dev/shm/deepspeed_allreduce_buffer_0_*" in report


def test_changed_op_sources_under_the_releases_version(environment):
    kernel = environment.site / "deepspeed/ops/csrc/adam.cpp"
    kernel.write_text("// changed")
    assert "op sources" in problems(environment)[0]  # Such a wheel has one hash for all its ops.

    own = {"ops/csrc/adam.cpp": hashlib.sha256(standins.KERNEL).hexdigest()}
    amend(environment, ops=[replace(OPS[0], sources=own)])
    expected = f"cpu_adam will be refused: {kernel} is new or changed -> opfactory install"
    assert problems(environment) == [expected]
    kernel.write_bytes(standins.KERNEL)
    add_file(kernel.with_name("lamb.cu"), "// another op's")
    assert problems(environment) == []


def test_changed_builders_that_cannot_be_asked_get_no_all_clear(environment):
    amend(environment, builders_fingerprint="0")
    assert "DeepSpeed does not import here" in environment.cli("doctor", status=1).stderr


def test_with_only_a_faulty_wheel_it_fails(environment):
    amend(environment, inputs={})
    (problem,) = problems(environment)
    assert "known to be faulty" in problem
    assert "cpu_adam, fused_adam -> ds-prebuilt-ops install" in problem


def test_an_op_that_fallback_leaves_to_deepspeed_is_named(environment, tmp_path, cpu_probe):
    ops = [op("async_io"), op("pin_memory")]
    environment.put(standins.binary(tmp_path, standins.PORTABLE_TARGET, ops=ops, probe=cpu_probe))
    settings = '{"zero_optimization": {"offload_param": {"device": "nvme"}}}'
    config = ["--config", add_file(tmp_path / "ds.json", settings)]
    assert problems(environment, *config) == []
    fallback = {"DS_PREBUILT_OPS": "fallback"}
    report = " ".join(environment.cli("doctor", env=fallback).stdout.split())
    assert "async_io, pin_memory will be compiled by DeepSpeed" in report
    found = problems(environment, *config, env=fallback)
    assert ["have to come from one build" in problem for problem in found] == [True, True]


def test_a_loader_whose_hook_does_not_run(environment):
    (environment.site / "ds_prebuilt_ops.pth").unlink()
    assert "start-up hook did not run" in problems(environment)[0]


def test_a_configs_ops_are_checked_against_the_wheel(environment, tmp_path):
    config = tmp_path / "ds_config.json"
    config.write_text(json.dumps({"optimizer": {"type": "AdamW"}, **OFFLOAD}))
    assert (
        "needs cpu_adam, for optimizer.type AdamW with offload: prebuilt"
        in environment.cli("doctor", "--config", config).stdout
    )
    config.write_text(json.dumps({"optimizer": {"type": "Lion"}}))
    assert "install --ops fused_lion" in problems(environment, "--config", config)[0]
    config.write_text("{")
    assert "Cannot read" in environment.cli("doctor", "--config", config, status=2).stderr


@pytest.mark.parametrize("place", ["PYTHONPATH", "home"])
def test_a_torch_that_hides_the_environments_own_is_named(environment, tmp_path, place):
    """As in an image, whose packages are the system's and come after the user's."""
    python = environment.site.parent.name
    folder = tmp_path / f"home/.local/lib/{python}/site-packages"
    with zipfile.ZipFile(standins.torch(tmp_path, "2.12.0", "13.0")) as wheel:
        wheel.extractall(folder)
    variables = {"PYTHONPATH": folder}
    if place == "home":
        variables = {"PYTHONPATH": tmp_path / "first"}
        (tmp_path / "first").mkdir()
        code = f"import sys\nif not sys.flags.no_user_site: sys.path.insert(0, '{folder}')"
        (tmp_path / "first/sitecustomize.py").write_text(code)
    (problem,) = problems(environment, env=variables)
    assert f"this torch is from {folder}, and hides" in problem
    fix = problem.partition(" -> ")[2]
    environment.run("sh", "-c", f"{fix} && python -m ds_prebuilt_ops doctor", env=variables)


def test_an_op_that_is_only_for_cuda_is_not_prescribed_for_the_cpu(environment, tmp_path):
    (tmp_path / "ds.json").write_text('{"hybrid_engine": {"enabled": true}}')
    (problem,) = problems(
        environment, "--config", tmp_path / "ds.json", env={"DS_ACCELERATOR": "cpu"}
    )
    assert "only for CUDA -> take hybrid_engine.enabled out of the config" in problem


def test_with_no_index_set_the_fix_needs_none(environment, tmp_path):
    environment.put(standins.torch(tmp_path, "2.12.0", "13.0"))
    assert problems(environment)[0].endswith("-> ds-prebuilt-ops install")
    assert problems(environment, env={"PIP_INDEX_URL": ""})[0].endswith("-> opfactory install")
