"""Publishers in processes of their own. They are forked, so the factory is imported only once.

python publishers.py together INDEX WHEEL...
python publishers.py killed INDEX WHEEL
"""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from opfactory import recipes
from opfactory.cache import Cache
from opfactory.index import open_index
from opfactory.index.s3 import S3Store
from opfactory.job import Job
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel

FORK = multiprocessing.get_context("fork")


def together(job, location, *wheels):
    """Publish each wheel from its own process, all at once."""
    if location.startswith("s3://"):
        make_requests_atomic()
    barrier = FORK.Barrier(len(wheels))

    def publish(wheel):
        opened, index = OpenWheel.read(Path(wheel)), open_index(job, location)
        barrier.wait(timeout=600)
        publish_wheel(job, opened, index)

    processes = [FORK.Process(target=publish, args=(wheel,)) for wheel in wheels]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


def make_requests_atomic():
    """S3 tests a write's condition and writes in one step. moto's threads do not."""
    import s3fs  # noqa: F401  Before the fork, so that it is imported once.

    lock = FORK.Lock()

    def alone(method):
        def locked(*arguments, **options):
            with lock:
                return method(*arguments, **options)

        return locked

    for name in ("_get", "_put", "names"):
        setattr(S3Store, name, alone(getattr(S3Store, name)))


def killed(job, location, wheel):
    """Kill a publisher at each moment in turn, each in a copy of the index. Print the copies."""

    def publish(copy, moment):
        die_at(moment, str(copy))
        publish_wheel(job, OpenWheel.read(Path(wheel)), open_index(job, str(copy)))

    moments = itertools.count()
    while True:
        moment = next(moments)
        copy = shutil.copytree(location, f"{location}-{moment}")
        process = FORK.Process(target=publish, args=(copy, moment))
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            return process.exitcode
        print(copy, flush=True)


def die_at(moment, root):
    """The moments are ten bytes into each file that is written, and just before each rename."""
    moments = itertools.count()

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, details):
        writes = event == "open" and details[2] & os.O_WRONLY
        changes_index = (writes or event == "os.rename") and str(details[0]).startswith(root)
        if changes_index and next(moments) == moment:
            if not writes:
                die()
            signal.signal(signal.SIGXFSZ, die)
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    sys.addaudithook(watch)


if __name__ == "__main__":
    job = Job.start("tests-publishers", recipes.load(), Cache.open(), lambda message: None)
    sys.exit({"together": together, "killed": killed}[sys.argv[1]](job, *sys.argv[2:]))
