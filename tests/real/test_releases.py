"""For each DeepSpeed release in matrix.yaml, and without compiling."""

import json
import re
from dataclasses import replace

import pytest

from opfactory import matrix, pipeline, recipes
from opfactory.backends import HostBackend
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops import __version__
from opfactory.ds_prebuilt_ops.loading.sources import changed_file
from opfactory.ds_prebuilt_ops.spec import builder_flags, stock_flags
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from opfactory.ds_prebuilt_ops.spec.environment import builders_fingerprint, read_deepspeed
from opfactory.ds_prebuilt_ops.spec.names import BINARY_PACKAGE, MANIFEST_PATH
from opfactory.provision import deepspeed, pip
from support import real, standins, tools

MATRIX = matrix.read(tools.REPOSITORY / "matrix.yaml", "exact", recipes.load())


@pytest.mark.parametrize("release", MATRIX.axes["deepspeed"], ids=str)
def test_the_compile_commands_are_found_and_the_loader_attaches(release, job, cpu_probe, tmp_path):
    axes = {"python": standins.PYTHON, "torch": "2.13.0", "cuda": "cpu", "arch": host_arch()}
    cell = matrix.lone_cell({"deepspeed": release, **axes}, [], ["training"], 1, job.recipes)
    stack = pipeline.fetch_cell(job, cell, HostBackend())
    with real.project_of(job, cell) as project:
        root, manifest = project.layout.root, project.manifest
        graph = "".join(
            path.read_text() for path in [root / "build.ninja", *root.glob("obj/*.json")]
        )
    assert {op.name for op in manifest.ops} == set(cell.ops)
    # What the loader compares must be in the DeepSpeed that pip installs.
    installed = read_deepspeed(stack.paths[1] / "deepspeed")
    assert "ops/csrc/includes/cpu_adam.h" in {name for op in manifest.ops for name in op.sources}
    assert not any(changed_file(op, manifest.target, installed) for op in manifest.ops)
    assert manifest.target.deepspeed_fingerprint == installed.fingerprint
    assert manifest.builders_fingerprint == builders_fingerprint(
        installed.folder / "ops/op_builder"
    )
    assert re.search(r"source/csrc/\S*cpu_adam_impl\.cpp", graph)
    assert re.search(r"toolchain/libraries/lib/libaio\.so", graph)
    assert "native" not in re.findall(r"-m(?:arch|cpu)=(\S+)", graph)
    assert str(job.cache.root) not in graph

    # A wheel with that manifest, and a stand-in for the one op that gets loaded.
    tools.run(stack.python, "-m", "venv", "--without-pip", tmp_path)
    site = next(tmp_path.glob("lib/python*/site-packages"))
    stack.expose_in(site)
    pip.unpack([write_loader_wheel(tmp_path, __version__)], site)
    (site / BINARY_PACKAGE).mkdir()
    (site / BINARY_PACKAGE / "__init__.py").touch()
    (site / "standin.py").touch()
    (site / manifest.cpu_probe).write_bytes(cpu_probe)
    ops = [replace(op, files={"baseline": "standin.py"}) for op in manifest.ops]
    (site / MANIFEST_PATH).write_text(replace(manifest, ops=ops).dumps())
    command = [tmp_path / "bin/python", tools.SUPPORT / "load_ops.py", "CPUAdamBuilder"]
    found = json.loads(tools.run(*command, base={"HOME": tmp_path}).stdout.splitlines()[-1])
    assert found["CPUAdamBuilder"] == {"compatible": True, "load": str(site / "standin.py")}


def test_reading_a_builders_flags_looks_at_no_machine(job, tmp_path):
    """Otherwise a portable op would be refused on a node that has nvcc."""
    axes = {"python": standins.PYTHON, "torch": "2.13.0", "cuda": "cpu", "arch": host_arch()}
    releases = MATRIX.axes["deepspeed"]
    cell = matrix.lone_cell({"deepspeed": releases[0], **axes}, [], ["cpu_adam"], 1, job.recipes)
    stack = pipeline.fetch_cell(job, cell, HostBackend())
    trees = [deepspeed.fetch(job, release).tree for release in releases]
    script = [stack.python, tools.SUPPORT / "flags_of_builders.py", builder_flags.__file__]
    variables = {"HOME": tmp_path, "PYTHONPATH": stack.torch.parent, "PYTHONDONTWRITEBYTECODE": 1}
    output = tools.run(*script, *trees, base=variables).stdout
    answers = [json.loads(line) for line in re.findall("(?m)^RESULT (.*)", output)]
    for release, flags in zip(releases, answers, strict=True):
        assert [answer for answer in flags.values() if isinstance(answer, str)] == []
        assert "sources:csrc/adam/cpu_adam_impl.cpp" in str(flags)
        # Older wheels are judged by this table.
        for builder, words in flags.items():
            assert stock_flags.are_of(release.version, builder, words), (release, builder)
