"""Calls DeepSpeed's GPU ops on the runtime in cudart.cpp, and prints what each call launched.

Usage: launches.py BUILDER...
"""

import ctypes
import functools
import gc
import hashlib
import json
import sys
import threading
import traceback

sys.modules["triton"] = None  # Old releases start it at import, and that needs a real driver.

import inference_calls  # noqa: E402
import kernel_arguments  # noqa: E402
import torch  # noqa: E402
from deepspeed.ops import op_builder  # noqa: E402

INVALID_CONFIGURATION = 9
launches = []


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("stream", ctypes.c_size_t),
        ("shared_bytes", ctypes.c_size_t),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("device", ctypes.c_int),
    )


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Launch))
@torch.compiler.disable
def listen(pointer):
    launch = pointer.contents
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = demangle(launch.kernel, None, None, None).decode()
    if "at::native::" in name:  # torch's own, as when pybind11 prints a tensor in a TypeError.
        return 0
    launches.append(row := {"kernel": name, "device": launch.device, "stream": launch.stream})
    row["shape"] = [list(launch.grid), list(launch.block), launch.shared_bytes]
    row["arguments"] = kernel_arguments.read(name, launch.arguments, launch.grid[0])
    return 0 if all(launch.grid) and 0 < launch.block[0] <= 1024 else INVALID_CONFIGURATION


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int, ctypes.c_size_t)
@torch.compiler.disable
def note(call, device, stream):
    launches.append({"arguments": call.decode(), "device": device, "stream": stream})


def gpu(*shape, dtype=torch.float32, device="cuda", **options):
    return torch.empty(shape, dtype=dtype, device=device, **options)


def multi_tensor(call, depth):
    def lists(*shape, count=1, **options):
        return [[gpu(*shape, **options) for _ in range(count)] for _ in range(depth)]

    def step(tensors, flag=None, chunk=2048, number=3):
        return call(chunk, gpu(1, dtype=torch.int) if flag is None else flag, tensors, number)

    def with_first(tensor):
        return step([[tensor], *lists(8)[1:]])

    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32):
        yield str(dtype), lambda dtype=dtype: step(lists(5000, dtype=dtype))
    yield "many tensors", lambda: step(lists(3000, count=130))
    yield "many blocks", lambda: step(lists(1_000_000))
    yield "beyond 32 bits", lambda: step(lists(2**31 + 8, dtype=torch.half), chunk=2**24)
    yield "channels last", lambda: step(lists(2, 3, 4, 5, memory_format=torch.channels_last))
    yield "on the other GPU", lambda: step(lists(8, device="cuda:1"))
    yield "on two GPUs", lambda: with_first(gpu(8, device="cuda:1"))
    yield "on the CPU", lambda: step(lists(8, device="cpu"))
    yield "meta", lambda: step(lists(8, device="meta"))
    yield "not contiguous", lambda: with_first(gpu(16)[::2])
    yield "with an offset", lambda: with_first(gpu(16)[8:])
    yield "a Parameter", lambda: with_first(torch.nn.Parameter(gpu(8)))
    yield "of two sizes", lambda: with_first(gpu(9))
    yield "None", lambda: with_first(None)
    yield "empty", lambda: step(lists(0))
    yield "zero-dimensional", lambda: step(lists())
    compiled = torch.compile(call, backend="eager")
    for device in ("cuda:0", "cuda:1"):
        arguments = (2048, gpu(1, dtype=torch.int), lists(8, device=device), 3)
        yield f"within torch.compile on {device}", functools.partial(compiled, *arguments)
    yield "tuples", lambda: step(tuple(map(tuple, lists(8))))
    yield "a flag of floats", lambda: step(lists(8), flag=gpu(1))
    yield "a step in a tensor", lambda: step(lists(8), number=torch.tensor(3.0))
    yield "a step as a float", lambda: step(lists(8), number=3.0)


def fused_adam(op):
    def call(chunk, flag, tensors, step):
        return op.multi_tensor_adam(chunk, flag, tensors, 0.01, 0.9, 0.99, 1e-8, step, 1, True, 0)

    return multi_tensor(call, depth=4)


def fused_lion(op):
    def call(chunk, flag, tensors, step):
        return op.multi_tensor_lion(chunk, flag, tensors, 0.01, 0.9, 0.99, step, 0.1)

    return multi_tensor(call, depth=3)


def fused_lamb(op):
    def step(size=5000, gradient=None, copy=None, **options):
        p, m, v, g = (gpu(size, **options) for _ in range(4))
        g, copy = (g if gradient is None else gradient), (gpu(0) if copy is None else copy)
        return op.lamb(p, copy, m, v, g, 0.01, 0.9, 0.99, 10, 0.01, 1e-8, 1.0, 7, 1, 1, 0.1)

    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
        yield str(dtype), lambda dtype=dtype: step(dtype=dtype)
        yield f"a gradient of {dtype}", lambda dtype=dtype: step(gradient=gpu(5000, dtype=dtype))
    half = gpu(5000, dtype=torch.half)
    yield "with a copy", lambda: step(gradient=half, copy=torch.empty_like(half))
    yield "many blocks", lambda: step(1_000_000)
    yield "beyond 32 bits", lambda: step(2**31)
    yield "on the other GPU", lambda: step(device="cuda:1")
    yield "on the CPU", lambda: step(device="cpu")
    yield "not contiguous", lambda: step(gradient=gpu(10_000)[::2])
    yield "of two sizes", lambda: step(gradient=gpu(9))


def quantizer_calls(op):
    values, codes = gpu(64, 512, dtype=torch.half), gpu(64, 512, dtype=torch.int8)
    scales, halves = gpu(64, 2), gpu(64, dtype=torch.half)
    calls = {}
    for bits in (4, 8):
        for kind in (op.Symmetric, op.QuantizationType.Asymmetric):
            how, feedback = f"{bits} {kind.name} {int(kind)}", (values, 0.8)
            calls[f"quantize {how}"] = (values, 64, bits, kind)
            calls[f"dequantize {how}"] = (codes, scales, 64, bits, kind)
            calls[f"dequantize_fp32 {how}"] = (codes, scales, 64, bits, kind)
            calls[f"swizzle_quant {how}"] = (values, 64, bits, kind, 1, 2, 4)
            calls[f"loco_swizzle_quant {how}"] = (values, *feedback, 64, bits, kind, 1, 2, 4)
            calls[f"quantized_reduction {how}"] = (codes, scales, 64, 8, bits, kind, 8)
            calls[f"loco_quantized_reduction {how}"] = (
                codes,
                scales,
                *feedback,
                64,
                8,
                bits,
                kind,
                8,
            )
        calls[f"dequantize_int{bits}_to_half_experimental"] = (codes, halves, halves, 64, 512)
    for name in sorted(name for name in vars(op) if name.startswith("ds_")):
        calls[name] = calls[f"{name} again"] = (values, 64, 8)
    calls["quantize with an int for the enum"] = (values, 64, 8, 0)
    calls["quantize with None for the enum"] = (values, 64, 8, None)
    calls["quantize on the other GPU"] = (gpu(64, 512, device="cuda:1"), 64, 8, op.Symmetric)
    calls["quantize not contiguous"] = (values.t(), 64, 8, op.Symmetric)
    for case, arguments in calls.items():
        if function := getattr(op, case.split()[0], None):
            yield case, function, arguments


def quantizer(op):
    for case, function, arguments in quantizer_calls(op):
        yield case, functools.partial(function, *arguments)
    values = gpu(64, 512, dtype=torch.half)

    def inside_zero_init():
        stock = torch.empty
        torch.empty = lambda *sizes, **options: stock(*sizes, **options | {"dtype": torch.half})
        try:
            return op.quantize(values, 64, 8, op.Symmetric)
        finally:
            torch.empty = stock

    compiled = torch.compile(lambda x: op.quantize(x, 64, 8, op.Symmetric), backend="eager")
    yield "within torch.compile", lambda: compiled(values)
    yield "inside zero.Init", inside_zero_init


def cuda_half(op, name, settings, states, dtypes=(torch.float32, torch.float16), most=5120):
    """Before DeepSpeed 0.14.3, a CPU optimizer can copy the new parameters to the GPU."""

    def steps(dtype):
        created, stepped = settings
        generator = torch.Generator().manual_seed(0)
        # In fp16, DeepSpeed's code looks for a scalar tail beyond the tensor's end.
        count = min(5120 if dtype == torch.float16 else 5003, most)
        tensors = [torch.rand(count, generator=generator).to(dtype) for _ in range(2)]
        tensors += [torch.zeros(count) for _ in range(states)]
        getattr(op, f"create_{name}")(1, *created, False)
        getattr(op, f"{name}_update")(1, 1, *stepped, *tensors)
        getattr(op, f"{name}_update_copy")(1, 2, *stepped, *tensors, gpu(count, dtype=torch.half))
        getattr(op, f"destroy_{name}")(1)
        return hashlib.sha256(b"".join(one.numpy().tobytes() for one in tensors)).hexdigest()

    for dtype in dtypes:
        yield str(dtype), functools.partial(steps, dtype)


def cpu_adam(op):
    return cuda_half(op, "adam", [(0.01, 0.9, 0.99, 1e-8, 0.1, True)] * 2, states=2)


def cpu_adagrad(op):
    """Not in fp16, where DeepSpeed's code takes the gradients for floats and overruns them."""
    return cuda_half(op, "adagrad", [(0.01, 1e-8, 0.1)] * 2, states=1, dtypes=[torch.float32])


def cpu_lion(op):
    """Only its launches, for less than one vector.

    Its AVX code takes wrong steps, so wheels have the baseline build, which lacks the JIT's FMA.
    """
    for case, steps in cuda_half(op, "lion", [(0.01, 0.9, 0.99, 0.1)] * 2, states=1, most=7):
        yield case, lambda steps=steps: bool(steps())


def cases_of(name, op):
    if name in globals():
        return globals()[name](op)

    def every_function():
        calls = getattr(inference_calls, f"{name}_calls")(op)
        return [[case, function(*arguments)] for case, function, arguments in calls]

    callers = getattr(inference_calls, f"{name}_callers")(op)
    return [("every function", every_function), *callers]


def described(value):
    if isinstance(value, (list, tuple)):
        return list(map(described, value))
    if not isinstance(value, torch.Tensor):
        return value
    return [value.shape, value.stride(), str(value.dtype), str(value.device), value.data_ptr()]


def outcome(call):
    launches.clear()
    try:
        result = described(call())
    except Exception as error:
        traceback.print_exc()
        result = "RuntimeError" if isinstance(error, RuntimeError) else type(error).__name__
        if result == "TypeError":  # pybind11 prints the arguments, and torch then waits for them.
            launches[:] = [one for one in launches if one["arguments"] != "wait"]
    gc.collect()
    left = [torch.cuda.current_device(), torch.cuda.memory_allocated(0)]
    return {"result": result, "launches": list(launches), "left": left}


def in_each_place(call):
    """On the default stream, on a second one, on the second GPU, and in a new thread."""
    found = [outcome(call)]
    with torch.cuda.stream(STREAMS[0]), torch.cuda.stream(STREAMS[1]), torch.cuda.device(0):
        found.append(outcome(call))
    with torch.cuda.device(1):
        found.append(outcome(call))
    thread = threading.Thread(target=lambda: found.append(outcome(call)))
    thread.start()
    thread.join()
    return found


def refused_launch(op):
    """DeepSpeed's own build leaves this error for torch's next kernel to find."""
    no_blocks = (gpu(8), gpu(8), gpu(8), 0, 0)
    return outcome(lambda: op.dequantize_int8_to_half_experimental(*no_blocks))["result"]


if __name__ == "__main__":
    for name, callback in {"driver_listener": listen, "driver_noter": note}.items():
        pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(None), name)
        pointer.value = ctypes.cast(callback, ctypes.c_void_p).value
    STREAMS = [torch.cuda.Stream(0), torch.cuda.Stream(1)]
    gc.freeze()
    for builder in (getattr(op_builder, name)() for name in sys.argv[1:]):
        module = builder.load(verbose=False)
        row = {"op": builder.name, "file": module.__file__}
        row["cases"] = {case: in_each_place(call) for case, call in cases_of(builder.name, module)}
        if builder.name == "quantizer":
            row["refused"] = refused_launch(module)
        print("RESULT", json.dumps(row), flush=True)
