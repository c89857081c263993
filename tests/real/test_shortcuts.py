import re
import uuid
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.project import shared_pybind, shortcuts
from opfactory.project.object_cache import Keys
from opfactory.provision import pip
from opfactory.recipes import Recipes, Shortcut
from opfactory.verify import OpenWheel, verify
from support import tiny, tools

pytestmark = pytest.mark.slow

OPS = ["cpu_adam", "shm_comm", "async_io", "pin_memory"]

DESCRIBE = """
import ctypes, importlib.util, sys, torch
ctypes.CDLL(sys.argv[3], ctypes.RTLD_GLOBAL)  # As async_io's builder does with pin_memory.
spec = importlib.util.spec_from_file_location(*sys.argv[1:3])
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
for name, value in sorted(vars(module).items()):
    if not name.startswith("__"):
        members = vars(value) if isinstance(value, type) else {}
        print(name, value.__doc__, {key: member.__doc__ for key, member in members.items()})
"""


def test_ops_export_and_compute_what_they_do_when_built_the_plain_way(job, tmp_path, monkeypatch):
    tiny.write_matrix(tmp_path, "0.20.3", ops=OPS)
    cell = tiny.cell_of(job, tmp_path)
    stack = pipeline.fetch_cell(job, cell, HostBackend())

    def exports(name):
        wheel = OpenWheel.read(pipeline.make_wheel(job, cell, stack, HostBackend(), tmp_path))
        found = {"checks": verify(job, wheel, stack)}
        pip.unpack([wheel.path], tmp_path / name)
        for op in wheel.manifest.ops:
            for file in op.files.values():
                with (tmp_path / name / file).open("rb") as library:
                    found[file] = {
                        symbol.name
                        for symbol in ELFFile(library).get_section_by_name(".dynsym").iter_symbols()
                        if symbol["st_info"]["bind"] == "STB_GLOBAL" and symbol["st_size"]
                    }
            command = [
                stack.python,
                "-c",
                DESCRIBE,
                op.module,
                tmp_path / name / op.files["baseline"],
                next(tmp_path.glob(f"{name}/*/*/baseline/pin_memory*.so")),
            ]
            found[op.name] = tools.run(*command, base={"PYTHONPATH": stack.torch.parent}).stdout
            assert re.search(r"\) -> ", found[op.name])
        return wheel.files, found

    quick_files, quick = exports("quick")
    monkeypatch.setattr(Recipes, "shortcut", lambda *_: Shortcut())
    monkeypatch.setattr(shortcuts, "lean_headers", lambda *_: [])
    monkeypatch.setattr(shortcuts, "is_only_bindings", lambda *_: False)
    monkeypatch.setattr(shortcuts, "is_free_of_simd", lambda *_: False)
    monkeypatch.setattr(shortcuts, "without_unused_cuda", lambda flags, _: flags)
    plain_files, plain = exports("plain")
    assert quick_files != plain_files
    assert quick == plain


@pytest.mark.parametrize("broken", ["pybind11.cpp", "bindings.h"])
def test_a_cell_builds_although_the_shared_pybind11_does_not(job, tmp_path, monkeypatch, broken):
    stock, steps = shared_pybind.write_sources, []
    job = replace(job, progress=steps.append)

    def write_sources(home, layout):
        stock(home, layout)
        layout.write(f"{shared_pybind.FOLDER}/{broken}", b"#error another pybind11\n")

    monkeypatch.setattr(shared_pybind, "write_sources", write_sources)
    monkeypatch.setattr(shared_pybind, "FEWEST_OPS", 1)
    uncached = uuid.uuid4().hex
    monkeypatch.setattr(Keys, "of", lambda *_, **__: uncached)
    tiny.write_matrix(tmp_path, "0.20.3", ops=["cpu_adam"])
    cell = tiny.cell_of(job, tmp_path)
    stack = pipeline.fetch_cell(job, cell, HostBackend())
    wheel = OpenWheel.read(pipeline.make_wheel(job, cell, stack, HostBackend(), tmp_path))
    assert any("with fewer shortcuts" in step or "the plain way" in step for step in steps)
    assert all("run on a CPU" in row.checks for row in verify(job, wheel, stack))
