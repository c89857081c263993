import pytest

from opfactory.matrix import gpus
from opfactory.project import gencode


@pytest.mark.parametrize(
    ("gpu_arch", "told"),
    [
        (["7.5", "8.0+PTX"], ["7.5", "8.0+PTX"]),
        (["8.0", "9.0", "10.0", "12.0+PTX"], ["8.0", "9.0"]),
        (["10.0a"], ["9.0"]),
    ],
)
def test_an_old_builder_is_told_what_it_can_read_and_nvcc_what_the_cell_has(gpu_arch, told):
    standing_for = gpus.told_up_to("9.0", gpu_arch)
    assert list(standing_for) == told
    given = ["-O3", *gencode.flags_for(told), "-DLAST"]
    wanted = ["-O3", *gencode.flags_for(gpu_arch), "-DLAST"]
    assert sorted(gencode.restore(standing_for, given)) == sorted(wanted)


def test_other_builders_keep_their_own_flags():
    told = gpus.told_up_to("", ["9.0", "10.0"])
    assert list(told) == ["9.0", "10.0"]
    flags = [*gencode.flags_for(["10.0+PTX"]), "-O3"]
    assert gencode.restore(told, flags) == flags


def test_ptx_is_a_flag_of_its_own():
    assert list(gencode.flags_for(["12.0+PTX"])) == [
        "-gencode=arch=compute_120,code=sm_120",
        "-gencode=arch=compute_120,code=compute_120",
    ]


def test_a_companion_comes_only_with_its_architecture_and_only_once():
    volta, turing, ampere = gencode.flags_for(["7.0", "7.5", "8.0"])
    needed = {"7.0": "7.5"}
    found = [gencode.companions(needed, one) for one in ([volta], [volta, turing], [ampere])]
    assert found == [[turing], [], []]
