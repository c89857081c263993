"""A real Triton, with the helper that the factory builds from it, and a stand-in driver."""

import shutil
from dataclasses import replace

import pytest

from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.environment import TRITON_HELPER_SOURCE
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH
from opfactory.project import triton
from opfactory.project.layout import PAYLOAD, PYTHON_HEADERS, SITE, Layout
from opfactory.provision import pip, toolchain
from support import standins, tools


@pytest.fixture(scope="module")
def site(job):
    python = toolchain.python(job, standins.PYTHON)
    return pip.site(job, f"triton-3.9-{python.name}", "Triton", ["triton==3.9.*"], python).path


@pytest.fixture
def node(job, site, make_environment, tmp_path):
    layout = Layout(tmp_path / "project", host_arch(), "no-toolkit", None)
    tools_of_cell = toolchain.install(
        job, toolchain.specs(job.recipes, "cpu", host_arch()), host_arch()
    )
    headers = toolchain.python_headers(toolchain.python(job, standins.PYTHON))
    links = {
        "toolchain/gcc": tools_of_cell.prefixes["gcc"].path,
        SITE: site,
        PYTHON_HEADERS: headers,
    }
    for folder in ("toolchain", "home"):
        (layout.root / folder).mkdir(parents=True)
    for name, target in links.items():
        (layout.root / name).symlink_to(target)
    helper = triton.build_helper(job, layout)

    node = make_environment().put_loader().put(standins.binary(tmp_path, standins.target()))
    shutil.copytree(layout.root / PAYLOAD, node.site, dirs_exist_ok=True)
    manifest = Manifest.loads((node.site / MANIFEST_PATH).read_bytes())
    (node.site / MANIFEST_PATH).write_text(replace(manifest, triton=helper).dumps())
    (node.site / "triton.pth").write_text(str(site))
    node.variables["PATH"] = str(tmp_path / "nothing")
    return node


def launch(node, variables, **options):
    return node.run(node.python, "-B", tools.SUPPORT / "launch_kernel.py", env=variables, **options)


def test_a_kernel_reaches_its_launch_with_no_compiler(node, gpu_node):
    result = launch(node, gpu_node)
    assert "libcuda: launched fill on 3 blocks" in result.stderr
    assert result.stdout == f"{node.site}/ds_prebuilt_ops_bin/triton/cuda_utils.so\n"
    stock = launch(node, gpu_node | {"DS_PREBUILT_OPS": "off"}, status=1)
    assert "Failed to find C compiler" in stock.stderr


def test_a_triton_with_another_source_does_as_it_always_did(node, site, gpu_node):
    shutil.copytree(site / "triton", node.site / "triton")
    with (node.site / "triton" / TRITON_HELPER_SOURCE).open("a") as source:
        source.write("// changed\n")
    assert "Failed to find C compiler" in launch(node, gpu_node, status=1).stderr
