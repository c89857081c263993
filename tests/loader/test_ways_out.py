"""What a job, doctor and the commands do where an op is not served."""

import itertools
import json
from dataclasses import replace

import hjson
import pytest

from opfactory.ds_prebuilt_ops.loading import gpu, limits
from opfactory.ds_prebuilt_ops.spec.environment import DeepSpeed, Environment, Torch
from support import small_deepspeed as small

JOB = """
import importlib, json, sys, deepspeed
found = {"installed": deepspeed.git_version_info.installed_ops}
for name in sys.argv[1:]:
    builder = importlib.import_module(f"deepspeed.ops.op_builder.{name}").Builder()
    try:
        found[name] = builder.load()
    except Exception as error:
        found[name] = str(error)
    found[f"{name}?"] = builder.is_compatible()
print(json.dumps(found))
"""
IS_OURS = "A file of the wheel does not load"
"""The loader chose the op and opened it. A stand-in has no code."""
RELEASES = ("0.19.6", "0.19.8", "0.20.2", "0.20.3")


@pytest.fixture
def bare(make_environment, tmp_path):
    stack = small.torch(tmp_path, cuda="13.0"), small.wheel(tmp_path)
    return make_environment().put_loader().put(*stack)


@pytest.fixture
def portable(bare, tmp_path, cpu_probe):
    def put(**changes):
        ops = [small.op(name, RELEASES) for name in ("async_io", "cpu_adam", "pin_memory")]
        older = replace(small.op("cpu_lion", RELEASES[:1]), sources={"ops/csrc/adam.cpp": "0"})
        ops += [small.op("fused_adam", RELEASES, ["8.0"]), older]
        return small.put_portable(bare, tmp_path, cpu_probe, ops, **changes)

    return put


def job(environment, *ops, **options):
    result = environment.run(environment.python, "-c", JOB, *ops, **options)
    return json.loads(result.stdout) | {"notices": result.stderr.splitlines()}


def doctor(environment, *flags, status=0, **options):
    report = environment.cli("doctor", "--json", *flags, status=status, **options).stdout
    findings = json.loads(report)["findings"]
    return [f"{one['level']}: {one['text']} -> {one['fix']}" for one in findings]


def problems(environment, *flags, **options):
    found = doctor(environment, *flags, status=1, **options)
    return [line for line in found if line.startswith("problem")]


@pytest.mark.parametrize(
    ("disguise", "cause"),
    [
        ("sys.platform = 'darwin'", "only for Linux"),
        ("platform.machine = lambda: 'ppc64le'", "only for Linux on x86_64 and aarch64"),
        ("os.confstr = lambda _: None", "glibc 2.28"),
    ],
)
def test_where_there_are_no_wheels_it_steps_aside_with_one_notice(bare, disguise, cause):
    imports = "import os, platform, sys, sysconfig, ctypes, urllib.request"
    (bare.site / "z.pth").write_text(f"{imports}; sysconfig.get_config_vars(); {disguise}\n")
    found = job(bare, "cpu_adam", "fused_adam")
    assert (found["cpu_adam"], found["fused_adam"]) == ("compiled", "compiled")
    assert found["cpu_adam?"] is True
    (notice,) = found["notices"]
    said = [notice, doctor(bare)[0]]
    said += [bare.cli(command, status=1).stderr for command in ("install", "request", "selftest")]
    for text in said:
        assert cause in text
        assert "opfactory install" not in text


def test_with_only_the_loader_it_is_strict_and_blames_no_package(bare):
    error = job(bare, "cpu_adam")["cpu_adam"]
    for text in (error, *problems(bare)):
        assert "no wheel of ops" in text
        assert "ds-prebuilt-ops-bin" not in text
    assert "run: ds-prebuilt-ops mode fallback" in error


def test_rocm_gets_the_host_ops_and_compiles_the_others(bare, portable, tmp_path):
    bare.put(small.torch(tmp_path, "2.13.0+rocm7.0", hip="7.0.1"))
    assert "cannot load cpu_adam" in job(bare, "cpu_adam")["cpu_adam"]
    assert job(bare, "fused_adam")["fused_adam"] == "compiled"

    found = job(portable(), "cpu_adam", "fused_adam", "gds")
    assert IS_OURS in found["cpu_adam"]
    assert (found["fused_adam"], found["gds"]) == ("compiled", "compiled")
    assert (found["installed"]["cpu_adam"], found["installed"]["fused_adam"]) == (True, False)
    (notice,) = found["notices"]
    assert "torch is for rocm 7.0.1" in notice
    (tmp_path / "ds.json").write_text('{"optimizer": {"type": "Adam"}}')
    bare.link(hjson)
    report = [line for line in doctor(bare, "--config", tmp_path / "ds.json") if "lion" not in line]
    assert any("needs fused_adam, for optimizer.type Adam: left to" in line for line in report)
    assert not any("opfactory install" in line for line in report)


def test_another_accelerator_gets_no_op_of_ours(portable):
    """Its own async_io loads the very builder of pin_memory that CUDA's does."""
    environment, variables = portable(), {"DS_ACCELERATOR": "npu"}
    found = job(environment, "pin_memory", "async_io", env=variables)
    assert (found["pin_memory"], found["async_io"]) == ("compiled", "compiled")
    assert len(found["notices"]) == 1
    assert "npu accelerator" in doctor(environment, env=variables)[0]
    (environment.site / "torch_npu.py").touch()
    assert "npu accelerator" in doctor(environment)[0]


def test_an_op_that_cannot_be_built_is_compiled_unless_it_would_clash(bare, portable, tmp_path):
    bare.put(small.torch(tmp_path, "2.6.0", "12.4"))
    found = job(bare, "sparse_attn", "gds")
    assert (found["sparse_attn"], found["gds"]) == ("compiled", "compiled")
    error = job(portable(), "gds")["gds"]
    assert "cannot use the portable wheel's pin_memory" in error
    assert "opfactory install" not in error
    bare.cli("mode", "fallback")
    found = job(bare, "pin_memory", "gds")
    assert (found["pin_memory"], found["gds"]) == ("compiled", "compiled")


def test_it_steps_aside_for_just_what_the_recipes_cannot_build(recipes, monkeypatch):
    monkeypatch.setattr(gpu, "candidates", list)
    stacks = itertools.product(
        ("0.15.4", "0.17.1", "0.17.2", "0.19.0", "0.19.9", "0.20.4"),
        ("2.5.1", "2.6.0", "2.7.0", "2.8.0"),
        ("11.8", "12.6"),
        ("x86_64", "aarch64"),
    )
    for release, torch, cuda, arch in stacks:
        here = Environment("3.11", "linux", arch, "2.28", Torch(torch, cuda), DeepSpeed(release))
        for name in recipes.ops.ops:
            # The portable wheel's GPU ops need no nvcc of torch's version.
            axes = {"torch": torch, "cuda": "12.6" if name in limits.PORTABLE_GPU_OPS else cuda}
            fix = recipes.fix(name, release, axes | {"arch": arch, "python": "3.11"})
            assert bool(limits.of(name, here, "cuda")) == bool(fix.unavailable), (name, here)
    for name, recipe in recipes.ops.ops.items():
        tables = {"host": limits.PORTABLE_HOST_OPS, "gpu": limits.PORTABLE_GPU_OPS}
        assert next((kind for kind in tables if name in tables[kind]), None) == recipe.portable


@pytest.mark.parametrize(
    ("name", "cuda", "card", "is_left"),
    [
        ("fused_adam", "11.8", gpu.Gpu("", (8, 0), driver="11.8"), True),
        ("fused_adam", "11.8", gpu.Gpu("", (8, 0), driver="12.2"), False),
        ("cutlass_ops", "12.8", gpu.Gpu("", (10, 0)), True),
        ("cutlass_ops", "12.8", gpu.Gpu("", (8, 6)), False),
    ],
)
def test_a_node_can_rule_an_op_out(monkeypatch, name, cuda, card, is_left):
    monkeypatch.setattr(gpu, "candidates", lambda: [card])
    here = Environment("3.11", "linux", "x86_64", "2.28", Torch("2.7.0", cuda), DeepSpeed("0.20.2"))
    assert bool(limits.of(name, here, "cuda")) == is_left


def test_a_kept_mode_holds_for_every_job_unless_the_variable_is_set(portable):
    environment, strict = portable(), {"DS_PREBUILT_OPS": "strict"}
    assert environment.cli("mode").stdout.startswith("strict, the default")
    environment.cli("mode", "Fallback")
    environment.put_loader()  # As an upgrade does.
    assert job(environment, "cpu_lion")["cpu_lion"] == "compiled"
    assert f"fallback, kept in {environment.site}" in doctor(environment)[0]

    assert "cannot load cpu_lion" in job(environment, "cpu_lion", env=strict)["cpu_lion"]
    assert "strict, from DS_PREBUILT_OPS" in doctor(environment, env=strict)[0]
    overridden = environment.cli("mode", "off", "--json", env=strict)
    assert json.loads(overridden.stdout) == {"ok": True, "mode": "strict", "source": "variable"}
    assert "overrides it" in overridden.stderr

    assert job(environment, "cpu_adam")["cpu_adam"] == "compiled"
    assert problems(environment)[0].endswith("-> ds-prebuilt-ops mode strict")
    environment.cli("mode", "strict")
    assert not list(environment.site.glob("*.mode*"))


def test_a_mode_that_is_none_is_refused(portable):
    environment = portable()
    environment.cli("mode", "lenient", status=2)
    (environment.site / "ds_prebuilt_ops.mode").write_bytes(b"\xff")
    said = [job(environment, "cpu_adam")["cpu_adam"], environment.cli("mode", status=2).stderr]
    for text in (*said, *problems(environment)):
        assert "ds_prebuilt_ops.mode holds no mode" in text
    environment.cli("mode", "fallback")


@pytest.mark.parametrize(("release", "served"), [("0.19.9", "0.19.8"), ("0.18.0", "0.19.6")])
def test_another_release_is_one_finding_with_two_ways_out(portable, tmp_path, release, served):
    environment = portable().put(small.wheel(tmp_path, release, kernel=b"// another"))
    (problem,) = problems(environment)
    for text in (problem, job(environment, "cpu_adam")["cpu_adam"]):
        assert f"4 releases of DeepSpeed, from 0.19.6 to 0.20.3, but {release} is installed" in text
        assert f"Get the ops of {release}: ds-prebuilt-ops install" in text
        assert f"pip install deepspeed=={served}" in text
        assert "adam.cpp" not in text
    report = doctor(environment, status=1, env={"PIP_INDEX_URL": ""})
    assert not any("fits DeepSpeed" in line for line in report)
    assert any(f"{release}: opfactory install\nOr" in line for line in report)


@pytest.mark.parametrize("version", ["0.20.2", "0.20.2+abc123", "0.20.5+abc123"])
def test_only_for_a_fork_are_files_named(portable, tmp_path, version):
    environment = portable().put(small.wheel(tmp_path, version, kernel=b"// edited"))
    assert "adam.cpp is not the file" in job(environment, "cpu_adam")["cpu_adam"]
    assert "adam.cpp is new or changed" in problems(environment)[0]


def test_an_unlisted_release_with_the_same_sources_is_served(portable, tmp_path):
    environment = portable().put(small.wheel(tmp_path, "0.20.9"))
    assert IS_OURS in job(environment, "cpu_adam")["cpu_adam"]
    assert problems(environment)[0].startswith("problem: cpu_lion will be refused: the portable")


def test_an_op_that_the_factory_left_out_is_refused_with_that_cause(portable):
    causes = {"cpu_lion": "it did not compile", "gds": "it failed \x1b[2Jits check"}
    environment = portable(failed={"0.20.2": causes})
    found, report = job(environment, *causes), "\n".join(doctor(environment))
    for name, cause in {**causes, "gds": "it failed \\x1b[2Jits check"}.items():
        for text in (found[name], report):
            assert f"lacks {name} for DeepSpeed 0.20.2. The factory had to leave it out" in text
            assert cause in text
            assert f"opfactory install --ops {name}" in text


def test_without_deepspeed_the_advice_is_the_command_that_installs_it(bare, portable):
    bare.pip("uninstall", "--yes", "deepspeed")
    assert "opfactory install --deepspeed latest" in bare.cli("install", status=1).stderr
    assert problems(bare)[0].endswith("-> opfactory install --deepspeed latest")
    (problem,) = problems(portable())
    assert problem.endswith("-> opfactory install --deepspeed 0.20.3")
