"""Uses the ops that keep tensors, and have threads, in the ways that could hang or leak.

Usage: under_load.py CASE... It ends by itself, with a traceback of each thread if it hangs.
"""

import atexit
import contextlib
import faulthandler
import gc
import os
import random
import signal
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
from deepspeed.ops import op_builder

ROUNDS = 300


def new_handle():
    return op_builder.AsyncIOBuilder().load().aio_handle(4096, 4, False, False, 2)


def tensors_alive():
    gc.collect()
    return sum(type(one) is torch.Tensor for one in gc.get_objects())


def ends_well(child):
    """It may hang before it has run a line of its own."""
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(60)
    status = os.waitpid(child, 0)[1]
    signal.alarm(0)
    return status == 0


def soon(condition):
    limit = time.monotonic() + 30
    while not condition() and time.monotonic() < limit:
        time.sleep(0.001)
    return condition()


@contextlib.contextmanager
def meanwhile(work):
    """Repeat the work in another thread."""
    is_done = threading.Event()

    def repeat():
        while not is_done.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            is_done.set()
        repeats.result()


def threads_share_a_handle(folder):
    """One call copies under the handle's lock, while another waits for that lock."""
    handle, example = new_handle(), torch.empty(0)
    pinned = handle.new_cpu_locked_tensor(1024, example)
    before = tensors_alive()

    def transfer(number):
        for at in range(ROUNDS):
            written, read = torch.full((2048,), float(at))[::2], torch.empty(1024)
            handle.sync_pwrite(written, f"{folder}/{number}")
            handle.sync_pread(read, f"{folder}/{number}")
            assert torch.equal(read, written)
            handle.async_pwrite(pinned, f"{folder}/{number}.other")
            handle.free_cpu_locked_tensor(handle.new_cpu_locked_tensor(1024, example))
        handle.sync_pwrite(pinned, f"{folder}/{number}.other")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(transfer, range(4)))
    assert soon(lambda: tensors_alive() == before)


def workers_drop_the_last_reference(folder, count=ROUNDS):
    """And the handle is freed at once, which waits for its threads."""
    gone = []
    for at in range(count):
        handle, tensor = new_handle(), torch.full((1024,), float(at))
        gone.append(weakref.ref(tensor))
        handle.async_pwrite(tensor, f"{folder}/tensor")
        del tensor
        handle.wait()
        del handle
    assert soon(lambda: all(one() is None for one in gone))


def the_main_thread_only_waits(folder):
    """Tensors are released all the same, also those of a call that was refused or has raised."""

    def refused(*more):
        gone = weakref.ref(tensor := torch.zeros(1).expand(1024))
        try:
            new_handle().sync_pread(tensor, f"{folder}/tensor", *more)
        except (RuntimeError, TypeError):
            del tensor
        assert gone() is None if more else soon(lambda: gone() is None)

    with ThreadPoolExecutor(1) as pool:
        for _ in range(20):
            pool.submit(workers_drop_the_last_reference, folder, 1).result()
        pool.submit(refused).result()
        pool.submit(refused, "no offset").result()


def data_is_assigned_meanwhile(folder):
    handle, tensor = new_handle(), torch.arange(1024.0)
    handle.sync_pwrite(tensor, f"{folder}/tensor")
    handle.async_pread(tensor, f"{folder}/tensor")
    tensor.data = torch.zeros(1024)
    handle.wait()
    assert torch.equal(tensor, torch.arange(1024.0))


def zenflow(folder):
    """Its worker keeps the tensors, and follows a parameter whose `data` is assigned."""
    op, settings = op_builder.CPUAdamBuilder().load(), (0.01, 0.9, 0.99, 1e-8, 0.0)
    for key in (1, 2):
        op.create_adam(key, *settings, True, False)
    ours, theirs = ([torch.ones(4096) for _ in range(4)] for _ in range(2))
    worker, control = op.zenflow_adam_create(1, []), torch.zeros(op.zenflow_adam_ctrl_size())
    p, g, m, v = ours
    op.zenflow_adam_register_group(worker, p, g, g, m, m, v, v, torch.empty(4096))
    op.zenflow_adam_ctrl_init(control.data_ptr(), 1)
    thread = threading.Thread(target=op.zenflow_adam_run_worker, args=(worker, control.data_ptr()))
    thread.start()
    for step in range(1, ROUNDS):
        p.data = p.clone()
        op.zenflow_adam_submit(control.data_ptr(), 0, step, *([x] for x in settings), [True])
        op.adam_update(2, step, *settings, True, *theirs)
        assert op.zenflow_adam_wait(control.data_ptr(), 60)
    op.zenflow_adam_ctrl_exit(control.data_ptr())
    thread.join()
    assert all(map(torch.equal, ours, theirs))
    gone = weakref.ref(p)
    del ours, p
    assert gone() is not None
    op.zenflow_adam_destroy(worker)
    assert gone() is None


def forks_meanwhile(folder, count=30):
    """As a DataLoader does, while another thread is in a method, and its worker drops tensors."""
    handle = new_handle()
    with meanwhile(
        lambda: (handle.async_pwrite(torch.ones(1 << 14), f"{folder}/tensor"), handle.wait())
    ):
        for _ in range(count):
            if (child := os.fork()) == 0:
                os._exit(
                    handle.get_block_size() != 4096 or not gc.isenabled() or gc.get_count()[0] < 0
                )
            assert ends_well(child)


def forks_by_the_thousand(folder):
    faulthandler.dump_traceback_later(3600, exit=True)
    forks_meanwhile(folder, 20_000)


def a_handler_saves_with_the_same_handle(folder):
    handle, values, saves = new_handle(), torch.arange(float(1 << 18)), []
    handle.sync_pwrite(values, f"{folder}/tensor")
    signal.signal(
        signal.SIGALRM, lambda *_: saves.append(handle.sync_pwrite(values, f"{folder}/saved"))
    )
    delays = random.Random(0)
    for count in range(100):
        signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, 5e-3))
        while len(saves) <= count:
            handle.sync_pread(values, f"{folder}/tensor")
    assert saves == [1] * 100
    assert torch.equal(torch.from_file(f"{folder}/saved", size=1 << 18), torch.arange(1 << 18))


def the_collector_is_left_alone(folder):
    handle, values = new_handle(), torch.ones(1 << 18)
    with meanwhile(lambda: handle.sync_pwrite(values, f"{folder}/tensor")):
        for turn in [gc.disable, gc.enable] * ROUNDS:
            turn()
            for _ in range(5):
                time.sleep(1e-4)
                assert gc.isenabled() == (turn is gc.enable)


def ends_with_live_threads(folder):
    """A handler that runs after the op's own can still wait for such a thread's calls."""
    counts, kept = {}, tempfile.TemporaryFile()  # noqa: SIM115

    def wait_for_more():
        before = dict(counts)
        if not soon(lambda: all(counts[work] > before[work] for work in before)):
            os._exit(1)

    def repeat(work):
        while True:
            work()
            counts[work] = counts.get(work, 0) + 1

    atexit.register(wait_for_more)
    handle, op = new_handle(), op_builder.CPUAdamBuilder().load()
    op.create_adam(9, *(settings := (0.01, 0.9, 0.99, 1e-8, 0.0)), True, False)
    tensors = [torch.ones(256, 256).t() for _ in range(4)]
    works = [
        handle.get_block_size,
        lambda: (handle.async_pwrite(tensors[0], kept.fileno()), handle.wait()),
        lambda: op.adam_update(9, 1, *settings, True, *tensors),
    ]
    for work in works:
        threading.Thread(target=repeat, args=[work], daemon=True).start()
    assert soon(lambda: len(counts) == len(works))


def ends_with_tensors_kept(folder):
    op = op_builder.CPUAdamBuilder().load()
    op.zenflow_adam_register_group(op.zenflow_adam_create(1, []), *[torch.ones(8)] * 8)


def threads_follow_torch(folder):
    op = op_builder.CPUAdamBuilder().load()
    op.create_adam(1, 0.01, 0.9, 0.99, 1e-8, 0.0, True, False)
    tensors, counts = [torch.empty(1 << 16) for _ in range(4)], []
    for wanted in (1, 5):
        torch.set_num_threads(wanted)
        op.adam_update(1, 1, 0.01, 0.9, 0.99, 1e-8, 0.0, True, *tensors)
        with open("/proc/self/status") as status:
            counts += [int(line.split()[1]) for line in status if line.startswith("Threads")]
    assert counts[1] >= counts[0] + 4, counts


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    sys.setswitchinterval(1e-5)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:]:
            globals()[name](scratch)
