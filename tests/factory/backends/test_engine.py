import os

import pytest

from opfactory.backends.engine import Engine, Image


@pytest.mark.parametrize(("options", "groups"), [("[name=seccomp]", 2), ("[name=rootless]", 0)])
def test_rootful_docker_keeps_the_users_other_groups(job, tmp_path, monkeypatch, options, groups):
    docker = tmp_path / "docker"
    docker.write_text(f'#!/bin/sh\ncase $1 in info) echo "{options}";; run) echo "$@";; esac\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(os, "getgroups", lambda: [100, 4000])
    flags = Image(Engine("docker"), "image").run(job, ["true"], tmp_path, {}).split()
    assert len({"--group-add=100", "--group-add=4000"} & set(flags)) == groups
