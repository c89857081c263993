import pytest

from opfactory.backends.audit import check_glibc
from opfactory.errors import FactoryError


@pytest.mark.parametrize("tags", ["manylinux_2_34_aarch64", "linux_aarch64"])
def test_a_wheel_that_needs_a_newer_system_is_refused(tags):
    check_glibc("ops-1-cp311-cp311-manylinux2014_aarch64.manylinux_2_17_aarch64.whl", "2.28")
    check_glibc("ops-1-cp311-cp311-manylinux_2_28_aarch64.whl", "2.28")
    with pytest.raises(FactoryError, match=r"newer system than glibc 2\.28"):
        check_glibc(f"ops-1-cp311-cp311-{tags}.whl", "2.28")
