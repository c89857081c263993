import json
import sys
import zipfile

import pytest

from opfactory import matrix
from opfactory.cell import host_arch
from opfactory.scan import matrix_text, scan
from support import standins, tools

PINS = "torch==2.13.0+cpu\ndeepspeed==0.20.2\n"
CPU = ("0.20.2", "3.12", "2.13.0", "cpu", host_arch())
PYPIS = ("0.20.2", "3.12", "2.13.0", "13.0", host_arch())
DEEPSPEED = 'name = "deepspeed"\nversion = "0.20.2"\n'
UV = f"""version = 1
requires-python = "==3.12.*"
[[package]]
{DEEPSPEED}source = {{ registry = "index" }}
[[package]]
name = "torch"
version = "2.12.0"
resolution-markers = ["sys_platform == 'darwin'"]
[[package]]
name = "torch"
version = "2.13.0+cpu"
resolution-markers = ["sys_platform == 'linux' and extra == 'extra-3-job-cpu'"]
"""
POETRY = f"""[[package]]
{DEEPSPEED}[[package]]
name = "torch"
version = "2.13.0"
markers = {{ main = "python_version >= '3.12'" }}
[metadata]
lock-version = "2.1"
python-versions = "~3.12"
"""
PYLOCK = f"""lock-version = "1.0"
[[packages]]
{DEEPSPEED}[[packages]]
name = "torch"
version = "2.13.0"
wheels = [{{ name = "torch-2.13.0-cp312-cp312-manylinux_2_28_x86_64.whl" }}]
"""


def save(folder, files, **options):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, **options)
    return folder


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-16", "newline": "\r\n"}])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"requirements.txt": PINS + "-e .[deepspeed]"}, CPU),
        (
            {"requirements.txt": "Torch == 2.13 \\\n  --hash=sha256:0 # x\ndeepspeed[a]==0.20.2"},
            PYPIS,
        ),
        ({"requirements.txt": "-i http://host/whl/cpu\ntorch==2.13.0\ndeepspeed==0.20.2"}, CPU),
        ({"requirements.txt": "-c pins.in\ndeepspeed\n-r requirements.txt", "pins.in": PINS}, CPU),
        ({"requirements/gpu.txt": PINS + "torch==2.12.0; sys_platform == 'win32'"}, CPU),
        (
            {
                "requirements.txt": "deepspeed==0.20.2\ntorch @ http://h/torch-2.13.0%2Bcpu-cp312-cp312-any.whl"
            },
            CPU,
        ),
    ],
)
def test_requirements_as_people_write_them(tmp_path, recipes, files, expected, options):
    stacks, unclear = scan(
        [save(tmp_path, {".python-version": "3.12.4\n", **files}, **options)], recipes
    )
    assert (list(stacks), unclear) == ([expected], [])


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [("uv.lock", UV, CPU), ("poetry.lock", POETRY, PYPIS), ("pylock.toml", PYLOCK, PYPIS)],
)
def test_a_lock_tells_its_python_too(tmp_path, recipes, name, text, expected):
    stacks, unclear = scan(
        [save(tmp_path, {f"job/{name}": text, ".python-version": "3.10"})], recipes
    )
    assert (list(stacks), unclear) == ([expected], [])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        (
            "requirements.txt",
            "deepspeed>=0.18\ntorch==2.13.0",
            "does not pin one version of deepspeed",
        ),
        ("requirements.txt", "deepspeed==0.20.2", "does not pin one version of torch"),
        ("requirements.txt", "-e git+https://host/DeepSpeed#egg=deepspeed", "is a fork"),
        ("requirements.txt", "-c https://me:secret@host/c.txt", "host/c.txt, and scan uses no"),
        ("requirements.txt", "-r absent.txt", "absent.txt is not a file"),
        ("requirements.txt", "deepspeed==0.20.2\ntorch==1.9.0", "too old"),
        ("requirements.txt", "deepspeed==0.20.2\ntorch==2.13.0+cu118", "has no CUDA 11.8 release"),
        ("requirements.txt", "deepspeed==0.20.2\ntorch==2.13.0+rocm6.4", "rocm"),
        ("uv.lock", UV.replace("registry", "git"), "is a fork"),
        ("uv.lock", UV.replace("version = 1\n", "version = 9\n"), "newer"),
        ("uv.lock", UV[:60], "damaged"),
    ],
)
def test_what_cannot_be_told_is_reported_with_its_file(tmp_path, recipes, name, text, reason):
    stacks, (line,) = scan([save(tmp_path, {name: text, ".python-version": "3.12"})], recipes)
    assert stacks == {}
    assert line.startswith(f"{tmp_path / name}: ")
    assert reason in line
    assert "secret" not in line


def environment(prefix, marker, *wheels):
    save(prefix, {marker: ""})
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(prefix / "lib/python3.12/site-packages")


def test_environments_are_read_and_never_run_and_the_result_can_be_planned(
    tmp_path, recipes, opfactory
):
    root, deepspeed = tmp_path / "a\nb", standins.deepspeed(tmp_path, "0.20.2")
    environment(root / ".venv", "pyvenv.cfg", deepspeed, standins.torch(tmp_path, "2.13.0+cpu"))
    environment(root / "conda", "conda-meta/history")
    pypis = standins.torch(tmp_path, "2.13.0", "13.0")
    environment(root / "conda/envs/pip", "conda-meta/history", deepspeed, pypis)
    condas = standins.torch(tmp_path, "2.12.0", commit="Unknown")
    environment(root / "conda/envs/forge", "conda-meta/history", deepspeed, condas)
    stacks, (line,) = scan([root], recipes)
    assert set(stacks) == {CPU, PYPIS}
    assert "forge: its torch 2.12.0+cpu is not the project's own release" in line

    path = save(tmp_path, {"matrix.yaml": matrix_text(stacks)}) / "matrix.yaml"
    cells = matrix.expand(matrix.read(path, None, recipes), recipes).cells
    assert [tuple(cell.axes.values()) for cell in cells] == list(stacks)

    wheel = standins.binary(tmp_path, standins.target(python="3.12"))
    opfactory("publish", wheel, "--to", tmp_path / "index")
    result = opfactory("scan", root, "--index", tmp_path / "index", status=1)
    assert [
        line.count("cuda 13.0") for line in result.stderr.splitlines() if "no wheel" in line
    ] == [1]


def test_the_locks_that_uv_really_writes(tmp_path, recipes, upstream, opfactory):
    project = (
        f'[project]\nname = "job"\nversion = "1"\nrequires-python = "=={standins.PYTHON}.*"\n'
        f"dependencies = {json.dumps(PINS.split())}\n"
    )
    uv = [tools.need("uv"), "--no-config"]
    flags = ["--no-index", "--find-links", upstream, "--python", sys.executable]
    tools.run(*uv, "lock", *flags, cwd=save(tmp_path, {"pyproject.toml": project}))
    tools.run(*uv, "export", *flags, "--no-emit-project", "-o", "pylock.toml", cwd=tmp_path)
    stacks, unclear = scan([tmp_path], recipes)
    found = {axes: [path.name for path in paths] for axes, paths in stacks.items()}
    assert (found, unclear) == (
        {(CPU[0], standins.PYTHON, *CPU[2:]): ["pylock.toml", "uv.lock"]},
        [],
    )
