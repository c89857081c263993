"""Prints what each op makes of unusual arguments: its result, its kind of exception, or a crash.

Usage: odd_arguments.py BUILDER...
"""

import copy
import enum
import inspect
import json
import os
import sys
import tempfile
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import torch
from every_call import Jealous
from torch.fx.experimental.proxy_tensor import make_fx

from ds_prebuilt_ops.checks.isolation import isolated


class Mode(enum.IntEnum):
    one = 1


class Wrapper(torch.Tensor):
    """It has no memory of its own."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


NUMBERS = {
    "None": None,
    "True": True,
    "int": 1,
    "huge": 1 << 70,
    "negative": -1,
    "float": 1.0,
    "text": "1",
    "list": [1],
    "enum": Mode.one,
    "np.bool": np.True_,
    "np.int64": np.int64(1),
    "np.float32": np.float32(1),
    "np.float64": np.float64(1),
    "int tensor": torch.tensor(1),
    "float tensor": torch.tensor(1.0),
    "two values": torch.ones(2),
}
TENSORS = {
    "plain": lambda: torch.linspace(1, 2, 1024),
    "with gaps": lambda: torch.linspace(1, 2, 2048)[::2],
    "transposed": lambda: torch.linspace(1, 2, 1024).view(16, 64).t(),
    "expanded": lambda: torch.ones(1).expand(1024),
    "offset": lambda: torch.linspace(1, 2, 2048)[1024:],
    "empty": lambda: torch.empty(0, 3),
    "no dimension": lambda: torch.tensor(2.0),
    "sparse": lambda: torch.ones(1024).to_sparse(),
    "meta": lambda: torch.ones(1024, device="meta"),
    "Parameter": lambda: torch.nn.Parameter(torch.linspace(1, 2, 1024)),
    "Parameter with gaps": lambda: torch.nn.Parameter(torch.linspace(1, 2, 2048)[::2]),
    "wrapper": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (1024,)),
    "__torch_function__": lambda: torch.linspace(1, 2, 2048)[::2].as_subclass(Jealous),
    **{
        str(dtype): partial(torch.ones, 1024, dtype=dtype)
        for dtype in (torch.float64, torch.int32, torch.bool, torch.complex64, torch.bfloat16)
    },
    **{
        name: lambda name=name: torch.arange(8192).to(torch.uint8).view(getattr(torch, name))
        for name in ("complex32", "float4_e2m1fn_x2", "bits8", "float8_e4m3fnuz", "uint16")
        if hasattr(torch, name)
    },
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(1024), 0.1, 0, torch.qint8),
    "None": lambda: None,
    "array": lambda: np.ones(1024, np.float32),
}


def cpu_adam(op):
    def step(make=TENSORS["plain"], at=None, value=None):
        op.create_adam(1, 0.1, 0.9, 0.99, 1e-8, 0.1, True, False)
        arguments = [1, 2, 0.1, 0.9, 0.99, 1e-8, 0.1, False, *(make() for _ in range(4))]
        if at is not None:
            arguments[at] = value
        return op.adam_update(*arguments), arguments[8:]

    for name, value in NUMBERS.items():
        for kind, at in {"size_t": 1, "float": 2, "bool": 7}.items():
            yield f"{name} for a {kind}", partial(step, at=at, value=value)
        yield f"{name} for an int", partial(op.destroy_adam, value)
    for name, make in TENSORS.items():
        yield name, partial(step, make)
    yield "a keyword", partial(op.destroy_adam, optimizer_id=1)
    yield "too few", op.adam_update
    yield "a copy of a function", lambda: copy.deepcopy(op.adam_update) is op.adam_update
    yield "a function's name", lambda: (op.adam_update.__name__, inspect.isbuiltin(op.adam_update))
    for name, cores in {"tuple": (0,), "range": range(1), "text": "0", "None": None}.items():
        yield f"{name} for a list", partial(op.zenflow_adam_create, 1, cores)


def fused_adam(op):
    def step(outer, inner):
        lists = outer(inner([TENSORS["plain"]()]) for _ in range(4))
        return op.multi_tensor_adam(
            8, torch.ones(1), lists, 0.1, 0.9, 0.9, 0.1, 1, 1, True, 0
        ), lists

    yield "lists", partial(step, list, list)
    yield "tuples", partial(step, tuple, tuple)
    yield "no tensor", partial(step, list, lambda _: [1.0])


def deepspeed_shm_comm(op):
    """On one rank, as each kind of tensor has to get to the kernel, or be refused."""
    os.environ.update(LOCAL_SIZE="1", MASTER_ADDR=f"odd{os.getpid()}", MASTER_PORT="0")
    op.initialize(1, 0)
    for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_odd{os.getpid()}_*"):
        segment.unlink()
    operators = torch.ops.deepspeed

    def in_place(tensor):
        return operators.inference_all_reduce_(tensor) is tensor, tensor

    for name in ("plain", "with gaps", "offset", "meta", "sparse", "torch.int32", "None"):
        yield name, lambda make=TENSORS[name]: operators.inference_all_reduce(make())
        yield f"{name}, in place", lambda make=TENSORS[name]: in_place(make())
    traced = make_fx(lambda one: operators.inference_all_reduce(one), tracing_mode="symbolic")
    yield "symbolic sizes", lambda: [*traced(torch.ones(8)).graph.nodes][1].meta["val"].shape
    yield "functionalized", lambda: torch.func.functionalize(in_place)(TENSORS["plain"]())


def utils(op):
    def cast(make):
        given = make()
        found = op.cast_to_byte_tensor(given)
        first = found[:1].clone()  # The memory is gone once `given` is.
        return found is given, found.shape, first, found.data_ptr() == given.data_ptr()

    for name in TENSORS.keys() - {"__torch_function__"}:
        yield name, partial(cast, TENSORS[name])
    kept = TENSORS["plain"]()
    yield "a tuple", partial(op.cast_to_byte_tensor, (kept, kept))
    yield "a keyword", partial(op.cast_to_byte_tensor, src_tensor=kept)


def pin_memory(op):
    handle = op.pin_handle()

    def allocate(make, count=8):
        tensor = handle.new_cpu_locked_tensor(count, example_tensor=make())
        facts = tensor.shape, tensor.dtype, tensor.requires_grad, handle.is_pinned(tensor[1:])
        return facts, handle.free_cpu_locked_tensor(tensor)

    # For the other two, torch would make a tensor of that kind from ordinary memory.
    for name in TENSORS.keys() - {"sparse", "meta"}:
        yield name, partial(allocate, TENSORS[name])
    yield "no elements", partial(allocate, TENSORS["plain"], 0)
    yield "a weak reference", lambda: weakref.ref(handle)() is handle
    yield "not its own", lambda: handle.free_cpu_locked_tensor(torch.ones(4))


def async_io(op):
    def round_trip(make, spell=str):
        handle, written, read = op.aio_handle(4096, 4, 0, None, 1), make(), make()
        with tempfile.TemporaryDirectory() as folder:
            path = spell(f"{folder}/tensor")
            return handle.sync_pwrite(written, path), handle.sync_pread(read, filename=path), read

    for name in TENSORS.keys() - {"meta", "no dimension", "empty"}:
        yield name, partial(round_trip, TENSORS[name])
    spellings = {"bytes": os.fsencode, "Path": Path, "bytearray": lambda x: bytearray(x, "utf-8")}
    for name, spell in spellings.items():
        yield f"a name as {name}", partial(round_trip, TENSORS["plain"], spell)
    yield "defaults", lambda: op.aio_handle(queue_depth=2).get_block_size()
    if hasattr(op, "crc32"):
        yield from checksums(op)


def checksums(op):
    def data():
        return torch.arange(200, dtype=torch.uint8)

    def copied(target, **options):
        return op.copy_crc32(target, src=data(), **options), target

    for name, value in (NUMBERS | {"the largest": 2**32 - 1, "one more": 2**32}).items():
        yield f"{name} for a checksum", partial(op.crc32, data(), value)
        yield f"{name} for a switch", partial(copied, data() * 0, nt=value)
    odd = {"a slice": data()[3:], "gaps": data()[::2], "no bytes": data()[:0], "None": None}
    for name, tensor in (odd | {"floats": data().float(), "bytes": b"text"}).items():
        yield f"the checksum of {name}", partial(op.crc32, tensor)
        yield f"a copy to {name}", partial(copied, tensor)


def plain(value):
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if not isinstance(value, torch.Tensor):
        return repr(value)
    with torch._C.DisableTorchFunction():
        flat = value.detach().flatten().contiguous()
        flat = flat.int_repr() if flat.is_quantized else flat.view(torch.uint8)
        values = None if value.is_meta else hash(tuple(flat.tolist()))
        return [repr(value.shape), str(value.dtype), values]


def outcome(case):
    try:
        return json.dumps(plain(case()))
    except Exception as error:
        return type(error).__name__


if __name__ == "__main__":
    from deepspeed.ops import op_builder

    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        builder = getattr(op_builder, name)()
        op = builder.load()
        cases = globals()[builder.NAME](op)
        found = {case: isolated(partial(outcome, run))[0] for case, run in cases}
        print(f"\nRESULT {json.dumps({'op': builder.NAME, 'file': op.__file__, 'cases': found})}")
