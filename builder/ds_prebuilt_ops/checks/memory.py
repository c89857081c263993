"""Checks of the ops that move bytes: between ranks, to disk, and into locked memory."""

from __future__ import annotations

import ctypes
import os
import signal
import tempfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..spec.environment import package_folder
from .isolation import CannotRunError

_NEVER_FREED: list[object] = []


def shm_comm(op: Any, device: str) -> None:
    """Two ranks add up their tensors through shared memory."""
    # DeepSpeed itself uses the fp32 kernel from level 1 on.
    if hasattr(op, "vector_kernel_level") and op.vector_kernel_level() < 1:
        raise CannotRunError("DeepSpeed uses its kernels only from AVX2 on")
    if hasattr(op, "inference_all_reduce") and not package_folder("deepspeed"):
        raise CannotRunError("it imports DeepSpeed")
    tag = f"selftest{os.getpid()}"
    os.environ.update(LOCAL_SIZE="2", MASTER_ADDR=tag, MASTER_PORT="0")
    peer = os.fork()
    if peer == 0:
        try:
            _all_reduce(op, rank=1)
        finally:
            os._exit(0)
    try:
        total = _all_reduce(op, rank=0)
    finally:
        os.kill(peer, signal.SIGKILL)
        os.waitpid(peer, 0)
        for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{tag}_*"):
            segment.unlink()
    _expect(torch.equal(total, torch.arange(1001.0) * 3), "the sum over two ranks is wrong")


def _all_reduce(op: Any, rank: int) -> Any:
    op.initialize(2, rank)
    values = torch.arange(1001.0) * (rank + 1)
    if hasattr(op, "inference_all_reduce"):  # Before it became a torch operator.
        op.inference_all_reduce(values, torch.distributed.ReduceOp.SUM)
    else:
        torch.ops.deepspeed.inference_all_reduce_(values)
    return values


def async_io(op: Any, device: str) -> None:
    """A tensor goes to disk and comes back."""
    if hasattr(op, "has_fast_crc32") and op.has_fast_crc32():  # From DeepSpeed 0.20.4 on.
        _checksums(op)
    # Emulators and some sandboxes lack these system calls. The process's end frees the context.
    io_setup = ctypes.c_long({"x86_64": 206, "aarch64": 0}[os.uname().machine])
    if ctypes.CDLL(None).syscall(io_setup, ctypes.c_long(1), ctypes.byref(ctypes.c_ulong())):
        raise CannotRunError("this kernel offers no asynchronous I/O")
    handle = op.aio_handle(4096, 4, False, False, 1)
    written, read = (handle.new_cpu_locked_tensor(4096, torch.empty(0)) for _ in range(2))
    write_to, read_from = handle.sync_pwrite, handle.sync_pread
    # Before DeepSpeed 0.15.3 they claim an element for each byte, and those two need a GPU.
    if len(written) > 4096:
        written, read = written[:4096], read[:4096]
        write_to, read_from = (partial(_unvalidated, one) for one in (handle.write, handle.read))
    # A worker thread that drops torch's last other reference to a tensor needs the GIL, which the
    # handle keeps while it waits for that thread. Views prevent that deadlock.
    _NEVER_FREED.extend([handle, written.view(-1), read.view(-1)])
    written.copy_(torch.arange(4096.0))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "tensor")
        try:
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
        except OSError as error:
            raise CannotRunError("TMPDIR's file system has no direct I/O") from error
        write_to(written, path)
        expected = ctypes.string_at(written.data_ptr(), written.numel() * written.element_size())
        _expect(Path(path).read_bytes() == expected, "the file holds other bytes")
        read_from(read, path)
    _expect(torch.equal(read, written), "the tensor came back changed")


def _unvalidated(transfer: Any, tensor: Any, path: str) -> None:
    transfer(tensor, path, False)


def _checksums(op: Any) -> None:
    data = (torch.arange(1001) % 251).to(torch.uint8)
    copy, expected = torch.zeros_like(data), zlib.crc32(bytes(data.tolist()), 2**32 - 2)
    found = {op.crc32(data, 2**32 - 2), op.copy_crc32(copy, data, 2**32 - 2)}
    _expect(found == {expected}, "the checksum is not zlib's")
    _expect(torch.equal(copy, data), "the copy holds other bytes")


def pin_memory(op: Any, device: str) -> None:
    handle = op.pin_handle()
    tensor = handle.new_cpu_locked_tensor(1024, torch.empty(0)).fill_(2)
    _expect(torch.equal(tensor, torch.full((1024,), 2.0)), "the locked tensor does not hold values")
    _expect(handle.free_cpu_locked_tensor(tensor), "the op does not know its own tensor")


def utils(op: Any, device: str) -> None:
    values = torch.arange(6.0)
    if hasattr(op, "flatten"):  # What the op of this name was up to DeepSpeed 0.9.4.
        _expect(torch.equal(op.flatten(list(values.split(2))), values), "flatten is wrong")
    else:
        _expect(
            torch.equal(op.cast_to_byte_tensor(values), values.view(torch.uint8)),
            "the cast is wrong",
        )


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
