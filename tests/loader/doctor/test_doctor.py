import json

import pytest

from opfactory.ds_prebuilt_ops.doctor.config import Config, needed_ops
from support import standins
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
    assert "reflow_cpu_adam needs future" in report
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
        ("10.0", ["only PTX, which the driver compiles from fused_adam -> add 10.0 to `gpu_arch`"]),
        ("12.0", ["only PTX, which the driver compiles from fused_adam", "compiles from torch"]),
        ("7.0", ["no code from fused_adam", "no code from torch -> install a torch built for 7.0"]),
    ],
)
def test_a_gpu_without_machine_code(environment, nvml, capability, expected):
    for problem, text in zip(problems(environment, env=nvml(capability)), expected, strict=True):
        assert text in problem


def test_a_lock_matters_only_where_something_would_compile(environment, tmp_path):
    for name in ("cpu_adam", "quantizer"):
        lock = tmp_path / "home/.cache/torch_extensions/py311_cu130" / name / "lock"
        lock.parent.mkdir(parents=True)
        lock.touch()
    assert problems(environment) == []
    (problem,) = problems(environment, env={"DS_PREBUILT_OPS": "fallback"})
    assert problem.endswith(f"rm {lock}")
    assert (
        "compiles cpu_adam, quantizer" in problems(environment, env={"DS_PREBUILT_OPS": "off"})[1]
    )


def test_triton_is_mentioned_when_it_is_installed(environment, tmp_path):
    assert "Triton" not in environment.cli("doctor").stdout
    environment.put(
        standins.package(tmp_path, "triton", "3", {"triton/__init__.py": standins.IMPORT_TRAP})
    )
    assert "Triton kernels still compile" in environment.cli("doctor").stdout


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
    assert "add fused_lion to `ops`" in problems(environment, "--config", config)[0]
    config.write_text("{")
    assert "Cannot read" in environment.cli("doctor", "--config", config, status=2).stderr


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ""),
        (OFFLOAD, "cpu_adam"),
        ({"optimizer": {"type": "Adam"}}, "fused_adam"),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": True}}, **OFFLOAD}, ""),
        ({"optimizer": {"type": "SGD"}, "zero_optimization": True}, ""),
        ({"optimizer": {"type": "Adagrad"}, **OFFLOAD}, "cpu_adagrad"),
        (
            {
                "zero_optimization": {**OFFLOAD["zero_optimization"], "reflow": {}},
                "optimizer": {"type": "Lion"},
            },
            "reflow_cpu_lion",
        ),
        (
            {"zero_optimization": {"offload_optimizer": {"device": "nvme"}}},
            "cpu_adam async_io pin_memory",
        ),
        (
            {"zero_optimization": {"offload_param": {"device": "nvme"}}, "aio": {"use_gds": True}},
            "gds pin_memory",
        ),
        (
            {
                "zero_optimization": {"zero_quantized_weights": True},
                "compile": {"deepcompile": True},
            },
            "quantizer dc",
        ),
        ({"checkpoint": {"writer": {}}}, "async_io utils pin_memory"),
    ],
)
def test_which_ops_a_config_needs(config, expected):
    assert list(needed_ops(Config(config), "0.20.3")) == expected.split()
