"""One compile, with real ccache, g++ and Redis, on sources that take no time."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory.cache import Cache
from opfactory.errors import InputError
from opfactory.project import object_cache
from opfactory.project.layout import Layout
from opfactory.scripts import compile_object
from support import servers, tools

FILES = {"a.cpp": '#include "a.h"\nint a() { return ANSWER; }\n', "a.h": "#define ANSWER 1\n"}
PLAIN = ["g++", "-c", "a.cpp"]


@pytest.fixture
def make(job, tmp_path, monkeypatch):
    """Return a function that compiles in a new project. Each machine has a cache of its own."""
    program, steps = object_cache.install(job), []
    assert program
    monkeypatch.setattr(object_cache, "install", lambda _: program)
    tools.need("g++")

    def run(command=PLAIN, files=(), key="gcc", machine="one", status=0, plain=False):
        own = replace(job, cache=Cache(tmp_path / machine), progress=steps.append, plain=plain)
        root = tmp_path / f"project {len(list(tmp_path.glob('project*')))}"
        layout = Layout(root, "", None, None)
        step = {"output": "obj/a.o", "name": "a", "label": "a", "key": key, "command": command}
        for name, text in {**FILES, "step.json": json.dumps(step), **dict(files)}.items():
            layout.write(name, text.encode())
        for name in ("toolchain", "obj"):
            (root / name).mkdir()
        variables = object_cache.configure(own, layout)
        command = [sys.executable, compile_object.__file__, "step.json"]
        result = tools.run(
            *command, cwd=root, base={"PATH": os.defpath, **variables}, status=status
        )
        object_cache.warn_of_remote_failures(own, layout)
        said = result.stdout.rpartition("opfactory: ")[2].strip()
        return SimpleNamespace(said=said, root=root, warnings=steps)

    return run


def test_the_key_has_no_path_time_or_unread_file(make):
    first, second = make(), make(files={"unread.h": "int i;"})
    assert (first.said, second.said) == ("compiled a", "reused a")
    assert (first.root / "obj/a.o").read_bytes() == (second.root / "obj/a.o").read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {"files": {"a.h": "#define ANSWER 2\n"}},
        {"files": {"a.cpp": "int b;\n"}},
        {"key": "another gcc"},
        {"command": [*PLAIN, "-O3"]},
        {"command": [*PLAIN, "-Da=b"]},
        {"plain": True},
    ],
)
def test_the_key_has_all_that_changes_the_object(make, changes):
    make()
    assert make(**changes).said == "compiled a"


def test_a_macro_or_folder_that_a_file_never_reads_is_no_reason_to_compile(make):
    make()
    assert make([*PLAIN, "-D__ENABLE_CUDA__", "-Icuda"]).said == "reused a"


@pytest.mark.parametrize("added", ["b.h", "first/b.h", "first/limits.h", "first/wanted.h"])
def test_a_new_header_that_the_compiler_would_find_first(make, added):
    text = '#include "b.h"\n#include <limits.h>\n#if __has_include(<wanted.h>)\nint c;\n#endif\n'
    files, command = {"a.cpp": text, "second/b.h": "int b;\n"}, [*PLAIN, "-Ifirst", "-Isecond"]
    make(command, files)
    assert make(command, files | {added: "int added;\n"}).said == "compiled a"


def test_a_key_has_only_the_compilers():
    def keys(gcc="1", cuda="1", libraries="1", torch="2.13.0"):
        roles = {"gcc": gcc, "cuda": cuda, "libraries": libraries}
        packages = [{"role": k, "name": k, "sha256": v} for k, v in roles.items()]
        toolchain = SimpleNamespace(packages=packages)
        found = object_cache.Keys.of_cell(toolchain, torch)
        return [found.gcc, found.nvcc]

    def changed(**other):
        return [old != new for old, new in zip(keys(), keys(**other), strict=True)]

    assert changed(gcc="2") == [True, True]
    assert changed(torch="2.14.1") == [False, False]
    assert changed(cuda="2") == [False, True]
    assert changed(libraries="2") == [False, False]


@pytest.mark.parametrize(
    ("message", "killed"),
    [("Killed signal terminated program cc1plus", True), ("No space left on device", False)],
)
def test_a_compiler_that_was_killed_is_told_from_other_failures(make, message, killed):
    result = make(files={"a.cpp": f"#error {message}\n"}, status=1)
    assert not (result.root / "obj/a.o").exists()
    assert (result.root / compile_object.KILLED).exists() == killed


def test_a_damaged_entry_is_not_trusted(make, tmp_path):
    good = (make().root / "obj/a.o").read_bytes()
    entries = [path for path in tmp_path.glob("one/objects/*/*/*") if len(path.name) > 20]
    assert entries
    for path in entries:
        data = path.read_bytes()
        path.write_bytes(data[:-30] + bytes([data[-30] ^ 1]) + data[-29:])
    again = make()
    assert (again.said, (again.root / "obj/a.o").read_bytes()) == ("compiled a", good)


@pytest.mark.parametrize("kind", ["redis", "folder"])
def test_machines_share_objects(make, kind, request, tmp_path, monkeypatch):
    assert make().said == "compiled a"
    remote = request.getfixturevalue("redis") if kind == "redis" else str(tmp_path / "we shäre")
    monkeypatch.setenv(object_cache.REMOTE, remote)
    assert make().said == "reused a"  # And passes on what it had before there was a remote.
    assert (make(machine="two").said, make().warnings) == ("reused a", [])


def test_a_remote_that_is_down_or_misspelt(make, monkeypatch):
    monkeypatch.setenv(object_cache.REMOTE, f"redis://me:hunter2@127.0.0.1:{servers.free_port()}")
    result = make()
    assert result.said == "compiled a"
    assert "did not answer" in result.warnings[0]
    assert "hunter2" not in result.warnings[0]
    monkeypatch.setenv(object_cache.REMOTE, "cache:6379")
    with pytest.raises(InputError, match="Set it to redis://"):
        make()
