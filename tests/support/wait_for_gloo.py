"""Keeps a job on CPU ranks alive until gloo's threads have freed the last collective's tensors.

They take the GIL for that, and if Python is shutting down by then, the process aborts with
"terminate called without an active exception": https://github.com/pytorch/pytorch/issues/190489.
Neither a barrier nor destroy_process_group() waits for them.
"""

import atexit
import os
import sys
import time


def is_busy(thread):
    """Reading releases the GIL, so a thread that waits for it shows as running."""
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb") as stat:
            return b"(pt_gloo_runloop) R" in stat.read()
    except OSError:  # It has ended.
        return False


@atexit.register
def wait():
    while "torch.distributed" in sys.modules and any(map(is_busy, os.listdir("/proc/self/task"))):
        time.sleep(0.01)
