"""An image like NVIDIA's: no venv, the system's Python, a torch of its own, and pip constrained.

Its containers have no network. They get the tests' cache, and a folder with the factory's needs.
"""

import re
import sys
import uuid
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory import matrix, pipeline
from opfactory.backends import HostBackend
from opfactory.provision import stack, toolchain
from support import containers, real, tools

pytestmark = pytest.mark.slow

SYSTEM = "localhost/opfactory-test-python:1"
TORCH = "2.13.0a0+b4e4ee8.nv26.11"


@pytest.fixture(scope="module")
def vendor(podman, job, tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vendor")
    if podman("image", "exists", SYSTEM, status=None).returncode:
        packages = ["python3", "python3-pip", "python-is-python3"]
        podman("import", containers.minimal_system(folder, *packages), SYSTEM)
    release = podman("run", "--rm", "--network=none", SYSTEM, "python", "-V").stdout.split()[1]
    version = release.rpartition(".")[0]

    cell = matrix.lone_portable_cell("0.20.3", [], [], False, job.recipes)
    built_on = pipeline.fetch_cell(job, cell, HostBackend())
    target = replace(cell.target("2.28"), python=version, torch="2.13.0")
    torch, *others = stack.install(job, built_on.source, target).paths
    shared = folder / "shared"
    shared.mkdir()
    tools.run("cp", "-rs", torch, shared / "torch")
    text = (torch / "torch/version.py").read_text().replace("2.13.0+cpu", TORCH)
    (shared / "torch/torch/version.py").unlink()
    (shared / "torch/torch/version.py").write_text(text)
    download = ["download", "--dest", shared / "wheels", tree, "hatchling"]
    download += ["--python-version", release, "--only-binary=:all:"]
    tools.run(sys.executable, "-m", "pip", "--python", toolchain.python(job, version), *download)
    (shared / "uv.toml").write_text(f'no-index = true\nfind-links = ["{shared}/wheels"]\n')

    (folder / "context").mkdir()
    (folder / "context/stack.pth").write_text("\n".join(map(str, [shared / "torch", *others])))
    (folder / "context/Dockerfile").write_text(f"""
        FROM {SYSTEM}
        COPY stack.pth /usr/local/lib/python{version}/dist-packages/
        RUN echo 'torch=={TORCH}' > /constraint.txt && echo 'pydantic<2' >> /constraint.txt
        ENV PIP_CONSTRAINT=/constraint.txt PIP_BREAK_SYSTEM_PACKAGES=1 TORCH_CUDA_ARCH_LIST=9.0+PTX
        ENV PIP_NO_INDEX=1 PIP_FIND_LINKS={shared}/wheels UV_CONFIG_FILE={shared}/uv.toml
        ENV OPFACTORY_CACHE={job.cache.root} PATH=/usr/local/bin:/usr/bin:/bin
    """)
    image = f"localhost/opfactory-test-{uuid.uuid4().hex}"
    podman("build", "--network=none", "--tag", image, folder / "context")
    volumes = [f"--volume={path}:{path}" for path in (job.cache.root, shared)]
    yield SimpleNamespace(image=image, flags=["--network=none", *volumes])
    podman("rmi", "--force", image, f"{image}-ops", status=None)


def test_the_readmes_line_works_there(podman, vendor, tree):
    line = re.search(r"(?m)^uvx --from \. .*", (tree / "README.md").read_text())[0]
    programs = [f"--volume={tools.need(name)}:/usr/local/bin/{name}" for name in ("uv", "uvx")]
    flags = [*vendor.flags, *programs, f"--volume={tree}:/clone", "--workdir=/clone"]
    script = f"{line}\npython /clone/load_ops.py CPUAdamBuilder"
    (tree / "load_ops.py").write_text((tools.SUPPORT / "load_ops.py").read_text())
    said = podman("run", "--rm", *flags, vendor.image, "sh", "-ec", script).stdout
    assert f"fits DeepSpeed 0.20.3, torch {TORCH}" in " ".join(said.split())
    assert "No problem found." in said
    assert "/dist-packages/ds_prebuilt_ops_portable/" in said.splitlines()[-1]


def test_the_example_dockerfile_leaves_the_ops_and_no_factory(podman, vendor, tree):
    flags = [f"--file={tools.REPOSITORY}/examples/Dockerfile", f"--build-arg=BASE={vendor.image}"]
    built = podman("build", *vendor.flags, *flags, f"--tag={vendor.image}-ops", tree)
    assert built.stdout.count("No problem found.") == 2
    script = "pip list && ! ls /factory && ds-prebuilt-ops selftest --best-only"
    said = podman("run", "--rm", *vendor.flags, f"{vendor.image}-ops", "sh", "-c", script).stdout
    assert "opfactory" not in said
    assert "\nPassed: " in said


def test_the_portable_wheel_is_the_same_from_a_container(podman, opfactory, tmp_path):
    cell = (
        "{deepspeed: 0.20.3, python: any, torch: any, cuda: 12.8, gpu_arch: 9.0, ops: fused_lion}"
    )
    (tmp_path / "matrix.yaml").write_text(cell)
    for backend in ("container", "host"):
        opfactory("build", "--plain", "--backend", backend, "--out", backend, cwd=tmp_path)
    wheels = (real.wheel_in(tmp_path / backend).path for backend in ("container", "host"))
    assert len({path.read_bytes() for path in wheels}) == 1


def test_an_exact_async_io_passes_its_check_under_podmans_seccomp(podman, opfactory, tmp_path):
    cell = "{deepspeed: 0.20.3, python: current, torch: 2.13.0, cuda: cpu, ops: async_io}"
    (tmp_path / "matrix.yaml").write_text(cell)
    built = opfactory("build", "--backend", "container", cwd=tmp_path)
    assert "again in localhost/opfactory-verify" in built.stderr
