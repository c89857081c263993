import json

import pytest

from opfactory import blueprint, matrix
from opfactory.cell import Checkout, ExactCell, PortableCell
from opfactory.errors import InputError
from opfactory.schedule import fanout

ANY = {"deepspeed": ["0.20.3", "0.15.0"], "python": "any", "torch": "any", "cuda": "cpu"}


@pytest.fixture
def plan(tmp_path, recipes):
    def plan(*only, **keys):
        (tmp_path / "matrix.yaml").write_text(json.dumps(ANY | keys))
        whole = matrix.expand(matrix.read(tmp_path / "matrix.yaml", None, recipes), recipes)
        return matrix.select(whole, only, recipes)

    return plan


def test_all_releases_go_into_one_cell_for_each_machine_type(plan, job):
    x86, arm = plan(arch=["x86_64", "aarch64"], python="Any").cells
    assert (x86.axes["deepspeed"], arm.name) == ("0.15.0,0.20.3", "portable-aarch64")
    assert dict(x86.omitted)["quantizer"].endswith("built with `cuda: cpu`")
    resolved = blueprint.resolve(job, x86)
    assert resolved.filename == "ds_prebuilt_ops_portable-1-cp310-abi3-manylinux_2_28_x86_64.whl"
    assert ["pin_memory" in part.cell.ops for part in resolved.parts] == [False, True]


@pytest.mark.parametrize(
    ("cuda", "wanted", "gpu_arch"),
    [
        ("12.8", "auto", "7.0 8.0 9.0 10.0 12.0+PTX"),
        ("13.0", "auto", "7.5 8.0 9.0 10.0 11.0 12.0+PTX"),
        ("12.8", ["H100", "B300", "GB10"], "9.0 10.0 12.0"),
        ("12.9", ["sm_100f", "sm_103f", "compute_120f"], "10.0 10.3 12.0+PTX"),
    ],
)
def test_a_toolkit_adds_the_gpu_ops(plan, cuda, wanted, gpu_arch):
    (cell,) = plan(cuda=cuda, gpu_arch=wanted).cells
    assert (" ".join(cell.gpu_arch), cell.omitted) == (gpu_arch, ())


def test_in_an_exact_cell_too_a_newer_gpu_gets_the_code_that_runs_on_it(plan):
    stack = {"python": "3.12", "torch": "2.10.0", "cuda": "12.8", "arch": "x86_64"}
    found = plan(**stack, deepspeed="0.20.3", gpu_arch=["H100", "B300", "10.3a"])
    assert found.cells[0].gpu_arch == ("9.0", "10.0")
    assert [note.text for note in found.notes] == [
        "narrowed: CUDA 12.8 cannot compile for 10.3a",
        "replaced: CUDA 12.8 does not know 10.3, which runs the code for 10.0",
    ]


def test_old_cpu_optimizers_are_asked_for_with_their_cuda_half_and_without(plan, job):
    (cell,) = plan(deepspeed=["0.14.2", "0.14.3"], cuda="12.8", ops="cpu_adam").cells
    asked = [
        [(one.accelerator, one.cell.cuda) for one in part.questions]
        for part in blueprint.resolve(job, cell).parts
    ]
    on_the_host = [("cpu", "cpu"), ("cuda", "cpu")]
    assert asked == [[*on_the_host, ("cuda", "12.8")], on_the_host]


def test_the_evoformer_of_old_releases_is_built_for_each_generation(plan, job):
    (cell,) = plan(deepspeed="0.15.0", cuda="12.8", ops="evoformer_attn").cells
    (part,) = blueprint.resolve(job, cell).parts
    assert {one.gpu: one.cell.gpu_arch for one in part.questions} == {
        "7.0": ("7.0",),
        "8.0": ("8.0", "9.0", "10.0", "12.0+PTX"),
    }


def test_each_release_is_verified_on_a_torch_with_which_it_imports(plan, job):
    for arch, newer in {"x86_64": "2.13.0", "aarch64": "2.10.0"}.items():
        (cell,) = plan(deepspeed=["0.12.4", "0.20.3"], arch=arch).cells
        stacks = blueprint.resolve(job, cell).verification.environments[:2]
        assert [one.target.torch for one in stacks] == [newer, "2.1.2"]


def test_a_fork_joins_the_releases(plan, tmp_path):
    (cell,) = plan(deepspeed=["0.20.3", {"path": "fork"}]).cells
    assert (cell.releases, cell.forks) == (("0.20.3",), (Checkout(tmp_path / "fork"),))
    assert plan(f"deepspeed={cell.forks[0]}", deepspeed={"path": "fork"}).cells[0].releases == ()


def test_an_op_brings_those_that_it_loads(plan):
    assert plan(ops="async_io").cells[0].ops == ("async_io", "pin_memory")


def test_exact_cells_stand_beside_it(plan):
    found = plan(python=["3.11", "any"], torch=["2.13.0", "any"])
    assert list(map(type, found.cells)) == [ExactCell, ExactCell, PortableCell]
    assert "go only with each other" in found.notes[0].text


@pytest.mark.parametrize("only", ["deepspeed=0.15.0", "deepspeed=>=0.15", "torch=any"])
def test_it_is_selected_whole(plan, only):
    assert plan(only).cells == plan().cells


def test_a_ci_job_selects_it(plan):
    ((words,),) = (batch.selections for batch in fanout.batches(plan().cells))
    assert plan(*words[1::2]).cells == plan().cells


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cuda": "11.8"}, "names the toolkit"),
        ({"cuda": "pypi"}, "names the toolkit"),
        ({"cuda": ["cpu", "12.8"]}, "they differ in `cuda`"),
        ({"cuda": "13.0", "gpu_arch": "V100"}, "cannot compile for 7.0"),
        ({"python": "3.11"}, "only with each other"),
        ({"deepspeed": "0.12.3"}, "releases >=0.12.4.*, and not 0.12.3"),
        ({"ops": ["cpu_adam", "quantizer"]}, "quantizer, but it is for GPUs"),
        ({"cuda": "12.8", "ops": "dc"}, "dc, but only exact wheels have it"),
        ({"deepspeed": "0.15.0", "ops": "pin_memory"}, "none of these releases has it"),
        ({"arch": "aarch64", "ops": "reflow_cpu_adam"}, "kernels only for x86-64"),
        ({"include": {"deepspeed": "0.15.0", "revision": 2}}, "they differ in `revision`"),
    ],
)
def test_what_cannot_be_portable_is_refused(plan, keys, message):
    with pytest.raises(InputError, match=message):
        plan(**keys)
