"""The lock by which the threads of one process take turns at loading ops."""

import os
import threading

LOCK = threading.RLock()

# A child would otherwise inherit it from a thread that it does not have, and wait for ever.
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )
