import os
import pty
import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from opfactory.cli import app, reference
from opfactory.ds_prebuilt_ops import cli as loader_cli
from support import tools


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_each_command_has_an_example_and_shows_no_python_type(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    assert f"Example:\n    opfactory {command} " in text
    assert not re.search(r"<[\w\[\]]+>", text)


@pytest.mark.parametrize("command", ["doctor", "selftest", "resolve", "install", "request"])
def test_the_loaders_commands_have_examples(command, capsys):
    with pytest.raises(SystemExit):
        loader_cli.main([command, "--help"])
    assert f"example: ds-prebuilt-ops {command} " in capsys.readouterr().out


def test_the_commands_are_grouped_by_reader_and_each_summary_fits_a_line(opfactory):
    text = opfactory("--help", env={"COLUMNS": 80}).stdout.partition("If you train:\n")[2]
    names = re.findall(r"(?m)^  (\S*)", text)
    assert names[:6] == ["install", "init", "plan", "build", "serve", "status"]
    assert sorted(names) == sorted(typer.main.get_command(app).commands)


def test_a_shell_can_complete_a_command():
    words = {"_OPFACTORY_COMPLETE": "complete_bash", "COMP_WORDS": "opfactory in", "COMP_CWORD": 1}
    assert tools.run(tools.need("opfactory"), env=words).stdout.split() == ["install", "init"]


def test_the_reference_is_what_the_code_gives():
    folder = tools.REPOSITORY / "docs/reference"
    for name, text in reference.pages().items():
        assert (folder / name).read_text() == text, "Run the command in its first line."


def test_the_reference_has_each_variable_that_the_code_reads():
    code = "".join(path.read_text() for path in (tools.REPOSITORY / "builder").rglob("*.py"))
    named = set(re.findall(r'"((?:OPFACTORY|DS_PREBUILT_OPS)[A-Z_]*)"', code))
    between_our_own_programs = {"OPFACTORY_TURNS", "OPFACTORY_ALONE"}
    listed = {name for variables in reference.VARIABLES.values() for name in variables}
    assert named - between_our_own_programs == listed


SHOW = """
from opfactory.cli import bar, display
with bar.showing(2):
    step = display.progress("a cell", cell="a")
    for message in ("downloading", "[1/2] compiled a.cpp", "[2/2] compiled b.cpp"):
        step(message)
    bar.current and bar.current.end_cell("a")
"""


def test_a_terminal_gets_one_bar_and_a_pipe_plain_lines():
    assert "  [1/2] compiled a.cpp\n" in tools.run(sys.executable, "-c", SHOW).stderr
    ours, theirs = pty.openpty()
    variables = {**os.environ, "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", SHOW], stderr=theirs, env=variables, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert re.search(r"(?s)downloading.* 50%.*left", shown)
    assert "[1/2]" not in shown
