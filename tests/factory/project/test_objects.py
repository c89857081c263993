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
PLAIN = [["g++", "-c", "a.cpp"]]


@pytest.fixture
def make(job, tmp_path, monkeypatch):
    """Return a function that compiles in a new project. Each machine has a cache of its own."""
    program, steps = object_cache.install(job), []
    assert program
    monkeypatch.setattr(object_cache, "install", lambda _: program)
    tools.need("g++")

    def run(*ways, files=(), key="gcc", machine="one", status=0, **more):
        own = replace(job, cache=Cache(tmp_path / machine), progress=steps.append)
        root = tmp_path / f"project {len(list(tmp_path.glob('project*')))}"
        layout = Layout(root, "", None, None)
        step = {"output": "a.o", "label": "a", "key": key, "ways": ways or [PLAIN], **more}
        step["combine"] = ["g++", "-r", "-nostdlib"]
        for name, text in {**FILES, "step.json": json.dumps(step), **dict(files)}.items():
            layout.write(name, text.encode())
        (root / "toolchain").mkdir()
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
    assert (first.root / "a.o").read_bytes() == (second.root / "a.o").read_bytes()


@pytest.mark.parametrize(
    ("ways", "changes"),
    [
        ([PLAIN], {"files": {"a.h": "#define ANSWER 2\n"}}),
        ([PLAIN], {"files": {"a.cpp": "int b;\n"}}),
        ([PLAIN], {"key": "another gcc"}),
        ([[["g++", "-O3", "-c", "a.cpp"]]], {}),
        ([[["g++", "-DX", "-c", "a.cpp"]]], {}),
    ],
)
def test_the_key_has_all_that_changes_the_object(make, ways, changes):
    make()
    assert make(*ways, **changes).said == "compiled a"


def test_a_key_has_only_the_compilers_and_the_torch_that_a_file_uses(recipes):
    def keys(gcc="1", cuda="1", libraries="1", torch="2.13.0"):
        roles = {"gcc": gcc, "cuda": cuda, "libraries": libraries}
        packages = [{"role": k, "name": k, "sha256": v} for k, v in roles.items()]
        toolchain = SimpleNamespace(packages=packages)
        found = object_cache.Keys.of_cell(toolchain, torch, recipes.native)
        return [found.of(False, False), found.of(False, True), found.of(True, False)]

    def changed(**other):
        return [old != new for old, new in zip(keys(), keys(**other), strict=True)]

    assert changed(gcc="2") == [True, True, True]
    assert changed(torch="2.14.1") == [False, True, False]
    assert changed(cuda="2") == [False, False, True]
    assert changed(libraries="2") == [False, False, False]


def test_files_that_do_not_merge_are_compiled_apart_and_not_tried_again(make, tmp_path):
    files = {f"{name}.cpp": f"static int clash; int {name}() {{ return clash; }}" for name in "ab"}
    files["merged.cpp"] = '#include "a.cpp"\n#include "b.cpp"\n'
    ways = [["g++", "-c", "merged.cpp"]], [["g++", "-c", f"{name}.cpp"] for name in "ab"]
    first = make(*ways, files=files)
    assert first.said == "compiled a, the plain way"
    assert all(name in (first.root / "a.o").read_bytes() for name in (b"_Z1av", b"_Z1bv"))
    assert make(*ways, files=files).said == "reused a"


@pytest.mark.parametrize(
    ("message", "killed"),
    [("Killed signal terminated program cc1plus", True), ("No space left on device", False)],
)
def test_a_fault_of_the_machine_does_not_lead_to_the_plain_way(make, message, killed):
    failing = [["g++", "-c", "fails.cpp"]]
    result = make(failing, PLAIN, files={"fails.cpp": f"#error {message}\n"}, status=1)
    assert not (result.root / "a.o").exists()
    assert (result.root / compile_object.KILLED).exists() == killed


def test_a_damaged_entry_is_not_trusted(make, tmp_path):
    good = (make().root / "a.o").read_bytes()
    entries = [path for path in tmp_path.glob("one/objects/*/*/*") if len(path.name) > 20]
    assert entries
    for path in entries:
        data = path.read_bytes()
        path.write_bytes(data[:-30] + bytes([data[-30] ^ 1]) + data[-29:])
    again = make()
    assert (again.said, (again.root / "a.o").read_bytes()) == ("compiled a", good)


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


def test_a_way_whose_object_fails_its_trial_is_passed_over_each_time(make):
    lacking = '__attribute__((visibility("hidden"))) int b(); int a() { return b(); }'
    ways, files = ([["g++", "-c", "lacks.cpp"]], PLAIN), {"lacks.cpp": lacking}
    trial = ["g++", "-shared", "-o", "a.so", "a.o"]
    for said in ("compiled a, the plain way", "reused a"):
        result = make(*ways, files=files, trial=trial)
        assert result.said == said
        assert b"_Z1bv" not in (result.root / "a.o").read_bytes()


def test_a_precompiled_header_is_made_only_for_a_file_that_has_to_be_compiled(make):
    header = {"output": "a.gch", "name": "header", "label": "header", "key": "gcc"}
    header["ways"] = [[["g++", "-x", "c++-header", "-c", "a.h"]]]
    runs = [make(files={"a.gch.json": json.dumps(header)}, after="a.gch") for _ in range(2)]
    assert [(run.root / "a.gch").exists() for run in runs] == [True, False]


def test_an_object_that_another_cell_made_the_plain_way_does_not_replace_a_shortcut(make):
    make(PLAIN)
    quick = make([["g++", "-c", "quick.cpp"]], PLAIN, files={"quick.cpp": "int quick;\n"})
    assert quick.said == "compiled a"
    assert b"quick" in (quick.root / "a.o").read_bytes()
