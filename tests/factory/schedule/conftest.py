import os

import pytest

from support import tools


@pytest.fixture
def run_step(tmp_path):
    """Run a step's script. ``programs`` maps a command to the shell text that stands in for it."""

    def run(found, programs, status=0, **variables):
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name, text in programs.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        # GitHub gives a variable or secret that is not set as empty text.
        env = {**dict.fromkeys(["PROFILE", *found.get("env", {})], ""), **variables}
        env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        bash = [tools.need("bash"), "-eo", "pipefail", "-c"]
        return tools.run(*bash, found["run"], env=env, status=status, cwd=tmp_path)

    return run
