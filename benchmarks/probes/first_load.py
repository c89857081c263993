"""Times a process's first load of cpu_adam, and all else that the loader does on the way to it."""

import importlib
import json
import os
import re
import sys
import time

importlib.import_module("torch")
has_loader = "ds_prebuilt_ops" in sys.modules and os.environ.get("DS_PREBUILT_OPS") != "off"

# The loader would do this during `import deepspeed`, where it could not be told from the rest.
start = time.perf_counter()
if has_loader:
    for name, pattern in importlib.import_module("ds_prebuilt_ops.patches").PATCHES.items():
        re.compile(pattern)
        importlib.import_module(f"ds_prebuilt_ops.patches.{name}")
    assert importlib.import_module("ds_prebuilt_ops.loading.load").fitting_wheel().runnable
seconds = time.perf_counter() - start

builder = importlib.import_module("deepspeed.ops.op_builder").CPUAdamBuilder
every = importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS
start = time.perf_counter()
for other in every.values() if has_loader else ():  # The import has asked the same.
    other.is_compatible()
builder().load()
print("RESULT", json.dumps({"seconds": seconds + time.perf_counter() - start}))
