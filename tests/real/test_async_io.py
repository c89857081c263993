import pytest

from opfactory.cell import Release
from opfactory.provision import deepspeed, stack
from opfactory.verify import clean_room
from support import real, tools


@pytest.mark.slow
def test_the_check_of_async_io_does_not_hang_on_one_core(opfactory, job, tmp_path):
    """There, this release's handle deadlocks in its destructor about every other time."""
    cell = {"deepspeed": "0.18.1", "torch": "2.13.0+cpu", "ops": "async_io"}
    wheel = real.build(opfactory, tmp_path, **cell).wheel
    installed = stack.install(job, deepspeed.fetch(job, Release("0.18.1")), wheel.manifest.target)
    code = (
        "import os, signal\n"
        "from ds_prebuilt_ops.checks import isolation, memory\n"
        "from ds_prebuilt_ops.loading import load\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "op = load.load('async_io', 'cpu.async_io.AsyncIOBuilder')\n"
        "def check(): signal.alarm(60); memory.async_io(op, 'cpu'); return 'ran'\n"
        "for _ in range(20): assert isolation.isolated(check)[0] != 'failed'"
    )
    tools.run(clean_room.make(job, installed, tmp_path, wheel.path), "-c", code)
