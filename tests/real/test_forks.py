"""A fork that changes, and is built again with the same cache."""

import shutil
import sys
import uuid

import pytest

from support import real, tiny, tools

ANSWER = "import tiny_op; print(tiny_op.answer)"


@pytest.fixture
def build(opfactory, no_qemu, tmp_path):
    def run(*flags, **options):
        shutil.rmtree(tmp_path / "dist", ignore_errors=True)
        command = ["build", "--matrix", "--backend", "host", *flags]
        return opfactory(*command, cwd=tmp_path, env=no_qemu, **options)

    return run


@pytest.fixture
def fork(job, tmp_path):
    tiny.write_matrix(tmp_path, {"path": "fork"})
    return tiny.write_fork(job, tmp_path / "fork", answer=uuid.uuid4().int % 10**9)


@pytest.mark.slow
def test_an_added_header_reaches_the_wheel_and_plain_reuses_nothing(build, fork, tmp_path):
    def answer():
        wheel = real.wheel_in(tmp_path / "dist")
        (tmp_path / "tiny_op.so").write_bytes(wheel.files[wheel.manifest.ops[0].files["baseline"]])
        return int(tools.run(sys.executable, "-c", ANSWER, cwd=tmp_path).stdout)

    header = (fork / "csrc/tiny/answer.h").rename(fork / "csrc/includes/answer.h")
    build()
    first = answer()
    hiding = header.read_text() + "#ifdef Py_PYTHON_H\n#define answer() -answer()\n#endif\n"
    (fork / "csrc/tiny/answer.h").write_text(hiding)
    assert "] reused cpu_probe.c" in build().stderr
    assert answer() == -first

    libraries = real.wheel_in(tmp_path / "dist").libraries
    assert "] reused" not in build("--plain").stderr
    assert real.wheel_in(tmp_path / "dist").libraries == libraries
