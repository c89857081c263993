"""Does the work in every_call.py, and prints a hash of each op's data.

Usage: interruptions.py BUILDER. It does the work once while it notes each Python frame that is
entered within an op, and then 20 times with a signal at a random moment of each call.
With NO_SIGNALS set it sends none, as DeepSpeed's own async_io can abort on one.
"""

import collections
import gc
import hashlib
import itertools
import json
import os
import random
import re
import resource
import signal
import sys
import threading
import time
import types
from pathlib import Path

sys.modules["triton"] = None  # Old releases start it at import, and that needs a real driver.

import every_call  # noqa: E402
import torch  # noqa: E402
from deepspeed.ops import op_builder  # noqa: E402

ROUNDS = 20
OPERATOR = "an operator"


class Frames:
    """On Python 3.10 and 3.11, a collection starts at every chance, and enters a frame."""

    def __init__(self):
        self.entered = set()

    def call(self, name, function, arguments):
        work, depth = itertools.starmap(function, [arguments]), 0

        def note(frame, event, called):
            nonlocal depth
            if called is next:
                depth += 1 if event == "c_call" else -1
            elif event == "call" and depth:
                self.entered.add(f"{frame.f_code.co_name} in {name}")

        def collecting(*_):
            pass

        thresholds = gc.get_threshold()
        gc.callbacks.append(collecting)
        # torch's dispatcher makes objects before an operator's kernel starts.
        gc.set_threshold(0 if name == OPERATOR else 1, 10**9)
        sys.setprofile(note)
        try:
            return next(work)
        finally:
            sys.setprofile(None)
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(collecting)


class Signals:
    """The handler raises, as Ctrl-C does. A call that has given no result is then made again."""

    def __init__(self):
        self.random, self.took = random.Random(0), collections.defaultdict(float)
        self.count, self.is_armed = 0, False
        signal.signal(signal.SIGALRM, self.handle)

    def handle(self, *_):
        if self.is_armed:
            self.is_armed = False
            self.count += 1
            raise KeyboardInterrupt

    def call(self, name, function, arguments):
        if os.getenv("NO_SIGNALS") or threading.current_thread() is not threading.main_thread():
            return function(*arguments)
        results, start = [], time.perf_counter()
        delay = 1e-6 + self.random.random() * self.took[name]
        while not results:
            try:
                try:
                    self.is_armed = True
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    # No bytecode runs between the op's end and the note of its result.
                    results.extend(itertools.starmap(function, [arguments]))
                finally:
                    self.is_armed = False
            except KeyboardInterrupt:
                delay = 0
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.took[name] = time.perf_counter() - start
        return results[0]


def watched(thing, watcher, counts):
    """Return a copy of a module or an object, whose calls all go through the watcher."""

    def watch(function, name=OPERATOR):
        def call(*arguments):
            counts[name] += 1
            result = watcher.call(name, function, arguments)
            return watched(result, watcher, counts) if isinstance(function, type) else result

        return call

    found = {name: getattr(thing, name) for name in dir(thing) if not name.startswith("__")}
    found.pop("_pybind11_conduit_v1_", None)
    for name, value in found.items():
        if callable(value) and not hasattr(value, "__members__"):
            counts[name] += 0
            found[name] = watch(value, name)
    return types.SimpleNamespace(**found, watch=watch, itself=thing)


def as_bytes(data):
    if isinstance(data, (list, tuple)):
        return b"".join(map(as_bytes, data))
    if isinstance(data, torch.Tensor):
        return data.contiguous().view(torch.uint8).numpy().tobytes()
    return repr(data).encode()


def outcome(builder):
    op, frames, signals, counts = builder.load(), Frames(), Signals(), collections.Counter()
    work = getattr(every_call, builder.NAME, None)
    if torch.cuda.is_available():
        work = getattr(every_call, f"{builder.NAME}_on_gpu", work)
    found = hashlib.sha256()
    for watcher in [frames, *[signals] * ROUNDS]:
        for data in work(watched(op, watcher, counts)):
            found.update(as_bytes(data))
    return {
        "op": builder.NAME,
        "file": op.__file__,
        "hashes": found.hexdigest(),
        "frames": sorted(frames.entered),
        "uncalled": sorted(name for name, count in counts.items() if not count),
        "signals": signals.count,
        "locked": int(re.search(r"VmLck:\s*(\d+)", Path("/proc/self/status").read_text())[1]),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP's threads do not survive the fork that makes a second rank.
    resource.setrlimit(
        resource.RLIMIT_CPU, (240, 240)
    )  # A rank without its peer would spin for ever.
    print(f"\nRESULT {json.dumps(outcome(getattr(op_builder, sys.argv[1])()))}", flush=True)
