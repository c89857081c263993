"""Each patch changes the code that it knows, and no other, and none when it is turned off."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace

import pytest

from opfactory.ds_prebuilt_ops import patches
from opfactory.ds_prebuilt_ops.loading import PATCHES_OFF, load
from opfactory.ds_prebuilt_ops.patches import builders, installed_ops
from support import standins


@dataclass(frozen=True)
class Case:
    module: str
    """The one whose import the patch surrounds."""
    source: str
    changes: str
    """Something that the patch changes, in a module or in the process."""
    unknown: tuple[str, str]
    """A replacement in the sources, after which the patch must leave them alone."""
    others: dict[str, str] = field(default_factory=dict)
    """The sources of other modules that the patch looks at."""
    always: tuple[str, ...] = ()
    """What it changes during the import, before it can see the module."""

    @property
    def sources(self):
        return {**self.others, self.module: self.source}


CASES = {
    "autotune": Case(
        "deepspeed.ops.transformer.inference.triton.matmul_ext",
        "FileLock = dict\nclass TritonMatmul:\n    def _update_autotune_table(key, kernel): ...",
        changes="TritonMatmul._update_autotune_table",
        unknown=("_update_autotune_table", "_save_table"),
        always=("os.makedirs", "subprocess.check_output"),
    ),
    "builders": Case(
        "deepspeed.ops.op_builder.builder",
        "class OpBuilder:\n    def load(self): ...\n    def jit_load(self): ...",
        changes="OpBuilder.load",
        unknown=("jit_load", "build"),
    ),
    "cpu_vendor": Case(
        "deepspeed.ops.adam.cpu_adam",
        "class DeepSpeedCPUAdam:\n    def __init__(self): ...",
        changes="DeepSpeedCPUAdam.__init__",
        unknown=("DeepSpeedCPUAdam", "Adam"),
        always=("cpuinfo",),
    ),
    "installed_ops": Case(
        "deepspeed.git_version_info",
        "installed_ops = {'cpu_adam': False}",
        changes="installed_ops.cpu_adam",
        unknown=("installed_ops", "built_ops"),
    ),
    "launcher": Case(
        "deepspeed.launcher.multinode_runner",
        "class MultiNodeRunner:\n    def add_export(self, key, var): ...",
        changes="MultiNodeRunner.__init__",
        unknown=("add_export", "export"),
    ),
    "torch_compile": Case(
        "deepspeed.runtime.compiler",
        "def compile(): return torch.compile",
        others={"torch.compiler": "def is_compiling(): ..."},
        changes="compile",
        unknown=("compile()", "compile(backend)"),
    ),
    "torch_settings": Case(
        "deepspeed",
        "",
        others={"user": "import os\nos.environ['UNRELATED'] = '1'"},
        changes="TORCH_WARM_POOL",
        unknown=("UNRELATED", "TORCH_WARM_POOL"),
    ),
    "torchscript": Case(
        "deepspeed.moe.sharded_moe",
        "",
        others={"torch.jit": "def trace(): ..."},
        changes="script",
        unknown=("trace", "script"),
    ),
    "triton_driver": Case(
        "deepspeed.ops.transformer.inference.triton.attention",
        "",
        others={"triton.runtime.autotuner": "class Autotuner:\n def __init__(self, do_bench): ..."},
        changes="Autotuner",
        unknown=("do_bench", "warmup"),
    ),
    "triton_helper": Case(
        "triton.backends",
        "import sys\nbackends = {'nvidia': sys.modules['nvidia_driver']}",
        others={
            "nvidia_driver": "def compile_module_from_src(src, name): ...\n"
            "class driver:\n    def __init__(self): ..."
        },
        changes="compile_module_from_src",
        unknown=("compile_module_from_src", "build_module"),
    ),
    "triton_support": Case(
        "deepspeed.accelerator.cuda_accelerator",
        "class CUDA_Accelerator:\n"
        "    def is_triton_supported(self): return self.get_device_capability()[0] >= 8",
        changes="CUDA_Accelerator.is_triton_supported",
        unknown=(">= 8", ">= 9"),
    ),
}


@pytest.fixture(autouse=True)
def process(monkeypatch):
    """Give the process a wheel with cpu_adam, and undo what the patches leave in it."""
    wheels = SimpleNamespace(served_ops=lambda: [standins.op("cpu_adam")], fitting=[])
    monkeypatch.setattr(load, "wheels", lambda: wheels)
    monkeypatch.setattr(os, "environ", {"USER": "someone"})
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    installed_ops.CLAIMED.clear()


@pytest.fixture
def put(monkeypatch):
    def put_module(name, source):
        module = ModuleType(name)
        module.__file__ = ""
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    return put_module


def state(modules):
    """Return everything that a patch writes to, by name."""
    found = {
        **os.environ,
        "os.makedirs": os.makedirs,
        "subprocess.check_output": subprocess.check_output,
        "cpuinfo": sys.modules.get("cpuinfo"),
        "sys.meta_path": list(sys.meta_path),
    }
    for module in modules:
        for name, value in vars(module).items():
            found[name] = value
            if isinstance(value, (type, dict)):
                members = vars(value) if isinstance(value, type) else value
                found.update({f"{name}.{key}": member for key, member in members.items()})
    return found


def changes(put, module, sources):
    """Import through the loader. Return what differs during the import, and what afterwards."""
    modules = [put(name, source) for name, source in sources.items()]
    states = []
    stock = SimpleNamespace(exec_module=lambda module: states.append(state(modules)))
    target = sys.modules[module]
    target.__spec__, target.__loader__ = SimpleNamespace(), stock
    states.append(state(modules))
    patches.PatchingLoader(stock).exec_module(target)
    before, during, after = *states, state(modules)
    return [
        {name for name in before.keys() | later.keys() if before.get(name) != later.get(name)}
        for later in (during, after)
    ]


@pytest.mark.parametrize("name", patches.PATCHES)
def test_code_that_is_as_expected_is_patched_with_the_other_patches_off(put, name):
    needed = {name, "builders"} if name == "installed_ops" else {name}
    os.environ[PATCHES_OFF] = ",".join(patches.PATCHES.keys() - needed)
    during, after = changes(put, CASES[name].module, CASES[name].sources)
    assert CASES[name].changes in during | after


@pytest.mark.parametrize("name", patches.PATCHES)
def test_code_that_is_not_as_expected_is_left_alone(put, name):
    case = CASES[name]
    sources = {module: text.replace(*case.unknown) for module, text in case.sources.items()}
    assert changes(put, case.module, sources) == [set(case.always), set()]


@pytest.mark.parametrize("name", patches.PATCHES)
def test_a_patch_that_is_turned_off_changes_nothing(put, name):
    os.environ[PATCHES_OFF] = name
    assert changes(put, CASES[name].module, CASES[name].sources) == [set(), set()]


@pytest.mark.parametrize(
    ("variables", "off"),
    [
        ({}, set()),
        ({PATCHES_OFF: " Autotune, cpu_vendor,"}, {"autotune", "cpu_vendor"}),
        ({PATCHES_OFF: "autotune:cpu_vendor launcher"}, {"autotune", "cpu_vendor", "launcher"}),
        ({PATCHES_OFF: "builders"}, {"builders", "installed_ops"}),
        ({"DS_PREBUILT_OPS": "off"}, patches.PATCHES.keys() - {"launcher"}),
    ],
)
def test_which_patches_the_variables_turn_off(variables, off):
    os.environ.update(variables)
    assert {name for name in patches.PATCHES if not patches.is_on(name)} == off


def test_a_name_that_is_no_patch_gets_one_warning(put, caplog):
    os.environ[PATCHES_OFF] = "autotune,torchcompile"
    patches._warn_of_unknown_names.cache_clear()
    for name in ("cpu_vendor", "launcher"):
        changes(put, CASES[name].module, CASES[name].sources)
    (warning,) = caplog.messages
    assert "names torchcompile, which is no patch. Choose from: autotune, builders" in warning


@pytest.mark.parametrize("off", ["", "installed_ops"])
def test_an_op_that_deepspeed_compiled_at_its_install_still_loads(put, monkeypatch, off):
    def lacking(name, builder, stock):
        raise builders.OpUnavailableError("The wheel lacks it.")

    os.environ[PATCHES_OFF] = off
    monkeypatch.setattr(builders, "load_prebuilt", lacking)
    sources = {
        "deepspeed.git_version_info": "installed_ops = {'cpu_lion': True, 'utils': False}",
        "deepspeed.ops.op_builder.builder": "class OpBuilder:\n"
        "    def __init__(self, name): self.name = name\n"
        "    def load(self): return 'its own'\n"
        "    def jit_load(self): ...",
    }
    for name, source in sources.items():
        changes(put, name, {name: source})
    builder = sys.modules["deepspeed.ops.op_builder.builder"].OpBuilder
    assert builder("cpu_lion").load() == "its own"
    with pytest.raises(builders.OpUnavailableError):
        builder("utils").load()


@pytest.mark.parametrize(
    ("variables", "exports"),
    [
        ({"DS_ACCELERATOR": "cpu", "DS_PREBUILT_OPS": ""}, {}),
        ({"DS_PREBUILT_OPS": "fallback"}, {"DS_PREBUILT_OPS": "fallback"}),
        ({"DS_PREBUILT_OPS": "off"}, {"DS_PREBUILT_OPS": "off"}),
        ({PATCHES_OFF: "autotune, cpu_vendor"}, {PATCHES_OFF: "autotune:cpu_vendor"}),
    ],
)
def test_the_launcher_passes_the_loaders_variables_on(put, variables, exports):
    os.environ.update(variables)
    name = "deepspeed.launcher.multinode_runner"
    source = (
        "class MultiNodeRunner:\n"
        "    def __init__(self, args): self.exports = {}\n"
        "    def add_export(self, key, var): self.exports[key] = var\n"
        "class PDSHRunner(MultiNodeRunner): ..."
    )
    changes(put, name, {name: source})
    assert sys.modules[name].PDSHRunner(None).exports == exports
