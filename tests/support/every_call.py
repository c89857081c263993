"""For each portable op, work that calls all of its functions and methods, and yields its data.

The tensors are of the kinds for which an op has to call torch. Arguments are all positional.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import tempfile
import threading
from pathlib import Path

import torch

SHAPE = (8, 16, 16, 16)
ADAM = (0.01, 0.9, 0.99, 1e-8, 0.1)

INFERENCE_OPS = {"evoformer_attn", "fp_quantizer", "random_ltd", "spatial_inference"}
INFERENCE_OPS |= {"transformer_inference"}


class Jealous(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        raise LookupError("C++ never comes here")


def values(count, **options):
    generator = torch.Generator().manual_seed(count)
    return [torch.rand(SHAPE, generator=generator).to(**options) for _ in range(count)]


def of_each_kind(count):
    """Yield tensors to pass, and plain ones of the same memory."""
    for plain in (values(count), values(count, memory_format=torch.channels_last)):
        yield plain, plain
        yield [torch.nn.Parameter(one, requires_grad=False) for one in plain], plain
        yield [one.as_subclass(Jealous) for one in plain], plain


def refused(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, TypeError):
        return
    raise AssertionError("the call was not refused")


def cpu_adam(op):
    op.create_adam(1, *ADAM, True, False)
    for step, (given, plain) in enumerate(of_each_kind(4), 1):
        op.adam_update(1, step, *ADAM, True, *given)
        op.adam_update_scaled(1, step, *ADAM, True, *given, 0.5)
        yield plain
    plain, copy = values(4), torch.zeros(SHAPE, dtype=torch.bfloat16)
    with contextlib.suppress(RuntimeError):  # It has no kernel for AVX2.
        op.adam_update_scaled_copy(1, 7, *ADAM, True, *plain, 0.5, copy)
    op.adam_rollback(1, 7, *ADAM, True, *plain)
    yield [*plain, copy]
    yield op.adam_block_numel() > 0, op.adam_copy_supported(), op.adam_grad_scale_supported()
    refused(op.adam_update, 1, 1, *ADAM, True, *[torch.zeros(1).expand(4)] * 4)
    refused(op.adam_update, 1, 1, *ADAM, True, *values(3), None)
    yield from zenflow(op)
    op.destroy_adam(1)


def zenflow(op):
    worker, control = op.zenflow_adam_create(1, []), torch.zeros(op.zenflow_adam_ctrl_size())
    p, g, m, v, stale = values(5)
    op.zenflow_adam_register_group(worker, p, g, g, m, m, v, v, stale)
    op.zenflow_adam_ctrl_init(address := control.data_ptr(), 1)

    def submit():
        for step in (1, 2):
            op.zenflow_adam_submit(address, 0, step, *([x] for x in ADAM), [True])
            assert op.zenflow_adam_wait(address, 60)
        op.zenflow_adam_ctrl_exit(address)

    thread = threading.Thread(target=submit)
    thread.start()
    op.zenflow_adam_run_worker(worker, address)
    thread.join()
    op.zenflow_adam_destroy(worker)
    yield p, m, v, stale


def cpu_adagrad(op):
    op.create_adagrad(1, 0.01, 1e-8, 0.1, False)
    for step, (given, plain) in enumerate(of_each_kind(3), 1):
        op.adagrad_update(1, step, 0.01, 1e-8, 0.1, *given)
        yield plain
    op.destroy_adagrad(1)


def cpu_lion(op):
    op.create_lion(1, 0.01, 0.9, 0.99, 0.1, False)
    for step, (given, plain) in enumerate(of_each_kind(3), 1):
        op.lion_update(1, step, 0.01, 0.9, 0.99, 0.1, *given)
        yield plain
    op.destroy_lion(1)


def reflow(op, name, settings, states, stream):
    """Half of the steps wait in a ReadyWork, whose threads copy to `stream`'s device."""
    update, last = f"reflow_{name}_update", (False, False) if name == "adam" else (False,)
    getattr(op, f"reflow_create_{name}")(1, *settings, False, 2)
    works, copies = [], []
    for step, (given, plain) in enumerate(of_each_kind(2 + states), 1):
        half, (p, _, *rest) = torch.zeros(plain[0].numel(), dtype=torch.half), given
        arguments = (1, step, *settings, p, plain[1].half(), *rest)
        getattr(op, f"{update}_params_halfgrad")(*arguments, half, 1.0)
        copies.append(torch.empty_like(half, device=stream.device))
        works.append(op.ReadyWork(copies[-1], stream, 10_000))
        later = (torch.zeros_like(half), 1.0, *last, works[-1].itself, 0)
        getattr(op, f"{update}_params_halfgrad")(*arguments, *later)
        if step % 2 == 0:  # The first goes on with the second. `next` is a C function.
            works[-2].run(functools.partial(next, iter([works[-1].itself]), None))
        yield half
    getattr(op, f"{update}_state_halfgrad")(*arguments, 1.0)
    refused(works[0].run, tuple)
    works[0].cancel()
    getattr(op, f"reflow_{name}_memory_fence")()
    getattr(op, f"reflow_destroy_{name}")(1)
    yield [*plain, *(one.cpu() for one in copies)]


def reflow_cpu_adam(op, stream=None):
    yield from reflow(op, "adam", (*ADAM, True), 2, stream or host_stream())
    total, added = values(2, dtype=torch.bfloat16)
    op.reflow_bf16_accumulate(total, added)
    yield total


def reflow_cpu_lion(op, stream=None):
    yield from reflow(op, "lion", (0.01, 0.9, 0.99, 0.1), 1, stream or host_stream())


def host_stream():
    return torch.Stream(stream_id=0, device_index=-1, device_type=0)


def fused_adam(op):
    for step, (given, plain) in enumerate(of_each_kind(8), 1):
        lists = [given[at::4] for at in range(4)]
        op.multi_tensor_adam(2048, torch.zeros(1), lists, *ADAM[:4], step, 1, 1, 0.1)
        yield plain


@functools.cache
def two_ranks():
    """Return the job's name and this process's rank. The second one prints nothing."""
    tag, peer = f"calls{os.getpid()}", os.fork()
    if not peer:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        atexit.register(os._exit, 0)
    return tag, 0 if peer else 1


def deepspeed_shm_comm(op):
    """Two ranks add up their tensors. `_op` is where torch.ops leaves Python."""
    (tag, rank), operators = two_ranks(), torch.ops.deepspeed
    os.environ.update(LOCAL_SIZE="2", MASTER_ADDR=tag, MASTER_PORT="0")
    summed = op.watch(operators.inference_all_reduce.default._op)
    in_place = op.watch(operators.inference_all_reduce_.default._op)
    op.initialize(2, rank)
    yield op.vector_kernel_level()
    for tensor in values(4) + values(4, memory_format=torch.channels_last):
        yield summed(tensor), in_place(tensor)
        yield torch.func.functionalize(in_place)(tensor)
    for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{tag}_*"):
        segment.unlink(missing_ok=True)


def utils(op):
    for given, _ in of_each_kind(2):
        yield op.cast_to_byte_tensor(given[0]), *op.cast_to_byte_tensor(given)


def locked_tensors(handle):
    for dtype in (torch.float32, torch.bool, torch.float8_e5m2):
        locked = handle.new_cpu_locked_tensor(1024, torch.empty(0, dtype=dtype))
        yield locked.dtype, handle.is_pinned(locked), handle.free_cpu_locked_tensor(locked)


def pin_memory(op):
    yield from locked_tensors(handle := op.pin_handle())
    address = handle.new_cpu_locked_tensor(8, torch.empty(0)).data_ptr()
    yield handle.free_cpu_locked_tensor_by_ptr(address)


def async_io(op):
    import deepspeed.utils

    # DeepSpeed's own code would log a warning from within the first write.
    deepspeed.utils._deepspeed_nvme_write_warning_emitted = True
    handle = op.aio_handle(1 << 16, 8, False, False, 2)
    yield [getattr(handle, name)() for name in dir(handle) if name.startswith("get_")]
    yield from locked_tensors(handle)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/tensor"
        for (written, *read), plain in of_each_kind(4):
            yield handle.pwrite(written, path, False, False), handle.sync_pwrite(written, path)
            yield handle.pread(read[0], path, False, False), handle.sync_pread(read[1], path)
            yield handle.async_pwrite(written, path), handle.wait()
            yield handle.async_pread(read[2], path), handle.wait()
            assert all(torch.equal(plain[0], one) for one in plain)
            yield plain
        refused(handle.sync_pread, torch.ones(8).to_sparse(), path)
        locked = handle.new_cpu_locked_tensor(plain[0].numel(), plain[0])
        yield op.aio_read(locked, path, 1 << 16, 8, False, False, False), locked
        yield op.aio_write(locked.mul_(2), path, 1 << 16, 8, False, False, False)
        yield handle.read(locked.zero_(), path, False), locked
        yield handle.write(locked, path, False), handle.free_cpu_locked_tensor(locked)
    if hasattr(op, "has_fast_crc32") and op.has_fast_crc32():  # From DeepSpeed 0.20.4 on.
        data = (torch.arange(5000) % 251).to(torch.uint8)
        copy = torch.zeros_like(data)
        yield op.crc32(data, 0), op.copy_crc32(copy, data, 7, True), copy
        refused(op.crc32, data[::2], 0)


# The GPU ops run on the runtime in cudart.cpp, so their data is what they launch.


def launched(result=None):
    digest = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "driver_launches").value
    return digest, torch.cuda.current_device(), [one.shape for one in result or ()]


def on_gpu(count, device="cuda:1", **options):
    return [torch.empty(SHAPE, device=device, **options) for _ in range(count)]


def fused_adam_on_gpu(op):
    lists = [on_gpu(50, memory_format=torch.channels_last) for _ in range(4)]
    flag = on_gpu(1, dtype=torch.int)[0]
    yield launched(op.multi_tensor_adam(2048, flag, lists, *ADAM[:4], 1, 1, 1, 0.1))


def fused_lion_on_gpu(op):
    lists = [on_gpu(50, memory_format=torch.channels_last) for _ in range(3)]
    flag = on_gpu(1, dtype=torch.int)[0]
    yield launched(op.multi_tensor_lion(2048, flag, lists, 0.01, 0.9, 0.99, 1, 0.1))


def fused_lamb_on_gpu(op):
    (p, m, v, g), no_copy = on_gpu(4), torch.empty(0, device="cuda:1")
    settings = (0.01, 0.9, 0.99, 10, 0.01, 1e-8, 1.0, 7, 1, 1, 0.1)
    yield launched([op.lamb(p, no_copy, m, v, g, *settings)])


@functools.cache
def second_stream():
    return torch.cuda.Stream(1)


def utils_on_gpu(op):
    with torch.cuda.stream(second_stream()):
        for given in (values(1)[0].to("cuda:1"), values(1)[0].pin_memory()):
            cast = op.cast_to_byte_tensor(given)
            yield cast.device, cast.is_pinned(), cast.data_ptr() == given.data_ptr(), cast.cpu()


def reflow_cpu_adam_on_gpu(op):
    yield from reflow_cpu_adam(op, second_stream())
    yield launched(), torch.cuda.current_stream(1).stream_id


def pin_memory_on_gpu(op):
    yield from pin_memory(op)
    yield op.pin_handle().is_pinned(torch.empty(8).pin_memory())


def async_io_on_gpu(op):
    """The data goes from a GPU to pinned memory, and from that to a GPU, through a file each."""
    yield from async_io(op)
    handle, (data,) = op.aio_handle(1 << 16, 8, False, False, 2), values(1)
    with tempfile.TemporaryDirectory() as folder, torch.cuda.stream(second_stream()):
        pinned, back = torch.zeros(SHAPE).pin_memory(), on_gpu(8)
        handle.sync_pwrite(data.to("cuda:1"), f"{folder}/first")
        handle.sync_pread(pinned, f"{folder}/first")
        handle.sync_pwrite(pinned, f"{folder}/second")
        for one in back:
            handle.async_pread(one, f"{folder}/second")
        torch.cuda.reset_peak_memory_stats()
        handle.wait()
        beside = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        assert beside <= data.nbytes, "each read's temporary tensor must go before the next comes"
        assert all(torch.equal(one.cpu(), data) for one in back)
        yield launched(), pinned


def inference_op_on_gpu(name, op):
    import inference_calls

    with torch.cuda.stream(second_stream()):
        for _, function, arguments in getattr(inference_calls, f"{name}_calls")(op):
            result = function(*arguments)
            yield launched([result] if torch.is_tensor(result) else result is not True and result)


def __getattr__(name):
    if name.removesuffix("_on_gpu") not in INFERENCE_OPS:
        raise AttributeError(name)
    return functools.partial(inference_op_on_gpu, name.removesuffix("_on_gpu"))


def cuda_half_on_gpu(name, op):
    import launches

    for _, steps in getattr(launches, name)(op):
        yield steps(), launched()


cpu_adam_on_gpu, cpu_adagrad_on_gpu, cpu_lion_on_gpu = (
    functools.partial(cuda_half_on_gpu, name) for name in ("cpu_adam", "cpu_adagrad", "cpu_lion")
)


def quantizer_on_gpu(op):
    from launches import quantizer_calls

    for case, function, arguments in quantizer_calls(op):
        if not case.endswith("for the enum"):  # To print its error, pybind11 launches kernels.
            result = function(*arguments)
            yield launched(result if isinstance(result, list) else [result])
