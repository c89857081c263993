"""In each of many fresh processes, threads make optimizers at once while the main one forks."""

import os
import signal
import sys
import threading

import torch._dynamo
from deepspeed.ops.adam import DeepSpeedCPUAdam


def in_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        try:
            os._exit(not work())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


# Made ahead, so that no fork comes while a thread is inside torch's C++ and may hold its locks.
PARAMETER = torch.zeros(1)


def load():
    return DeepSpeedCPUAdam([PARAMETER]).ds_opt_adam


def race():
    ops = []
    threads = [threading.Thread(target=lambda: ops.append(load())) for _ in range(8)]
    for thread in threads:
        thread.start()
    can_fork = in_child(lambda: load().create_adam)
    for thread in threads:
        thread.join()
    is_one = len(ops) == 8 and len(set(ops)) == 1 and ops[0].create_adam
    return can_fork and is_one and "cpuinfo" not in sys.modules


sys.setswitchinterval(1e-6)
print(sum(not in_child(race) for _ in range(50)), "broken")
