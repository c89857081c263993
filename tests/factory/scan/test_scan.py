import json
import sys
import zipfile

import pytest

from opfactory import matrix
from opfactory import recipes as recipe_files
from opfactory.cell import host_arch
from opfactory.scan import matrix_text, survey
from support import standins, tools

PINS = "torch==2.13.0+cpu\ndeepspeed==0.20.2\n"
PLAIN = "torch==2.13.0\ndeepspeed==0.20.2\n"
PYTORCH = "https://download.pytorch.org/whl"
WHEEL = "torch-2.13.0-cp312-cp312-manylinux_2_28_x86_64.whl"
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
PDM = f"""[metadata]
lock_version = "4.5.0"
[[metadata.targets]]
requires_python = "==3.12.*"
[[package]]
{DEEPSPEED}[[package]]
{DEEPSPEED}extras = ["autotuning"]
[[package]]
name = "torch"
version = "2.13.0+cpu"
"""
PIPENV = """{
"_meta": {"pipfile-spec": 6, "requires": {"python_version": "3.12"}, "sources": [
  {"name": "pypi", "url": "https://pypi.org/simple"},
  {"name": "cpu", "url": "https://download.pytorch.org/whl/cpu"}]},
"default": {"torch": {"version": "==2.13.0", "index": "cpu"}},
"train": {"deepspeed": {"version": "==0.20.2"}}
}"""
CONDA = """dependencies:
  - conda-forge::python=3.12.4=h0_cpython
  - pip
  - pip:
      - torch==2.13.0+cpu
      - deepspeed==0.20.2
"""
PIXI_PLATFORM = f"""
      - conda: https://host/python-3.12.5-h0_0_cpython.conda
      - conda: https://host/python-dateutil-2.9.0-py_0.conda
      - pypi: https://host/deepspeed-0.20.2.tar.gz
      - pypi: {PYTORCH}/cpu/{WHEEL.replace("2.13.0", "2.13.0%2Bcpu")}
"""
PIXI = f"""version: 6
environments:
  default:
    packages:
      {"linux-64" if host_arch() == "x86_64" else "linux-aarch64"}:{PIXI_PLATFORM}
      win-64:{PIXI_PLATFORM}
"""
SITE = "venv/lib/python3.12/site-packages"
PROJECT = '[project]\nname = "job"\nrequires-python = ">=3.12,<3.13"\n'
PINNED_PROJECT = PROJECT + f"dependencies = {json.dumps(PLAIN.split())}\n"
OPEN_PROJECT = PROJECT + 'dependencies = ["deepspeed>=0.18", "torch"]\n'
POETRY_PROJECT = f"""[tool.poetry.dependencies]
python = "~3.12"
torch = [{{ version = "2.13.0", source = "cpu" }}, {{ version = "2.12.0", platform = "darwin" }}]
[tool.poetry.group.train.dependencies]
DeepSpeed = "0.20.2"
[[tool.poetry.source]]
name = "cpu"
url = "{PYTORCH}/cpu"
priority = "explicit"
"""
UV_INDEX = f'[[tool.uv.index]]\nname = "cpu"\nurl = "{PYTORCH}/cpu"\n'


def scan(paths, recipes):
    """Return the exact stacks, and the reason of each place that gives none."""
    found = survey(paths, recipes)
    return found.stacks, [*found.only_portable, *found.unclear]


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
        ({"requirements.txt": f"-i {PYTORCH}/cpu\n{PLAIN}"}, CPU),
        ({"requirements.txt": f"--extra-index-url={PYTORCH}/test/cpu/\n{PLAIN}"}, CPU),
        ({"requirements.txt": f"--extra-index-url https://host/whl/cpu\n{PLAIN}"}, PYPIS),
        ({"requirements.txt": f"-i https://host/simple\n-f {PYTORCH}x/cpu\n{PLAIN}"}, PYPIS),
        ({"requirements.txt": "-r a.txt\n-r b.txt", "a.txt": "-c b.txt", "b.txt": PINS}, CPU),
        ({"requirements.txt": "# C:\\\ntorch==2.13.0 # D:\\\ndeepspeed==0.20.2"}, PYPIS),
        ({"requirements.txt": PLAIN + "-c constraints.txt", "constraints.txt": PINS}, CPU),
        ({"requirements.txt": PINS + "git+https://host/Megatron-DeepSpeed\nnumpy=1"}, CPU),
        ({"requirements.txt": "torch==2.13.0\ndeepspeed==0.20.2\t--global-option=x"}, PYPIS),
        ({"requirements.txt": PINS + "git+https://host/org/pytorch-3dunet.git"}, CPU),
        ({"requirements.txt": f"-f {PYTORCH}/cpu\n{PLAIN.replace('==', '===')}"}, PYPIS),
        ({"requirements.in": PINS}, CPU),
        ({"requirements-dev.lock": "-e file:.\n" + PINS}, CPU),
        ({"requirements/linux/gpu/train.in": PINS}, CPU),
        ({"requirements.in": "deepspeed\ntorch", "requirements.txt": PINS}, CPU),
        ({"requirements/a.txt": "deepspeed", "requirements/b.txt": "-r a.txt\n" + PINS}, CPU),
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
    [
        ("uv.lock", UV, CPU),
        ("poetry.lock", POETRY, PYPIS),
        ("pylock.toml", PYLOCK, (*PYPIS[:4], "x86_64")),
        ("pdm.lock", PDM, CPU),
        ("Pipfile.lock", PIPENV, CPU),
        ("pixi.lock", PIXI, CPU),
        ("environment.yml", CONDA, CPU),
        ("envs/gpu.yaml", CONDA, CPU),
        ("pyproject.toml", PINNED_PROJECT, PYPIS),
        ("pyproject.toml", PINNED_PROJECT + UV_INDEX, CPU),
        ("pyproject.toml", PINNED_PROJECT + UV_INDEX + "explicit = true", PYPIS),
        (
            "pyproject.toml",
            OPEN_PROJECT + f"[tool.uv]\nconstraint-dependencies = {json.dumps(PINS.split())}",
            CPU,
        ),
        ("pyproject.toml", POETRY_PROJECT, CPU),
        (
            "requirements.txt",
            "deepspeed==0.20.2\n./torch-2.13.0+cpu-cp312-cp312-manylinux_2_28_aarch64.whl",
            (*CPU[:4], "aarch64"),
        ),
        (
            "requirements.txt",
            f"deepspeed==0.20.2\ntorch @ https://files.pythonhosted.org/packages/{WHEEL}",
            (*PYPIS[:4], "x86_64"),
        ),
    ],
)
def test_a_file_can_tell_its_python_too(tmp_path, recipes, name, text, expected):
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
        *(
            ("requirements.txt", f"torch==2.13.0\n{location}", "is a fork")
            for location in (
                "../DeepSpeed/",
                "-e DeepSpeed",
                "-e ./vendor/deepspeed[dev]",
                "deepspeed-0.20.2.tar.gz",
                "wheels/deepspeed-0.20.2+abc-py3-none-any.whl",
                "file:///srv/deepspeed-0.20.2.zip",
                "https://host/org/DeepSpeed/archive/refs/tags/v0.20.2.zip",
                "git+ssh://git@host/org/DeepSpeed@fix/adam",
                "deepspeed @ git+https://host/org/ds.git ; sys_platform == 'linux'",
            )
        ),
        *(
            ("requirements.txt", PLAIN + location, "may not be PyTorch's own")
            for location in ("git+https://host/pytorch/pytorch@v2.13.0", "-e ../pytorch", WHEEL)
        ),
        ("requirements.txt", PLAIN + WHEEL.replace("312-many", "312t-many"), "no ordinary CPython"),
        ("requirements.txt", PLAIN + "torch==2.12.0", "==2.12.0, ==2.13.0. Keep one"),
        ("requirements.txt", "transformers[deepspeed]", "does not pin one version of deepspeed"),
        ("requirements.txt", "numpy\ndeepspeed=0.20.2", "line 2 of requirements.txt"),
        ("requirements.txt", f"-f {PYTORCH}/torch_stable.html\n{PLAIN}", "several flavours"),
        ("requirements.txt", f"-i https://me:secret@host/whl/cpu\n{PLAIN}", "name that mirror"),
        ("uv.lock", UV.replace('+cpu"', '"\nsource = { git = "u" }'), "may not be PyTorch's own"),
        ("pdm.lock", PDM + 'path = "../pytorch"', "may not be PyTorch's own"),
        ("pdm.lock", PDM.replace("4.5.0", "5.0"), "newer"),
        ("Pipfile.lock", PIPENV.replace('"version": "==0.20.2"', '"git": "u"'), "is a fork"),
        ("requirements.txt", f"--no-index\n-f ./wheels\n{PLAIN}", "may have any flavour"),
        ("pyproject.toml", PINNED_PROJECT + "[tool.pixi.pypi-options]", "Scan its pixi.lock"),
        ("Pipfile.lock", "{}", "damaged"),
        ("Pipfile.lock", PIPENV.replace('"name": "cpu"', '"name": "x"'), "no index 'cpu'"),
        ("pyproject.toml", POETRY_PROJECT.replace('name = "cpu"', 'name = "x"'), "no index 'cpu'"),
        ("pixi.lock", PIXI.replace("https://host/deep", "direct+https://host/deep"), "is a fork"),
        ("pixi.lock", PIXI.replace("python-dateutil", "pytorch"), "torch comes from conda"),
        ("pixi.lock", PIXI.replace("linux-", "osx-"), "only for osx-"),
        ("environment.yml", CONDA + "  - pytorch::pytorch=2.5", "torch comes from conda"),
        ("environment.yml", "dependencies: [deepspeed]", "DeepSpeed comes from conda"),
        ("environment.yml", CONDA + "- [", "not valid YAML at line 7"),
        ("pyproject.toml", OPEN_PROJECT, "does not pin one version of deepspeed"),
        ("pyproject.toml", PINNED_PROJECT[:-3], "damaged"),
        (
            "pyproject.toml",
            PINNED_PROJECT + '[tool.uv.sources]\ntorch = { path = "../pytorch" }',
            "may not be PyTorch's own",
        ),
        ("pyproject.toml", '[tool.hatch.envs.a]\ndependencies = ["deepspeed"]', "is not read"),
        ("setup.py", "setup(install_requires=['DeepSpeed'])", "is not read"),
        ("setup.cfg", "[options]\ninstall_requires = deepspeed", "is not read"),
        ("Pipfile", '[packages]\ndeepspeed = "*"', "is not read"),
        ("conda-lock.yml", "package:\n- name: deepspeed", "is not read"),
        ("Dockerfile.gpu", "RUN pip install deepspeed", "is not read"),
        ("deps.txt", PINS, "is not read"),
        ("setup.sh", "pip install torch \\\n  deepspeed", "is not read"),
        ("train.py", '# /// script\n# dependencies = ["deepspeed"]\n# ///', "is not read"),
    ],
)
def test_what_cannot_be_told_is_reported_with_its_file(tmp_path, recipes, name, text, reason):
    stacks, (line,) = scan([save(tmp_path, {name: text, ".python-version": "3.12"})], recipes)
    assert stacks == {}
    assert line.startswith(f"{tmp_path / name}: ")
    assert reason in line
    assert "secret" not in line


def test_a_mirror_that_the_recipes_name_sets_the_flavour(tmp_path, monkeypatch):
    save(tmp_path, {"recipes/torch.add.yaml": "index: https://mirror/pytorch/"})
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path / "recipes"))
    text = f"--extra-index-url https://me:secret@mirror/pytorch/cpu\n{PLAIN}"
    save(tmp_path, {"requirements.txt": text, ".python-version": "3.12"})
    stacks, unclear = scan([tmp_path], recipe_files.load())
    assert (list(stacks), unclear) == ([CPU], [])


def test_each_extra_of_a_project_counts(tmp_path, recipes):
    project = f"""{PROJECT}dependencies = ["torch>=2"]
[project.optional-dependencies]
deepspeed = ["deepspeed==0.20.2"]
cpu = ["torch==2.13.0"]
gpu = ["torch==2.13.0"]
all = ["job[deepspeed,gpu]"]
[dependency-groups]
next = ["deepspeed>0.20.2", "torch", {{ include-group = "other" }}]
[tool.uv.sources]
torch = [{{ index = "cpu", extra = "cpu" }}]
{UV_INDEX}explicit = true
"""
    stacks, (line,) = scan([save(tmp_path, {"pyproject.toml": project})], recipes)
    assert set(stacks) == {CPU, PYPIS}
    assert "with next, it does not pin one version of deepspeed" in line


@pytest.mark.parametrize(
    ("files", "expected", "left_out"),
    [
        ({"pyproject.toml": OPEN_PROJECT, "uv.lock": UV}, {CPU}, []),
        ({"pyproject.toml": PINNED_PROJECT, "uv.lock": UV}, {CPU}, []),
        (
            {"pyproject.toml": PINNED_PROJECT.replace("0.20.2", "0.20.3"), "uv.lock": UV},
            {CPU, ("0.20.3", *PYPIS[1:])},
            [],
        ),
        ({"pyproject.toml": OPEN_PROJECT, "uv.lock": "version = 1"}, set(), ["pyproject.toml"]),
        ({"Pipfile": 'deepspeed = "*"', "Pipfile.lock": PIPENV}, {CPU}, []),
        ({"pixi.toml": 'deepspeed = "*"', "pixi.lock": PIXI}, {CPU}, []),
        ({"environment.yml": CONDA + "      - -r a.txt", "a.txt": "deepspeed"}, {CPU}, []),
        (
            {
                "uv.lock": UV + '[[package]]\nname = "job"\nsource = { editable = "member" }',
                "member/pyproject.toml": OPEN_PROJECT,
                "other/pyproject.toml": OPEN_PROJECT,
            },
            {CPU},
            ["other/pyproject.toml"],
        ),
    ],
)
def test_a_lock_or_an_including_file_makes_the_choices_left_open(
    tmp_path, recipes, files, expected, left_out
):
    stacks, unclear = scan([save(tmp_path, files)], recipes)
    assert set(stacks) == expected
    assert [line.partition(": ")[0] for line in unclear] == [str(tmp_path / f) for f in left_out]


def test_files_that_only_speak_of_deepspeed_are_passed_over(tmp_path, recipes):
    files = {
        "train.py": "import deepspeed",
        "run.sh": "pip install -r requirements.txt\ndeepspeed train.py",
        "notes.txt": "DeepSpeed is fast",
        "config.yaml": "deepspeed: zero2.json\nstrategies:\n  - deepspeed",
        "requirements.txt": "deepspeed-kernels\n# deepspeed==0.20.2",
        "pyproject.toml": PROJECT + '[[tool.mypy.overrides]]\nmodule = ["deepspeed.*"]',
    }
    assert scan([save(tmp_path, files)], recipes) == ({}, [])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("requirements.txt", "numpy", "it has no DeepSpeed"),
        ("requirements.txt", "See the wiki", "line 1 of requirements.txt is not a requirement"),
        ("Cargo.lock", "[[package]]", "is not a requirement"),
        ("pyproject.toml", "[project", "damaged"),
        ("pyproject.toml", PROJECT + 'dynamic = ["dependencies"]', "in another file"),
        ("environment.yml", "stage: test", "no list of `dependencies`"),
    ],
)
def test_only_a_file_that_was_understood_has_no_deepspeed(tmp_path, recipes, name, text, reason):
    _, (line,) = scan([save(tmp_path, {name: text}) / name], recipes)
    assert reason in line


def test_links_are_followed_and_a_loop_or_a_deep_folder_stops_nothing(tmp_path, recipes):
    save(tmp_path, {"elsewhere/uv.lock": UV, f"team/{'d/' * 150}x": "", "team/z/pdm.lock": PDM})
    team = tmp_path / "team"
    links = {"job": "../elsewhere", "requirements.txt": "requirements.txt", "up": ".", "y": "z"}
    for name, target in links.items():
        (team / name).symlink_to(target)
    (tmp_path / "loop").symlink_to("loop")
    stacks, unclear = scan([tmp_path / "loop", team], recipes)
    assert stacks == {CPU: [team / "z/pdm.lock", team / "job/uv.lock"]}
    assert ["link loop" in line for line in unclear] == [True, True, True, False]
    assert "more than 100 folders deep" in unclear[-1]


@pytest.mark.parametrize(
    ("torch_in", "deepspeed_in", "files", "root"),
    [
        ("shared", SITE, {f"{SITE}/a.pth": "# torch\n../../../../shared\r\n"}, "venv"),
        ("shared", "shared", {f"{SITE}/a.pth": "import site; site.addsitedir('@/shared')"}, "venv"),
        (
            "usr/local/lib/python3.12/dist-packages",
            "usr/lib/python3/dist-packages",
            {
                "venv/pyvenv.cfg": "home = @/usr/bin\ninclude-system-site-packages = true",
                f"{SITE}/empty.pth": "",
            },
            "venv",
        ),
        ("usr/lib/python3/dist-packages", "usr/local/lib/python3.12/dist-packages", {}, "usr"),
        ("venv/local/lib/python3.12/dist-packages", SITE, {}, "venv"),
        (SITE.replace("venv", ".local"), SITE.replace("venv", ".local"), {}, ".local"),
    ],
)
def test_packages_are_found_where_python_finds_them(
    tmp_path, recipes, torch_in, deepspeed_in, files, root
):
    files = {name: text.replace("@", str(tmp_path)) for name, text in files.items()}
    save(tmp_path, {"venv/pyvenv.cfg": "", **files})
    unpack(standins.torch(tmp_path, "2.13.0+cpu"), tmp_path / torch_in)
    unpack(standins.deepspeed(tmp_path, "0.20.2"), tmp_path / deepspeed_in)
    stacks, unclear = scan([tmp_path / root], recipes)
    assert (list(stacks), unclear) == ([CPU], [])


def test_a_checkout_on_the_path_is_an_editable_install(tmp_path, recipes):
    checkout = {"src/deepspeed/__init__.py": "", "src/op_builder/__init__.py": ""}
    save(tmp_path, {"venv/pyvenv.cfg": "", f"{SITE}/a.pth": str(tmp_path / "src"), **checkout})
    _, (line,) = scan([tmp_path / "venv"], recipes)
    assert "editable install" in line


def unpack(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)


def environment(prefix, marker, *wheels):
    save(prefix, {marker: ""})
    for wheel in wheels:
        unpack(wheel, prefix / "lib/python3.12/site-packages")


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
    result = opfactory("scan", root, "--index", tmp_path / "index")  # The portable serves all.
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


@pytest.mark.skipif(host_arch() != "x86_64", reason="Arm had no torch for CUDA 11")
def test_no_cell_is_offered_that_no_gpu_job_could_use(tmp_path, recipes):
    files = {"requirements.txt": "torch==2.0.1\ndeepspeed==0.12.2", ".python-version": "3.10"}
    stacks, (line,) = scan([save(tmp_path, files)], recipes)
    assert stacks == {}
    assert "no GPU job could use its wheel" in line
