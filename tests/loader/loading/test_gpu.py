import os
import sys
from types import SimpleNamespace

import pytest

from opfactory.ds_prebuilt_ops.errors import OpUnavailableError
from opfactory.ds_prebuilt_ops.loading import device_code, gpu
from support import standins, tools


@pytest.mark.parametrize(
    ("built", "capability", "machine_code", "runs"),
    [
        (["8.0"], (8, 9), True, True),
        (["8.6"], (8, 0), False, False),
        (["8.0"], (9, 0), False, False),
        (["8.0+PTX"], (12, 0), False, True),
        (["9.0+PTX"], (8, 9), False, False),
        (["9.0a"], (9, 0), True, True),
        (["10.0a+PTX"], (10, 3), False, False),
        (["10.0"], (10, 3), True, True),
        (["10.0"], (10, 1), False, False),
        (["10.1"], (10, 3), False, False),
        (["10.1"], (11, 0), True, True),
        (["8.6"], (8, 7), False, False),
        (["8.6+PTX"], (8, 7), False, True),
        (["8.7"], (8, 9), False, False),
    ],
)
def test_which_code_runs_on_which_gpu(built, capability, machine_code, runs):
    device = gpu.Gpu("", capability)
    assert (gpu.has_machine_code(built, device), gpu.can_run(built, device)) == (machine_code, runs)


@pytest.mark.parametrize(
    ("driver", "machine_code", "ptx"),
    [("11.8", False, False), ("12.4", True, False), ("12.8", True, True), ("", True, True)],
)
def test_the_driver_counts_too(driver, machine_code, ptx):
    device = gpu.Gpu("", (9, 0), driver=driver)
    assert gpu.can_run(["9.0"], device, "12.8") == machine_code
    assert gpu.can_run(["8.0+PTX"], device, "12.8") == ptx


def test_a_jetson_runs_discrete_code_from_cuda_13_2_on():
    orin = gpu.Gpu("", (8, 7))
    assert [gpu.can_run(["8.0"], orin, cuda) for cuda in ("13.0", "13.2")] == [False, True]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "7.0 9.0"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0a"}, "7.0"),
        ({"STANDIN_GPUS": ""}, ""),
        ({"STANDIN_GPUS": "0.4 9.0"}, "9.0"),  # NVML_ERROR_NO_PERMISSION
        ({"STANDIN_GPUS": "0.999 9.0"}, ""),  # NVML_ERROR_UNKNOWN
    ],
)
def test_nvml_names_every_gpu_that_the_process_might_get(nvml, variables, expected):
    code = "from opfactory.ds_prebuilt_ops.loading import gpu\n"
    code += "print(*(found.arch for found in gpu.candidates()))"
    result = tools.run(sys.executable, "-c", code, env={**nvml("7.0", "9.0"), **variables})
    assert result.stdout.strip() == expected


NO_GPU = [
    "",
    " ",
    "-1",
    "NoDevFiles",
    "none",
    "void",
    "all",
    "cuda:0",
    '"0"',
    ",0",
    "none,0",
    "0,0",
]
NO_SUCH_GPU = ["2", "2,0", "GPU-f", "GPU-f,GPU-a1", "GPU-a"]


@pytest.mark.parametrize(
    ("setting", "in_bus_order", "in_any_order"),
    [
        *((setting, "", "") for setting in NO_GPU + NO_SUCH_GPU),
        *((setting, "b", "ab") for setting in ("1", "01", " 1 ", "1,", "1,-1,0", "1,2,0", "1 0")),
        ("1, 0", "ab", "ab"),
        ("GPU-a2", "b", "b"),
        ("GPU-a2,GPU-f,GPU-a1", "b", "b"),
        ("MIG-c3", "ab", "ab"),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(
    monkeypatch, setting, in_bus_order, in_any_order
):
    gpus = [gpu.Gpu("a", (7, 0), "GPU-a1"), gpu.Gpu("b", (9, 0), "GPU-a2")]
    monkeypatch.setattr(gpu, "_ask_nvml", lambda: gpus)
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/dev/nvidiactl")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    for order, expected in (("PCI_BUS_ID", in_bus_order), ("FASTEST_FIRST", in_any_order)):
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
        assert "".join(found.name for found in gpu.candidates()) == expected
        assert gpu.may_be_present() == bool(expected)


@pytest.mark.parametrize("setting", [None, *NO_GPU, *NO_SUCH_GPU])
def test_without_nvml_a_device_file_counts_unless_no_gpu_can_be_meant(monkeypatch, setting):
    monkeypatch.setattr(gpu, "_ask_nvml", list)
    if setting is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/dev/nvidiactl")
    assert gpu.may_be_present() == (setting not in NO_GPU)
    monkeypatch.setattr(os.path, "exists", lambda path: False)
    assert not gpu.may_be_present()


def test_torch_is_asked_only_once_cuda_is_initialised(monkeypatch):
    cuda = SimpleNamespace(get_device_name=lambda: "torch's", get_device_capability=lambda: (8, 6))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    cuda.is_initialized = lambda: True
    assert gpu.candidates() == [gpu.Gpu("torch's", (8, 6))]
    cuda.is_initialized = lambda: False
    assert "torch's" not in [found.name for found in gpu.candidates()]


@pytest.mark.parametrize(
    ("present", "taken"),
    [
        ([], "8.0"),
        ([(7, 0)], "7.0"),
        ([(7, 5)], "7.5"),
        ([(7, 0), (7, 5)], "7.0"),
        ([(9, 0)], "8.0"),
    ],
)
def test_of_the_builds_for_each_generation_the_newest_that_runs_is_taken(
    monkeypatch, present, taken
):
    builds = [standins.op("evoformer_attn", arch) for arch in (["7.0"], ["8.0", "9.0"], ["7.5"])]
    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("GPU", one) for one in present])
    manifest = SimpleNamespace(target=standins.target(cuda="12.4"))
    assert device_code.for_this_node(manifest, builds, None).gpu_arch[0] == taken
    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("A", (7, 0)), gpu.Gpu("B", (9, 0))])
    with pytest.raises(OpUnavailableError, match="CUDA_VISIBLE_DEVICES"):
        device_code.for_this_node(manifest, builds, None)
