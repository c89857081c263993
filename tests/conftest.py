import os
import re
import sys

import pytest

from opfactory import recipes as recipe_files
from opfactory.cache import Cache
from opfactory.job import Job
from support import standins, tools

pytest_plugins = ["support.containers", "support.environments", "support.servers"]


_OWN_STACK = {"async_io", "bits", "portable", "portable_install", "quiet_import", "releases"}
_OWN_STACK |= {"small_cuda_cell", "torch_compile", "triton_helper"}
_OWN_STACK |= {"device_objects", "portable_gaps"}
_IN_THE_SHORT_RUN = {
    "test_the_quick_cell_is_built_verified_and_published",
    "test_running_again_does_nothing",
    "test_the_wheels_ops_are_served_a_missing_one_is_explained_and_others_are_left_alone",
    "test_it_is_verified_on_other_torches_and_needs_none",
    "test_kept_tensors_cause_no_deadlock_and_no_leak",
}
"""Of the real tests, these build a wheel of each kind, and run its ops."""
_OTHER_SERVERS_AND_PIPS = re.compile(r"\[.*\b(devpi|pypiserver|s3|bucket|old-pip)\b")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share the quick cell in one worker, and the other real ones in another.

    Those two start first.
    """
    for item in items:
        is_real = item.path.parent.name == "real"
        if is_real:
            has_own_stack = item.path.stem.removeprefix("test_") in _OWN_STACK
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.xdist_group("real" if has_own_stack else "quick"))
        is_left_to_ci = is_real and item.name not in _IN_THE_SHORT_RUN
        if is_left_to_ci or _OTHER_SERVERS_AND_PIPS.search(item.name):
            item.add_marker(pytest.mark.thorough)
    items.sort(key=lambda item: item.path.parent.name != "real")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A new cache, unless OPFACTORY_TEST_CACHE names one to keep between runs."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    path = os.environ.get("OPFACTORY_TEST_CACHE") or shared / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFACTORY_CACHE", str(path))
        for name in (
            "OPFACTORY_CACHE_LIMIT",
            "OPFACTORY_JOBS",
            "OPFACTORY_RECIPES",
            "OPFACTORY_REMOTE_CACHE",
            "DS_PREBUILT_OPS",
            "DS_PREBUILT_OPS_PATCHES_OFF",
            "DS_ACCELERATOR",
            "CUDA_VISIBLE_DEVICES",
        ):
            patch.delenv(name, raising=False)
        yield Cache.open()


@pytest.fixture(scope="session")
def recipes():
    return recipe_files.load()


@pytest.fixture(scope="session")
def job(recipes, cache):
    return Job.start(f"tests-{os.getpid()}", recipes, cache, lambda message: None)


@pytest.fixture(scope="session")
def opfactory():
    """Run the factory's command from the checkout."""

    def run(*arguments, status=0, **options):
        return tools.run(sys.executable, "-m", "opfactory", *arguments, status=status, **options)

    return run


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    """A folder of stand-ins for what PyPI and PyTorch's index serve."""
    folder = tmp_path_factory.mktemp("upstream")
    standins.write_upstream(folder)
    return folder


@pytest.fixture(scope="session")
def cpu_probe(tmp_path_factory, recipes):
    library = tmp_path_factory.mktemp("probe") / "probe.so"
    return tools.shared_library(library, (recipes.native / "cpu_probe.c").read_text()).read_bytes()


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    """Return the variables under which NVML reports GPUs of these compute capabilities."""
    folder = tmp_path_factory.mktemp("nvml")
    tools.shared_library(folder / "libnvidia-ml.so.1", (tools.SUPPORT / "nvml.c").read_text())
    return lambda *gpus: {"LD_LIBRARY_PATH": str(folder), "STANDIN_GPUS": " ".join(gpus)}


@pytest.fixture(scope="session")
def gpu_node(tmp_path_factory, nvml):
    """The variables under which both NVML and the CUDA driver report an H100."""
    folder, variables = tmp_path_factory.mktemp("libcuda"), nvml("9.0")
    tools.shared_library(folder / "libcuda.so.1", (tools.SUPPORT / "libcuda.c").read_text())
    return variables | {"LD_LIBRARY_PATH": f"{folder}:{variables['LD_LIBRARY_PATH']}"}
