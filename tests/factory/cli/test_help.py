import re

import pytest
import typer
from typer.testing import CliRunner

from opfactory.cli import app
from opfactory.ds_prebuilt_ops import cli as loader_cli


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
