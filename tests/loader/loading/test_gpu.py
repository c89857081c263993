import sys
from types import SimpleNamespace

import pytest

from opfactory.ds_prebuilt_ops.loading import gpu
from support import tools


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
    ],
)
def test_which_code_runs_on_which_gpu(built, capability, machine_code, runs):
    device = gpu.Gpu("", capability)
    assert (gpu.has_machine_code(built, device), gpu.can_run(built, device)) == (machine_code, runs)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "7.0 9.0"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "7.0 9.0"),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "9.0"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0a"}, "7.0"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ""),
        ({"STANDIN_GPUS": ""}, ""),
    ],
)
def test_nvml_names_every_gpu_that_the_process_might_get(nvml, variables, expected):
    code = "from opfactory.ds_prebuilt_ops.loading import gpu\n"
    code += "print(*(found.arch for found in gpu.candidates()))"
    result = tools.run(sys.executable, "-c", code, env={**nvml("7.0", "9.0"), **variables})
    assert result.stdout.strip() == expected


def test_torch_is_asked_only_once_cuda_is_initialised(monkeypatch):
    cuda = SimpleNamespace(get_device_name=lambda: "torch's", get_device_capability=lambda: (8, 6))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    cuda.is_initialized = lambda: True
    assert gpu.candidates() == [gpu.Gpu("torch's", (8, 6))]
    cuda.is_initialized = lambda: False
    assert "torch's" not in [found.name for found in gpu.candidates()]
