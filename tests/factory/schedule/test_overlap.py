import itertools
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from opfactory.project.gencode import flags_for
from opfactory.schedule import overlap
from opfactory.scripts import compile_object
from support import tools


def test_the_cells_of_one_torch_are_built_together():
    axes = itertools.product(["0.19", "0.20"], ["3.11", "3.12"], ["2.13", "2.14"], ["cpu", "13.0"])
    cells = [SimpleNamespace(ds=d, python=p, torch=t, cuda=c, arch="") for d, p, t, c in axes]
    ordered = overlap.by_downloads(cells)
    assert sorted(map(id, ordered)) == sorted(map(id, cells))
    for key, groups in (
        (lambda c: (c.torch, c.cuda), 4),
        (lambda c: (c.torch, c.cuda, c.python), 8),
    ):
        assert len(list(itertools.groupby(ordered, key))) == groups


@pytest.mark.parametrize(
    ("jobs", "cells", "expected"), [(1, 9, 1), (2, 9, 3), (2, 1, 1), (64, 99, 8)]
)
def test_how_many_cells_run_at_once(monkeypatch, jobs, cells, expected):
    monkeypatch.setenv("OPFACTORY_JOBS", str(jobs))
    assert overlap.cells_at_once(cells) == expected


def test_cells_overlap_and_each_result_arrives():
    meeting, results = threading.Barrier(3, timeout=60), []
    overlap.run([meeting.wait] * 6, 3, results.append)
    assert sorted(results) == [0, 0, 1, 1, 2, 2]


def test_an_interrupt_ends_the_other_cells_and_nothing_else(job):
    started, cleaned, running = [], [], threading.Event()

    def long():
        started.append(True)
        command = ["sh", "-c", "echo; exec sleep 600"]
        try:
            job.log.run("waiting", command, env=os.environ, on_line=lambda _: running.set())
        finally:
            cleaned.append(job.log.run("cleaning up", ["echo"], env=os.environ))

    def interrupt(_):
        raise KeyboardInterrupt

    callers_own = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with callers_own, pytest.raises(KeyboardInterrupt):
        overlap.run([long, lambda: running.wait(60), *[long] * 9], 2, interrupt)
    assert callers_own.returncode == 0
    assert len(cleaned) == len(started) <= 2
    assert job.log.run("afterwards", ["echo", "works"], env=os.environ) == "works\n"


def test_all_cells_together_run_no_more_compiles_than_one_would(job, tmp_path, monkeypatch):
    monkeypatch.setenv("OPFACTORY_JOBS", "2")
    compiler = ["sh", "-c", "echo 1 >> marks; sleep 0.3; echo -1 >> marks"]

    def make(number):
        step = {"output": "a.o", "name": str(number), "label": "a", "key": "", "command": compiler}
        (tmp_path / f"{number}.json").write_text(json.dumps(step))
        command = [sys.executable, compile_object.__file__, f"{number}.json"]
        tools.run(*command, cwd=tmp_path, env={compile_object.TURNS: shared.turns})

    with overlap.taking_turns(job) as shared, ThreadPoolExecutor(6) as pool:
        list(pool.map(make, range(6)))
    marks = list(map(int, (tmp_path / "marks").read_text().split()))
    assert len(marks) == 12
    assert max(itertools.accumulate(marks)) <= 2


@pytest.mark.parametrize(("jobs", "flag"), [(2, ""), (6, "--threads=3"), (64, "--threads=4")])
def test_nvcc_gets_a_thread_for_each_gpu_from_spare_slots(job, tmp_path, monkeypatch, jobs, flag):
    monkeypatch.setenv("OPFACTORY_JOBS", str(jobs))
    gpus = flags_for(["7.0", "8.0", "9.0", "12.0+PTX"])
    compiler = ["sh", "-c", 'printf %s "$NVCC_APPEND_FLAGS" > flags', *gpus]
    step = {"output": "a.o", "name": "a", "label": "a", "key": "", "command": compiler}
    (tmp_path / "step.json").write_text(json.dumps(step))
    with overlap.taking_turns(job) as shared:
        command = [sys.executable, compile_object.__file__, "step.json"]
        tools.run(*command, cwd=tmp_path, env={compile_object.TURNS: shared.turns})
    assert (tmp_path / "flags").read_text() == flag


def test_neighbouring_releases_are_not_built_at_once(monkeypatch):
    monkeypatch.setenv("OPFACTORY_JOBS", "2")
    cells = [SimpleNamespace(ds=n, python="", torch="", cuda="", arch="") for n in range(8)]
    assert [cell.ds for cell in overlap.by_downloads(cells)] == [0, 3, 6, 1, 4, 7, 2, 5]
