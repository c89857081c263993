import importlib
import re
from pathlib import Path
from types import ModuleType

import pytest

from opfactory.ds_prebuilt_ops import patches
from opfactory.provision import toolchain
from support import tools


def test_each_patch_is_one_module_and_one_row_of_the_docs():
    rows = re.findall(r"(?m)^\| `(\w+)` \|", (tools.REPOSITORY / "docs/patches.md").read_text())
    modules = {path.stem for path in Path(patches.__file__).parent.glob("[a-z]*.py")}
    assert sorted(rows) == sorted(modules) == sorted(patches.PATCHES)


@pytest.mark.parametrize("name", patches.PATCHES)
def test_a_module_that_is_not_as_expected_is_left_alone(name):
    module = ModuleType("deepspeed.unexpected")
    module.__file__ = __file__
    strange = ["OpBuilder", "CUDA_Accelerator", "TritonMatmul", "compile", "jit_script_compat"]
    vars(module).update(dict.fromkeys(strange, object))
    before = dict(vars(module))
    with importlib.import_module(f"{patches.__name__}.{name}").patch(module):
        pass
    assert vars(module) == before


def test_a_patch_knows_its_target_on_the_newest_python_too(job, make_environment):
    code = (
        "import types; from ds_prebuilt_ops.patches.triton_support import patch\n"
        "class Stock:\n"
        "    def is_triton_supported(self): return self.get_device_capability()[0] >= 8\n"
        "with patch(types.SimpleNamespace(CUDA_Accelerator=Stock)): pass\n"
        "print(hasattr(Stock.is_triton_supported, '__wrapped__'))"
    )
    environment = make_environment(base=toolchain.python(job, "3.14")).put_loader()
    assert environment.run(environment.python, "-c", code).stdout == "True\n"
