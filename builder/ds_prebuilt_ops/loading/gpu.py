"""Which GPUs a process would use, and whether device code runs on them. Never initialises CUDA."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..spec.names import numbers

_THOR = {(10, 1), (11, 0)}
"""One GPU, which CUDA 13 renumbered."""
_INTEGRATED = {(5, 3), (6, 2), (7, 2), (8, 7), *_THOR}
"""Jetson's GPUs, which share no machine code with the others."""
_NVML_NO_PERMISSION = 4


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    uuid: str = ""
    driver: str = ""
    """The newest CUDA that its driver is for, if that is known."""

    @property
    def arch(self) -> str:
        return "{}.{}".format(*self.capability)

    def has_driver_for(self, cuda: str) -> bool:
        """Machine code runs on any driver for its major version of CUDA."""
        return not self.driver or numbers(self.driver)[:1] >= numbers(cuda)[:1]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.arch})"


def has_machine_code(gpu_arch: Iterable[str], gpu: Gpu, cuda: str = "") -> bool:
    """Whether any of this code runs as it is. ``cuda`` is the version that compiled it."""
    return any(_runs(arch, gpu.capability, cuda) for arch in gpu_arch)


def has_ptx(gpu_arch: Iterable[str], gpu: Gpu) -> bool:
    return any(_reaches(arch, gpu.capability) for arch in gpu_arch if arch.endswith("+PTX"))


def can_run(gpu_arch: list[str], gpu: Gpu, cuda: str = "") -> bool:
    """Whether there is machine code for the GPU, or PTX that its driver can compile."""
    if has_machine_code(gpu_arch, gpu, cuda):
        return gpu.has_driver_for(cuda)
    return has_ptx(gpu_arch, gpu) and (not gpu.driver or numbers(gpu.driver) >= numbers(cuda))


def _runs(arch: str, device: tuple[int, ...], cuda: str) -> bool:
    """Machine code runs on later GPUs of its major version, as far as torch's table allows."""
    code = numbers(arch)
    if code == device or {code, device} == _THOR:
        return True
    if code in _INTEGRATED or (device in _INTEGRATED and not _is_unified(device, cuda)):
        return False
    return code[0] == device[0] and _reaches(arch, device)


def _is_unified(device: tuple[int, ...], cuda: str) -> bool:
    """From CUDA 13.2 on, these Jetson GPUs run the code of the discrete ones."""
    return device in ((7, 2), (8, 7)) and numbers(cuda) >= (13, 2)


def _reaches(arch: str, device: tuple[int, ...]) -> bool:
    """Code such as ``9.0a`` is only for that very architecture."""
    return numbers(arch) == device if "a" in arch else numbers(arch) <= device


def candidates() -> list[Gpu]:
    """Return the GPUs of which this process will use one, or none when that cannot be told."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        try:
            return [current(torch)]
        except RuntimeError:  # A forked child cannot use its parent's context.
            return []
    return _visible(_ask_nvml())


def current(torch: Any) -> Gpu:
    """Return the one that torch is on. This initialises CUDA."""
    try:
        name = torch.cuda.get_device_name()
    except UnicodeDecodeError as error:  # Some of WSL2's drivers give no text.
        name = error.object.decode(errors="replace")
    return Gpu(name, torch.cuda.get_device_capability(), driver=_driver())


def _driver() -> str:
    """The library itself is asked: in a container it may be newer than the kernel's module."""
    version = ctypes.c_int()  # 12080 stands for 12.8.
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return ""
    return "" if failed else f"{version.value // 1000}.{version.value % 1000 // 10}"


def may_be_present() -> bool:
    """Whether CUDA might find a GPU. Where NVML cannot tell, a driver's device files count."""
    if gpus := _ask_nvml():
        return bool(_visible(gpus))
    return _selection() != [] and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def _selection() -> list[int | str] | None:
    """Read the indices and UUIDs in ``CUDA_VISIBLE_DEVICES`` as CUDA does. None if it is unset."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return None
    entries: list[int | str] = []
    for word in map(str.strip, setting.split(",")):
        if index := re.match(r"\+?[0-9]+", word):  # CUDA ignores what follows the digits.
            entries.append(int(index[0]))
        elif word.startswith(("GPU-", "MIG-")):
            entries.append(word)
        else:
            break  # Anything else ends the list: -1, none, or Slurm's NoDevFiles.
    has_repeats = len(set(entries)) < len(entries)
    return [] if has_repeats else entries


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    selection = _selection()
    if selection is None:
        return gpus
    visible: list[Gpu] = []
    for entry in selection:
        meant = _meant_by(entry, gpus)
        if not meant:
            break  # So does an entry that names no GPU.
        visible += meant
    return [gpu for gpu in gpus if gpu in visible]


def _meant_by(entry: int | str, gpus: list[Gpu]) -> list[Gpu]:
    """Return the GPUs of which one entry of the selection names one."""
    if isinstance(entry, int):
        if entry >= len(gpus):
            return []
        # NVML counts in bus order. CUDA does only when told to, so otherwise any GPU may be meant.
        return [gpus[entry]] if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else gpus
    if entry.startswith("MIG-"):  # A slice has a UUID of its own, which does not name its GPU.
        return gpus
    matching = [gpu for gpu in gpus if gpu.uuid.startswith(entry)]
    return matching if len(matching) == 1 else []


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
        status = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
        if status == _NVML_NO_PERMISSION:  # Another job's, which CUDA does not count either.
            continue
        if (
            status
            or nvml.nvmlDeviceGetCudaComputeCapability(
                device, ctypes.byref(major), ctypes.byref(minor)
            )
            or nvml.nvmlDeviceGetName(device, name, len(name))
            or nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
        ):
            return []  # The process might get this one, so no list would be complete.
        text, tag = (found.value.decode(errors="replace") for found in (name, uuid))
        gpus.append(Gpu(text, (major.value, minor.value), tag, _driver()))
    return gpus
