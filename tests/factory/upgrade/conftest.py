"""An operator's folder, in which `opfactory build` runs with a stand-in for the compiler."""

import hashlib
import json
import os
import sys
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

from opfactory import backends, cli, pipeline, published
from opfactory.ds_prebuilt_ops.spec.filenames import wheel_tag
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest, Op
from opfactory.ds_prebuilt_ops.spec.wheelfile import dist_info, write_wheel
from opfactory.index import open_static
from opfactory.project.metadata import core_metadata
from support import servers, standins


@dataclass
class Compiler:
    """An op's code depends on its name alone, but for the releases in ``code``."""

    code: dict = field(default_factory=dict)
    failed: dict = field(default_factory=dict)
    unknown: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)
    meanwhile: list = field(default_factory=list)
    """Each is called once, during a compile."""
    calls: int = 0

    def __call__(self, job, blueprint, backend, folder, wheel=None):
        if wheel:
            return wheel, standins.VERIFIED
        self.calls += 1
        cell, target = blueprint.cell, blueprint.target
        for release in self.errors.keys() & cell.releases:
            raise self.errors[release]
        ops, files = [], {}
        for release in cell.releases:
            for name in sorted(set(cell.ops) - set(self.failed.get(release, ()))):
                code = f"{name} {self.code.get(release, '')}".encode()
                path = f"{target.package}/{hashlib.sha256(code).hexdigest()[:8]}/{name}.so"
                files[path] = code
                op = Op(name, name, f"{name}.Builder", ["cpu"], [], {"baseline": path})
                ops.append(replace(op, releases=[release]) if target.is_portable else op)
        manifest = Manifest(
            loader="0.1.0",
            cell=target,
            revision=cell.revision,
            instruction_sets=["baseline"],
            cpu_probe=f"{target.package}/probe.so",
            gpu_arch=[],
            ops=ops,
            omitted={},
            hashes={path: hashlib.sha256(data).hexdigest() for path, data in files.items()},
            toolchain=[],
            source_sha256="",
            inputs=blueprint.inputs,
            releases={one: {} for one in cell.releases if target.is_portable},
            failed={one: self.failed[one] for one in cell.releases if one in self.failed},
            unknown={one: self.unknown[one] for one in cell.releases if one in self.unknown},
        )
        name, version = target.distribution, str(manifest.version)
        files[target.manifest_path] = manifest.dumps().encode()
        files[f"{dist_info(name, version)}/METADATA"] = core_metadata(manifest, [], job.recipes)
        files["noise"] = str(self.calls).encode()  # No two builds have the same bytes.
        wheel = write_wheel(folder, name, version, wheel_tag(target), files)
        if self.meanwhile:
            self.meanwhile.pop()()
        return wheel, standins.VERIFIED


@pytest.fixture
def pypi(monkeypatch):
    """The only index in pip's settings. ``files`` maps each name to whether it is yanked."""
    state = SimpleNamespace(files={}, status=200, requests=0)
    state.offer = lambda *versions, yanked=False: state.files.update(
        {f"deepspeed-{version}.tar.gz": yanked for version in versions}
    )

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.end_headers()
            for name, yanked in state.files.items():
                self.wfile.write(f'<a href="{name}" {"data-yanked" * yanked}>x</a>'.encode())

        def log_message(self, *arguments):
            pass

    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    with servers.in_thread(Pages) as host:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{host}/simple")
        yield state


@pytest.fixture
def site(tmp_path, monkeypatch, capsys, recipes, pypi):
    own = SimpleNamespace(compiler=Compiler(), recipes=recipes, lock=tmp_path / "matrix.lock")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("opfactory.recipes.load", lambda: own.recipes)
    monkeypatch.setattr(pipeline, "produce", own.compiler)
    monkeypatch.setattr(backends, "choose", lambda job, name: (None, "a stand-in"))
    monkeypatch.setattr(published, "_stock_wheel", lambda _, one: standins.deepspeed(tmp_path, one))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["opfactory", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        stdout, stderr = capsys.readouterr()
        assert status in (None, ending.value.code), stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr, status=ending.value.code)

    def matrix(kind="portable", name="matrix.yaml", **keys):
        stack = {"portable": ("any", "any"), "exact": ("3.12", "2.13.0")}[kind]
        usual = {"python": stack[0], "torch": stack[1], "cuda": "cpu", "arch": "x86_64"}
        usual |= {"deepspeed": "0.20.3", "ops": "cpu_adam", "revision": "auto"}
        Path(name).write_text(json.dumps(usual | keys))

    def wheels():
        records = open_static("dist").records().values()
        return sorted((one for one in records if one.binary), key=lambda one: one.binary.revision)

    own.run, own.matrix, own.wheels = run, matrix, wheels
    own.build = lambda *arguments, **options: run("build", "--matrix", *arguments, **options)
    own.revisions = lambda: [one.binary.revision for one in wheels()]
    own.yank = lambda number, *more: run("yank", "--only", f"revision={number}", *more)
    own.locked = lambda: json.loads(own.lock.read_text())["releases"]
    own.new_factory = lambda name: monkeypatch.setattr("opfactory.identity.of_factory", name.upper)
    return own
