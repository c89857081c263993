import json
import os
from http.server import BaseHTTPRequestHandler

import pytest

from opfactory import cli
from support import servers

MATRIX = """
deepspeed: [0.18.4, 0.19.6, {path: fork}]
python: 3.11
torch: 2.9.0+cpu
include: [{deepspeed: 0.19.6, torch: 2.14.0+cpu}]
"""
FORK_ONLY = "{deepspeed: {path: fork}, python: 3.11, torch: 2.16.0+cpu}"


def wheel(version, python):
    tag = "cp" + python.replace(".", "")
    return f"torch-{version}-{tag}-{tag}-manylinux_2_34_x86_64.whl"


@pytest.fixture(scope="module")
def index(recipes):
    """Serve /simple. Any other first segment is a status, with which every page answers."""
    newest = recipes.pythons[-1]
    files = {
        "torch": [
            *(wheel(v, "3.14") for v in ("2.9.0", "2.9.1", "2.9.1+cpu", "2.10.0", "2.14.1")),
            *(wheel(v, newest) for v in ("9.0.0", "9.1.0", "9.2.0rc1", "9.2.0.dev1")),
        ],
        "deepspeed": [
            f"deepspeed-{version}.tar.gz"
            for version in ("0.17.6", "0.18.3", "0.18.10", "0.19.6", "0.19.7", "0.20.0")
        ],
    }
    yanked = {wheel("9.1.0", newest), "deepspeed-0.19.7.tar.gz"}

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            root, project = self.path.strip("/").split("/")
            if root != "simple":
                self.send_error(int(root))
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            for name in files[project]:
                marks = 'data-requires-python="&gt;=3.99"' + (
                    " data-yanked=bad" if name in yanked else ""
                )
                self.wfile.write(f'<a href="{name}" {marks}>{name}</a>'.encode())

        def log_message(self, *arguments):
            pass

    with servers.in_thread(Pages) as host:
        yield f"http://me:s3cret@{host}"


@pytest.fixture
def outdated(tmp_path, monkeypatch, capsys, recipes):
    """Run the command with these pip settings and no others, and return what it printed."""
    monkeypatch.setattr("opfactory.recipes.load", lambda: recipes)

    def run(content, *arguments, status=0, **settings):
        (tmp_path / "matrix.yaml").write_text(content)
        monkeypatch.chdir(tmp_path)
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        settings = {"config_file": os.devnull, "retries": 0, "no_cache_dir": 1, **settings}
        for name, value in settings.items():
            monkeypatch.setenv(f"PIP_{name.upper()}", str(value))
        monkeypatch.setattr("sys.argv", ["opfactory", "outdated", *arguments])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def test_it_lists_newer_releases_and_patches_that_are_final_and_not_yanked(outdated, index):
    result = outdated(
        MATRIX, "--matrix", "--json", index_url=f"{index}/simple", pre=1, only_binary=":all:"
    )
    assert json.loads(result.out) == [
        {"project": project, "version": version, "newer_than": older, "needs_recipe": recipe}
        for project, version, older, recipe in [
            ("torch", "2.9.1", "2.9.0", False),
            ("torch", "2.14.1", "2.14.0", False),
            ("torch", "9.0.0", "2.14.0", True),
            ("deepspeed", "0.18.10", "0.18.4", False),
            ("deepspeed", "0.20.0", "0.19.6", False),
        ]
    ]


def test_it_names_the_recipe_and_bears_an_index_without_the_project(outdated, index):
    result = outdated(FORK_ONLY, index_url=f"{index}/404", extra_index_url=f"{index}/simple")
    assert result.out == (
        "torch 9.0.0 is newer than 2.16.0; recipes/torch.yaml lacks it, so `plan` cannot list its "
        "flavours\n"
    )


def test_a_current_matrix_prints_no_result(outdated, tmp_path):
    # No file is for the newest Python, which is no error.
    (tmp_path / wheel("2.14.1", "3.14")).touch()
    result = outdated(FORK_ONLY.replace("2.16.0", "2.14.1"), no_index=1, find_links=tmp_path)
    assert (result.out, result.err) == ("", "The matrix lacks no newer release.\n")


@pytest.mark.parametrize(
    ("main", "extra", "cause"), [("404", "404", "404"), ("simple", "503", "503")]
)
def test_an_index_that_cannot_be_read_exits_1(outdated, index, main, extra, cause):
    result = outdated(
        FORK_ONLY, status=1, index_url=f"{index}/{main}", extra_index_url=f"{index}/{extra}"
    )
    assert result.out == ""
    assert "cannot read torch's releases" in result.err
    assert f"/{cause}/torch/" in result.err
    assert "pip config list" in result.err
    assert "s3cret" not in result.err


def test_a_wrong_matrix_exits_2(outdated):
    assert "`deepspeed` is missing" in outdated("python: 3.11", status=2, no_index=1).err
