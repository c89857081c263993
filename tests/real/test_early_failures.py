"""A cell that cannot work says so before anything is compiled."""

import re

import pytest

from support import tiny


@pytest.mark.parametrize(
    ("file", "addition", "expected"),
    [
        ("csrc/tiny/answer.h", "#include <absent.h>\n", "tiny needs a file .*absent.h"),
        ("deepspeed/constants.py", "import absent\n", "(?s)does not import.*named 'absent'"),
        (
            "op_builder/cpu/fused_adam.py",
            "\n    def extra_ldflags(self): return ['-labsent']\n",
            "tiny needs a file .*cannot find -labsent",
        ),
    ],
    ids=["header", "import", "library"],
)
def test_what_is_missing_is_found_first(opfactory, job, tmp_path, file, addition, expected):
    with (tiny.write_fork(job, tmp_path / "fork") / file).open("a") as source:
        source.write(addition)
    tiny.write_matrix(tmp_path, {"path": "fork"})
    result = opfactory("build", "--matrix", "--backend", "host", cwd=tmp_path, status=1)
    assert re.search(expected, result.stderr)
    assert not re.search(r"\] (compiled|reused)", result.stderr)
