import getpass
import os
import pwd
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from opfactory.ds_prebuilt_ops import patches
from opfactory.ds_prebuilt_ops.patches import torch_settings, torchscript
from opfactory.provision import toolchain
from support import tools


def test_each_patch_is_one_module_and_one_row_of_the_docs():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \|", (tools.REPOSITORY / "docs/internals/patches.md").read_text()
    )
    modules = {path.stem for path in Path(patches.__file__).parent.glob("[a-z]*.py")}
    assert sorted(rows) == sorted(modules) == sorted(patches.PATCHES)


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


@pytest.mark.parametrize("named", [True, False])
def test_a_user_gets_a_name_only_if_nothing_gives_one(monkeypatch, named):
    asked, variables = [], {"USER": "someone"} if named else {}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: asked.append(uid) or {}[uid])
    torch_settings.supply_user_name()
    assert getpass.getuser() == ("someone" if named else f"uid_{os.getuid()}")
    assert bool(asked) != named


def test_the_patches_import_without_what_windows_lacks(make_environment):
    code = (
        "import importlib, asyncio, logging, os, random, sys\n"
        "del os.register_at_fork; sys.modules.update(pwd=None, fcntl=None)\n"
        "from ds_prebuilt_ops.patches import PATCHES\n"
        "print(len([importlib.import_module('ds_prebuilt_ops.patches.' + p) for p in PATCHES]))"
    )
    environment = make_environment().put_loader()
    assert int(environment.run(environment.python, "-c", code).stdout) == len(patches.PATCHES)


@pytest.mark.parametrize("torch_has_it", [True, False])
def test_torchscript_is_patched_only_where_torch_lacks_it(monkeypatch, torch_has_it):
    jit = ModuleType("torch.jit")
    if torch_has_it:
        jit.script = repr
    monkeypatch.setitem(sys.modules, "torch.jit", jit)
    with torchscript.patch(ModuleType("deepspeed.moe.sharded_moe")):
        assert jit.script(len) == (repr(len) if torch_has_it else len)
    assert hasattr(jit, "script") == torch_has_it
