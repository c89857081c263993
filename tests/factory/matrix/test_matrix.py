import json
import os
import pty
import re
import subprocess
import sys

import pytest

from opfactory import matrix
from opfactory.cell import Checkout, GitRevision, host_arch
from opfactory.errors import InputError
from opfactory.matrix.estimate import estimate
from support.tools import REPOSITORY

BASE = {"deepspeed": "0.20.3", "python": "3.11", "torch": "2.9.1", "cuda": "12.8", "arch": "x86_64"}


def text(**keys):
    return "".join(
        f"{key}: {value}\n" for key, value in {**BASE, **keys}.items() if value is not None
    )


@pytest.fixture
def plan(tmp_path, recipes):
    def read(content=None, profile=None, only=(), **keys):
        content = text(**keys) if content is None else content
        path = tmp_path / "matrix.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return matrix.select(
            matrix.expand(matrix.read(path, profile, recipes), recipes), only, recipes
        )

    return read


def pairs(plan, *names):
    return [tuple(getattr(cell, name) for name in names) for cell in plan.cells]


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        *(
            ("python", typed, "3.10")
            for typed in ("3.10", "'3.10'", "cp310", "CP310", "py3.10", "3.10.4", "Python 3.10")
        ),
        ("python", "Current", "{}.{}".format(*sys.version_info)),
        *(
            ("torch", typed, "2.10.0")
            for typed in ("2.10", "v2.10.0", "2.10.0+cu128", "2.10+CU128")
        ),
        *(
            ("cuda", typed, "13.0")
            for typed in ("13.0", "13", "cu130", "CU130", "CUDA 13.0", "13.0.2")
        ),
        ("cuda", "CPU", "cpu"),
        ("arch", "AMD64", "x86_64"),
        ("gpu_arch", "sm_90", ("9.0",)),
        ("gpu_arch", "12.0", ("12.0",)),
        ("gpu_arch", '"8.0;9.0+PTX"', ("8.0", "9.0+PTX")),
        (
            "gpu_arch",
            "[SM_120, 9.0a, 86, 8.0 8.0+ptx, compute_100]",
            ("8.0+PTX", "8.6", "9.0a", "10.0+PTX", "12.0"),
        ),
        ("gpu_arch", "Auto", ("7.0", "7.5", "8.0", "8.6", "9.0", "10.0", "12.0+PTX")),
        (
            "ops",
            "[DS_BUILD_CPU_ADAM=1, Fused-Adam, shm_comm]",
            ("cpu_adam", "deepspeed_shm_comm", "fused_adam"),
        ),
        ("ops", "ds_build_aio", ("async_io", "pin_memory")),
        ("revision", "3", 3),
        ("cuda", "PyPI", "12.8"),
        ("gpu_arch", "[A100, h100, L40S, B200]", ("8.0", "8.9", "9.0", "10.0")),
        ("gpu_arch", "NVIDIA A100-SXM4-80GB", ("8.0",)),
        ("gpu_arch", "NVIDIA H100 80GB HBM3, Tesla T4", ("7.5", "9.0")),
        ("gpu_arch", "GeForce RTX 4090", ("8.9",)),
        ("gpu_arch", "H100+PTX", ("9.0+PTX",)),
    ],
)
def test_values_are_read_as_people_type_them(plan, key, typed, expected):
    assert pairs(plan(**{key: typed}), key) == [(expected,)]


def test_arm64_and_the_default_machine(plan):
    assert pairs(plan(arch="arm64", cuda="cpu"), "arch") == [("aarch64",)]
    assert pairs(plan(arch=None, cuda="cpu"), "arch") == [(host_arch(),)]


@pytest.mark.parametrize(
    "save",
    [
        lambda content: content.encode("utf-8-sig"),
        lambda content: content.replace("\n", "\r\n").encode(),
        lambda content: content.replace("\n", "\r\n").encode("utf-16"),
        lambda content: ("# f\xfcr uns\n" + content).encode("cp1252"),
        lambda content: content.replace("3.11", "\u201c3.11\u201d").replace(" ", "\u00a0").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "cp1252", "typography"],
)
def test_files_are_read_as_editors_save_them(plan, save):
    assert plan(save(text())) == plan(text())


@pytest.mark.parametrize(
    ("keys", "line", "expected"),
    [
        ({"pyhton": "3.11"}, 6, "unknown key 'pyhton'. Did you mean 'python'?"),
        ({"python": "3.1"}, 2, "Did you mean '3.10'?"),
        ({"python": "curent"}, 2, "Did you mean 'current'?"),
        ({"torch": "2.9.11"}, 3, "Did you mean '2.9.1'?"),
        ({"deepspeed": "'>=new'"}, 1, "is not a range of DeepSpeed releases"),
        ({"deepspeed": ">=0.18"}, 1, "quot"),
        ({"torch": "1.13.1"}, 3, "too old"),
        ({"gpu_arch": "8.0a"}, 6, "there is no 8.0a"),
        ({"gpu_arch": "H101"}, 6, "nvidia-smi"),
        ({"deepspeed": "{git: x}"}, 1, "{git: URL, rev: REVISION}"),
        ({"deepspeed": "{path: ~nobody-here/x}"}, 1, "unknown here. Write the full path"),
        ({"deepspeed": "{git: ~nobody-here/x, rev: main}"}, 1, "unknown here. Write the full path"),
        ({"deepspeed": r'{path: "forks\0.20"}'}, 1, "Write the path with slashes"),
        ({"ops": "[" * 50_000}, 6, "nested over 20 levels deep. Remove brackets"),
        ({"ops": "{a: " * 50_000}, 6, "nested over 20 levels deep"),
        ({"ops": "\n" + "- " * 50_000}, 7, "nested over 20 levels deep"),
        ({"cuda": "cup"}, 4, "Did you mean 'cpu'?"),
        ({"cuda": ""}, 4, "`cuda` has no value"),
        ({"arch": "x86_46"}, 5, "Did you mean 'x86_64'?"),
        ({"gpu_arch": "sm_91"}, 6, "not a GPU architecture"),
        ({"ops": "\n  - cpu_adam\n  - fused_adma"}, 8, "Did you mean 'fused_adam'?"),
        ({"ops": "trianing"}, 6, "Did you mean 'training'?"),
        ({"ops": "DS_BUILD_CPU_ADMA"}, 6, "Did you mean 'DS_BUILD_CPU_ADAM'?"),
        ({"revision": "0"}, 6, "whole number from 1"),
        ({"exclude": "[{cdua: cpu}]"}, 6, "Did you mean 'cuda'?"),
        ({"include": "[{cuda: 11.8}]"}, 6, "has no CUDA 11.8 release"),
        ({"profiles": "\n  unused:\n    trch: 2.9.1"}, 8, "Did you mean 'torch'?"),
        ({"ops": "all\nops: all"}, 7, "already set on line 6"),
        ({"ops": "[cpu_adam\nrevision: 1"}, 7, "bracket on line 6"),
        ({"ops": "\n\t- cpu_adam"}, 7, "tab"),
        ({"format": "2"}, 6, "upgrade opfactory"),
    ],
)
def test_a_mistake_gets_file_line_cause_and_fix(plan, keys, line, expected):
    with pytest.raises(InputError) as error:
        plan(**keys)
    assert f"matrix.yaml:{line}: " in str(error.value)
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"torch": None}, "`torch` is missing"),
        ({"content": ""}, "the file is empty"),
        ({"content": "- a"}, "key: value"),
        ({"content": "#" * 300_000}, "larger than the limit"),
        ({"content": "a: &a [*a]"}, "fewer aliases"),
        ({"cuda": "12.0"}, "no CUDA 12.0 release for x86_64; it has cpu, 12.6"),
        ({"exclude": "[{python: 3.11}]"}, "`exclude` removes every combination"),
        ({"only": ["python=3.12"]}, "the matrix's cells have python 3.11"),
        ({"only": ["pyton=3.12"]}, "Did you mean 'python'?"),
        ({"only": ["python"]}, "KEY=VALUE"),
        ({"profiles": "{quick: {}}", "profile": "quik"}, "Did you mean 'quick'?"),
        ({"torch": "2.9.1+cu126"}, "`cuda` lists 12.8"),
        ({"cuda": "cpu", "ops": "fused_lamb"}, "DeepSpeed has it only for CUDA"),
        ({"torch": "2.6.0", "cuda": "12.4", "ops": "gds"}, "it needs cuFile"),
        ({"torch": "2.5.1", "cuda": "12.4", "ops": "dc"}, "it needs torch 2.6 or newer"),
        ({"deepspeed": "0.17.1", "ops": "dc"}, "it needs torch 2.6 or 2.7"),
        ({"deepspeed": "0.18.4", "ops": "pin_memory"}, "0.18.4 does not have it"),
        ({"deepspeed": "0.18.4", "python": "3.14"}, "does not import on Python 3.14"),
        ({"python": "[3.11, 3.12]", "include": "[{cuda: cpu}]"}, "needs `python`"),
    ],
)
def test_a_matrix_that_gives_no_cell_says_why(plan, options, expected):
    with pytest.raises(InputError) as error:
        plan(**options)
    assert expected in str(error.value)


def test_pairs_that_torch_never_released_drop_out_with_the_reason(plan):
    result = plan(torch="[2.9.1, 2.14.1]", cuda="[12.8, 13.0]", python="[3.9, 3.11]")
    assert pairs(result, "torch", "cuda") == [
        ("2.9.1", "12.8"),
        ("2.9.1", "13.0"),
        ("2.14.1", "13.0"),
    ]
    reasons = "\n".join(note.text for note in result.notes)
    assert "torch 2.14.1 has no CUDA 12.8" in reasons
    assert "no release for Python 3.9" in reasons


def test_a_torch_written_with_its_flavour_goes_with_that_alone(plan):
    result = plan(torch="[2.9.1+cu126, 2.14.1]", cuda="[cpu, 13.0]")
    assert pairs(result, "torch", "cuda") == [
        ("2.9.1", "12.6"),
        ("2.14.1", "cpu"),
        ("2.14.1", "13.0"),
    ]
    assert pairs(plan(torch="2.9.1+cpu", cuda=None), "cuda", "gpu_arch") == [("cpu", ())]


def test_pypi_is_each_torchs_own_flavour_there(plan):
    result = plan(torch="[2.6.0, 2.9.1, 2.14.1]", cuda="[pypi, 12.8]")
    assert pairs(result, "torch", "cuda") == [
        ("2.6.0", "12.4"),
        ("2.9.1", "12.8"),
        ("2.14.1", "13.0"),
    ]
    assert pairs(plan(torch="2.9.1", cuda="pypi", arch="aarch64"), "cuda") == [("cpu",)]


def test_ranges_stand_for_the_releases_in_them(plan):
    result = plan(deepspeed='">=0.19.8, <0.20.3"', torch='"2.9.*"', only=["deepspeed=>0.19.8"])
    assert [(str(cell.deepspeed), cell.torch) for cell in result.cells] == [
        (deepspeed, torch) for deepspeed in ("0.19.9", "0.20.2") for torch in ("2.9.0", "2.9.1")
    ]
    kept = plan(torch="[2.8.0, 2.9.1, 2.10.0]", exclude='[{torch: "<2.10"}]')
    assert pairs(kept, "torch") == [("2.10.0",)]


def test_a_matrix_may_be_a_list_of_cells_alone(plan):
    content = (
        "ops: cpu_adam\ninclude:\n"
        "  - {deepspeed: 0.20.3, python: 3.11, torch: 2.9.1+cu128}\n"
        "  - {deepspeed: 0.16.9, python: 3.12, torch: 2.6.0, cuda: cpu}\n"
    )
    assert pairs(plan(content), "torch", "cuda", "ops") == [
        ("2.9.1", "12.8", ("cpu_adam",)),
        ("2.6.0", "cpu", ("cpu_adam",)),
    ]


def test_a_cell_that_cannot_be_built_stops_only_a_plan_that_selects_it(plan):
    result = plan(cuda="[cpu, 12.8]", ops="fused_lamb", only=["cuda=12.8"])
    assert pairs(result, "cuda") == [("12.8",)]


def test_a_torch_that_the_recipes_lack_is_planned_with_what_is_not_known_yet(plan):
    result = plan(torch="2.14.2", cuda="pypi")
    assert pairs(result, "torch", "cuda", "gpu_arch") == [("2.14.2", "pypi", ("auto",))]
    assert "not known yet: the recipes lack torch 2.14.2" in result.notes[0].text


def test_gpu_architectures_narrow_to_what_each_cuda_compiles(plan):
    result = plan(cuda="[12.6, 13.0]", gpu_arch="[7.0, 9.0, 12.0]")
    assert pairs(result, "gpu_arch") == [(("7.0", "9.0"),), (("9.0", "12.0"),)]
    assert [note.text[-4:] for note in result.notes] == ["12.0", " 7.0"]


def test_exclude_and_include_work_as_in_github_actions(plan):
    result = plan(
        python="[3.11, 3.12]",
        cuda="[cpu, 12.8]",
        ops="cpu_adam",
        exclude="[{python: 3.12, cuda: cu128}]",
        include="[{revision: 2}, {cuda: cpu, revision: 3, ops: cpu_lion},"
        " {python: 3.12, cuda: 12.8}]",
    )
    assert pairs(result, "python", "cuda", "revision", "ops") == [
        ("3.11", "cpu", 3, ("cpu_lion",)),
        ("3.11", "12.8", 2, ("cpu_adam",)),
        ("3.12", "cpu", 3, ("cpu_lion",)),
        ("3.12", "12.8", 1, ("cpu_adam",)),
    ]


def test_only_takes_any_value_of_a_key_and_every_key(plan):
    only = ["python=cp310", "Python=3.12", "torch=2.9.1+cpu"]
    result = plan(python="[3.10, 3.11, 3.12]", cuda="[cpu, 12.8]", only=only)
    assert pairs(result, "python", "cuda") == [("3.10", "cpu"), ("3.12", "cpu")]


def test_profiles_override_keys_and_may_share_them(plan):
    profiles = "\n  a: &a {cuda: cpu, revision: 2}\n  b: {<<: *a, revision: 5}"
    assert pairs(plan(profiles=profiles, profile="B"), "torch", "cuda", "revision") == [
        ("2.9.1", "cpu", 5)
    ]


def test_a_set_leaves_out_what_a_cell_cannot_have_but_a_named_op_stays(plan):
    (cell,) = plan(deepspeed="0.18.4", cuda="cpu", ops="[training, fused_adam]").cells
    assert cell.named_ops == ("fused_adam",)
    assert {"fused_adam", "cpu_adam"} <= set(cell.ops)
    assert dict(cell.omitted)["pin_memory"] == "DeepSpeed 0.18.4 does not have it"
    assert dict(cell.omitted)["fused_lamb"] == "DeepSpeed has it only for CUDA"


def test_forks_and_newer_releases_may_have_ops_of_their_own(plan, tmp_path):
    forks = "[{path: fork}, {git: 'https://me:secret@git.invalid/ds', rev: main}]"
    first, second = plan(deepspeed=forks, ops="my_op").cells
    assert first.deepspeed == Checkout(tmp_path / "fork")
    assert isinstance(second.deepspeed, GitRevision)
    assert "secret" not in str(second)
    assert pairs(plan(deepspeed="9.0.0", ops="my_op"), "ops") == [(("my_op",),)]


def test_a_fork_may_lie_in_the_home(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "fork").mkdir()
    first, second = plan(deepspeed="[{path: ~/fork}, {git: ~/fork, rev: main}]").cells
    assert first.deepspeed == Checkout(tmp_path / "fork")
    assert second.deepspeed == GitRevision(str(tmp_path / "fork"), "main")


def test_the_command_prints_the_contracts_json(opfactory):
    result = opfactory("plan", "--matrix", "--profile", "cuda", "--format", "json", cwd=REPOSITORY)
    (cell,) = json.loads(result.stdout)
    assert [cell[key] for key in ("deepspeed", "torch", "cuda", "arch")] == [
        "0.20.3",
        "2.14.1",
        "13.0",
        host_arch(),
    ]
    assert cell["ops"] == ["cpu_adam", "fused_adam"]
    assert cell["gpu_arch"][-1] == "12.0+PTX"


def test_the_table_and_githubs_format_count_the_same_cells(opfactory):
    table = opfactory("plan", "--matrix", cwd=REPOSITORY).stdout
    jobs = json.loads(opfactory("plan", "--format", "github", cwd=REPOSITORY).stdout)["include"]
    assert len(jobs) <= 256
    assert f"{sum(job['cells'] for job in jobs)} cells" in table.splitlines()


def test_the_shipped_matrix_has_every_op_that_can_be_built_in_a_days_work(plan, recipes):
    *exact, portable = cells = plan((REPOSITORY / "matrix.yaml").read_text()).cells
    assert (portable.releases[0], portable.releases[-1]) == ("0.12.4", recipes.newest_release)
    assert {cell.arch for cell in cells} == {host_arch()}
    assert estimate(cells).cpu_hours <= 16
    built = {name for cell in cells for name in cell.ops}
    axes = exact[-1].axes
    assert all(
        recipes.fix(op, axes["deepspeed"], axes).unavailable
        for op in recipes.ops.ops.keys() - built
    )


def test_a_plan_opens_with_a_summary_and_a_terminal_gets_only_that(opfactory):
    piped = opfactory("plan", "--profile=exact", cwd=REPOSITORY).stdout.splitlines()
    assert re.match(r"\d{4} cells: about [\d,]+ CPU hours and [\d,]+ GB of disk", piped[0])
    screen, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "opfactory", "plan", "--profile=exact"],
        cwd=REPOSITORY,
        stdout=terminal,
        check=True,
    )
    shown = os.read(screen, 1 << 16).decode().splitlines()
    os.close(screen)
    os.close(terminal)
    assert shown[:7] == piped[:7]
    assert len(shown) <= 24 < len(piped)


@pytest.mark.parametrize(
    ("deepspeed", "torch", "cpu_seconds"),
    [("0.16.9", "2.10.0", 1748), ("0.19.6", "2.8.0", 1924), ("0.18.9", "2.15.0", 2478)],
)
def test_the_estimate_is_near_what_cells_took(plan, deepspeed, torch, cpu_seconds):
    """The times are from docs/internals/benchmarks.md."""
    cells = plan(deepspeed=deepspeed, torch=torch, cuda="pypi", gpu_arch="H100").cells
    assert matrix.estimate(cells).cpu_hours * 3600 == pytest.approx(cpu_seconds, rel=0.25)


def test_bad_input_exits_2_with_a_traceback_only_on_request(opfactory, tmp_path):
    result = opfactory("build", "--matrix", cwd=tmp_path, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "matrix.yaml: cannot read it" in result.stderr
    assert "Traceback" in opfactory("plan", "--debug", cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_old_evoformer_needs_tensor_cores(plan):
    keys = {"deepspeed": "0.14.5", "torch": "2.6.0", "cuda": "12.4", "ops": "all"}
    assert "evoformer_attn" in plan(**keys, gpu_arch="[6.0, 7.0]").cells[0].ops
    assert "from 7.0 on" in dict(plan(**keys, gpu_arch="6.0").cells[0].omitted)["evoformer_attn"]


def test_inference_is_a_part_of_all_on_every_stack(plan, recipes):
    """So tests/real/test_every_op.py, which checks `all`, holds for this set too."""
    torches = {cell.torch for cell in plan((REPOSITORY / "matrix.yaml").read_text(), "pypi").cells}
    keys = {"deepspeed": "'>=0.15'", "torch": sorted(torches), "cuda": "pypi"}
    parts, wholes = plan(**keys, ops="inference").cells, plan(**keys, ops="all").cells
    assert {cell.torch for cell in parts} == torches
    members = set(recipes.op_sets["inference"])
    for part, whole in zip(parts, wholes, strict=True):
        assert "transformer_inference" in part.ops
        assert set(part.ops) == members & set(whole.ops)
        assert dict(part.omitted) == {op: why for op, why in whole.omitted if op in members}


@pytest.mark.parametrize("form", ["{path: %s}", '{path: "%s"}', "{path: \u201c%s\u201d}"])
def test_a_path_is_taken_as_it_is_written(plan, tmp_path, form):
    (fork := tmp_path / "o\u2019brien\u00a0fork").mkdir()
    (fork / "setup.py").touch()
    (fork / "op_builder").mkdir()
    assert plan(deepspeed=form % fork.name).cells[0].deepspeed == Checkout(fork)
