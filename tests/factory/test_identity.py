import shutil
import sys

import pytest

from opfactory import __version__, identity
from opfactory.errors import FactoryError
from opfactory.schedule.cluster import worker
from support import tools


def test_a_change_to_any_part_makes_another_factory(tmp_path):
    copy = tmp_path / "opfactory"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(tools.REPOSITORY / "builder/opfactory", copy, ignore=ignored)

    def of_copy():
        code = "from opfactory import identity; print(identity.of_factory())"
        return tools.run(sys.executable, "-c", code, cwd=tmp_path).stdout.strip()

    seen = [of_copy()]
    assert seen == [identity.of_factory()]
    for name in (
        "scripts/compile_object.py",
        "backends/audit.py",
        "native/portable/tensor.h",
        "ds_prebuilt_ops/checks/optimizers.py",
    ):
        with (copy / name).open("a") as file:
            file.write("\n")
        seen.append(of_copy())
    assert len(set(seen)) == len(seen)


def test_a_worker_does_not_go_by_the_version_number():
    with pytest.raises(FactoryError, match="other code of opfactory"):
        worker.fulfil(worker.BuildOrder(__version__, None, None, {}, {}, "host", offline=True))
