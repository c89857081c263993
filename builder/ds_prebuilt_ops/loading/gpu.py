"""Which GPUs a process would use, and whether device code runs on them. Never initialises CUDA."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from ..spec.names import numbers


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    uuid: str = ""

    @property
    def arch(self) -> str:
        return "{}.{}".format(*self.capability)

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.arch})"


def has_machine_code(gpu_arch: Iterable[str], gpu: Gpu) -> bool:
    """Machine code runs on later GPUs of its major version; ``9.0a`` only on 9.0."""
    return any(_reaches(arch, gpu) and numbers(arch)[0] == gpu.capability[0] for arch in gpu_arch)


def can_run(gpu_arch: list[str], gpu: Gpu) -> bool:
    """Whether there is machine code for the GPU, or PTX that the driver can compile for it."""
    ptx = (arch for arch in gpu_arch if arch.endswith("+PTX"))
    return has_machine_code(gpu_arch, gpu) or any(_reaches(arch, gpu) for arch in ptx)


def _reaches(arch: str, gpu: Gpu) -> bool:
    return numbers(arch) == gpu.capability if "a" in arch else numbers(arch) <= gpu.capability


def candidates() -> list[Gpu]:
    """Return the GPUs of which this process will use one, or none when that cannot be told."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        try:
            return [Gpu(torch.cuda.get_device_name(), torch.cuda.get_device_capability())]
        except RuntimeError:  # A forked child cannot use its parent's context.
            return []
    return _visible(_ask_nvml())


def may_be_present() -> bool:
    """Whether a driver's device files are here and not hidden, which needs no NVML to tell."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
    return not hidden and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return gpus
    names = [name.strip() for name in setting.split(",") if name.strip()]
    if not names or names[0].startswith("-"):
        return []
    if all(name.startswith("GPU-") for name in names):
        return [gpu for gpu in gpus if gpu.uuid.startswith(tuple(names))]
    # NVML counts in bus order. CUDA does only when told to, so otherwise any GPU may be meant.
    if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" and all(map(str.isdigit, names)):
        return [gpu for index, gpu in enumerate(gpus) if str(index) in names]
    return gpus


def _ask_nvml() -> list[Gpu]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return []
        try:
            return _list_devices(nvml)
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return []


def _list_devices(nvml: ctypes.CDLL) -> list[Gpu]:
    count = ctypes.c_uint()
    if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return []
    gpus = []
    for index in range(count.value):
        device, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        if (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
            or nvml.nvmlDeviceGetCudaComputeCapability(
                device, ctypes.byref(major), ctypes.byref(minor)
            )
            or nvml.nvmlDeviceGetName(device, name, len(name))
            or nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
        ):
            return []
        gpus.append(Gpu(name.value.decode(), (major.value, minor.value), uuid.value.decode()))
    return gpus
