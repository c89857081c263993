import json
import sys
import zipfile
from dataclasses import replace

import pytest
from packaging.version import Version

from opfactory.ds_prebuilt_ops.errors import ManifestError
from opfactory.ds_prebuilt_ops.resolver.rank import Candidate, NoFitError, fitting
from opfactory.ds_prebuilt_ops.spec import environment
from opfactory.ds_prebuilt_ops.spec.fit import differences
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH, BinaryVersion
from support import standins
from support.standins import target


@pytest.fixture
def installed(tmp_path):
    def read(torch="2.13.0+cpu", deepspeed="0.20.2", kernel=b"", **options):
        for wheel in (
            standins.torch(tmp_path, torch, **options),
            standins.deepspeed(tmp_path, deepspeed, kernel),
        ):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tmp_path)
        return environment.with_packages(tmp_path / "torch", tmp_path / "deepspeed", sys.executable)

    return read


def what_differs(cell, here):
    return [difference.what for difference in differences(cell, here)]


@pytest.mark.parametrize(
    ("version", "text"),
    [
        (BinaryVersion("0.20.3", "2.14.1", "13.0", 2), "1+ds.0.20.3.torch.2.14.1.cu.130.2"),
        (BinaryVersion("0.20.3", "2.13.0", "cpu", 1), "1+ds.0.20.3.torch.2.13.0.cpu.1"),
        (
            BinaryVersion("0.20.4", "2.10.0a0", "12.8", 1, "00123456", "0abc"),
            "1+ds.0.20.4.fork.x00123456.torch.2.10.0a0.build.x0abc.cu.128.1",
        ),
    ],
)
def test_a_version_survives_an_installers_normalising(version, text):
    assert str(version) == str(Version(text)) == text
    assert BinaryVersion.parse(text) == version


def test_versions_sort_by_their_numbers():
    ordered = [
        ("2.9.1", "cpu", 1),
        ("2.9.1", "12.8", 2),
        ("2.9.1", "12.8", 10),
        ("2.10.0", "12.8", 1),
    ]
    versions = [Version(str(BinaryVersion("0.20.3", *row))) for row in ordered]
    assert sorted(versions) == versions


def test_fit_is_read_from_torchs_own_file(installed):
    assert what_differs(target(cuda="13.0"), installed("2.13.0", cuda="13.0")) == []
    assert what_differs(target(), installed("2.13.0", cuda="13.0")) == ["torch's flavour"]
    assert what_differs(target(), installed("2.13.0", commit="Unknown")) == ["torch's commit"]
    assert what_differs(target(), installed("2.13.1+cpu", "0.20.3")) == ["torch", "DeepSpeed"]


def test_a_fork_that_differs_only_in_its_builders_is_not_chosen_for_the_release(installed):
    here = installed()
    fork = target(deepspeed_is_release=False, deepspeed_fingerprint=here.deepspeed.fingerprint)
    release, theirs = Candidate(target(), 1), Candidate(replace(fork, deepspeed_builders="0"), 1)
    ours = Candidate(replace(fork, deepspeed_builders=here.deepspeed.builders), 1)
    assert fitting([release, theirs, ours], here) == [ours, release]


def test_the_old_cxx_abi_does_not_fit_the_new(installed, tmp_path):
    cmake = tmp_path / "torch/share/cmake/Torch/TorchConfig.cmake"
    cmake.parent.mkdir(parents=True)
    cmake.write_text('set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=0")')
    assert what_differs(target(), installed()) == ["torch's C++ ABI"]
    assert what_differs(target(cxx11_abi=False), installed()) == []


def test_a_checkout_fits_only_with_the_same_op_sources(installed):
    release = target(deepspeed_fingerprint=installed().deepspeed.fingerprint)
    fork = replace(release, deepspeed_is_release=False)
    assert what_differs(release, installed(deepspeed="0.20.2+abc123")) == []
    assert what_differs(release, installed(deepspeed="0.20.2+abc123", kernel=b"edited"))
    assert what_differs(fork, installed(kernel=b"edited"))


def test_a_wheel_for_an_exact_build_wins_there_and_fits_nowhere_else(installed, tmp_path):
    stock = Candidate(target(), 5)
    exact = Candidate(target(torch_fingerprint=installed().torch.fingerprint), 1)
    assert fitting([stock, exact], installed()) == [exact, stock]
    (tmp_path / "torch/lib/libc10.so").write_text("built again")
    assert fitting([stock, exact], installed()) == [stock]
    assert fitting([stock, exact], replace(installed(), torch=None)) == [stock]


@pytest.mark.parametrize(
    ("changes", "difference", "advice"),
    [
        ({"system": "darwin", "glibc": None}, "the system is darwin here", "only for Linux"),
        ({"system": "win32", "machine": "win-amd64"}, "the system is win32 here", "only for Linux"),
        ({"glibc": "2.17"}, "glibc is 2.17 here, but 2.28 or newer", "Wheels need glibc 2.28"),
        ({"glibc": None}, "glibc is missing here", "Wheels need glibc 2.28"),
        ({"python": "3.13t"}, "Python is 3.13t here", "CPython with the GIL"),
    ],
)
def test_no_build_command_is_offered_where_none_can_help(installed, changes, difference, advice):
    with pytest.raises(NoFitError) as error:
        fitting([Candidate(target(), 1)], replace(installed(), **changes))
    assert difference in str(error.value)
    assert advice in str(error.value)
    assert "opfactory build" not in str(error.value)


def test_a_manifest_may_gain_fields_but_a_newer_or_damaged_one_is_refused(tmp_path):
    with zipfile.ZipFile(standins.binary(tmp_path, target())) as archive:
        text = archive.read(MANIFEST_PATH)
    data = json.loads(text)
    assert Manifest.loads(json.dumps({**data, "later": 1})).dumps().encode() == text
    for changed in ({"format": 2}, {"loader": "9.0"}):
        with pytest.raises(ManifestError, match="Upgrade"):
            Manifest.loads(json.dumps({**data, **changed}))
    for damaged in (text[:100], b"[]", json.dumps({**data, "ops": [{}]})):
        with pytest.raises(ManifestError, match="damaged"):
            Manifest.loads(damaged)


def test_a_private_torch_is_told_by_its_large_libraries_too(installed, tmp_path):
    installed()
    library = tmp_path / "torch/lib/libtorch_cpu.so"
    library.write_bytes(b"build 1" + bytes(1 << 20))
    torch = installed().torch
    older = target(torch_fingerprint=torch.fingerprint)
    private = replace(older, torch_libraries=torch.libraries)
    assert what_differs(private, installed()) == []
    library.write_bytes(b"build 2" + bytes(1 << 20))
    assert what_differs(private, installed()) == ["the hash of torch's libraries"]
    assert what_differs(older, installed()) == []


def test_a_source_build_at_a_releases_commit_is_not_that_release(installed, tmp_path):
    def built_here():
        installed()
        (tmp_path / "torch/lib/libbackend_with_compiler.so").touch()
        (tmp_path / "torch-2.13.0+cpu.dist-info/WHEEL").write_text("Tag: cp311-cp311-linux_x86_64")
        return environment.with_packages(tmp_path / "torch", None, sys.executable)

    released = target(torch_libraries="of the release")
    assert installed().torch.is_release
    assert what_differs(released, installed()) == []
    assert not built_here().torch.is_release
    assert what_differs(released, built_here()) == ["the hash of torch's libraries"]
    # PyTorch's own index had that tag too, on wheels that bring their OpenMP.
    (tmp_path / "torch/lib/libgomp-a34b3233.so.1").touch()
    assert built_here().torch.is_release
