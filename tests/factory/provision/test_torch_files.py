import pytest

from opfactory.provision import pip, torch_files
from support import standins


@pytest.mark.parametrize(
    "name", ["lib/libtorch_cpu.so", "lib/libtorch_cuda.so", "include/ATen/a.h", "include/new.h"]
)
def test_a_changed_or_added_file_makes_another_torch_that_is_not_pytorchs(tmp_path, name):
    files = {f"torch/{name}": b"1" for name in ("lib/libtorch_cpu.so", "include/ATen/a.h")}
    pip.unpack([standins.package(tmp_path, "torch", "2.13.0", files)], tmp_path / "site")
    torch = tmp_path / "site/torch"
    before = torch_files.hashes(torch)
    assert torch_files.are_as_installed(torch, before)
    (torch / name).write_text("2")
    assert torch_files.hashes(torch) != before
    assert not torch_files.are_as_installed(torch, torch_files.hashes(torch))


def test_headers_behind_a_link_count(tmp_path):
    for folder in ("torch/include", "include/ATen"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "include/ATen/a.h").touch()
    (tmp_path / "torch/include/ATen").symlink_to(tmp_path / "include/ATen")
    assert list(torch_files.hashes(tmp_path / "torch")) == ["include/ATen/a.h"]
