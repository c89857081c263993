import pytest

from opfactory.errors import InputError
from opfactory.install import active_environment


def test_of_two_active_environments_the_first_on_path_is_taken(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/venv")
    monkeypatch.setenv("CONDA_PREFIX", "/conda")
    for path, expected in [("/uvx/bin:/conda/bin:/venv/bin", "/conda"), ("/venv/bin", "/venv")]:
        monkeypatch.setenv("PATH", path)
        assert active_environment() == expected


def test_with_none_active_it_says_how_to_name_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"opfactory install \.venv"):
        active_environment()


def test_an_environment_that_cannot_be_served_is_left_alone(opfactory, make_environment, tmp_path):
    environment = make_environment()
    refusal = opfactory("install", environment.prefix, status=2)
    assert "torch is not installed there" in refusal.stderr
    assert environment.versions() == {}
    assert "no such program" in opfactory("install", tmp_path / "typo", status=2).stderr
