"""Edits of a builder, and what a job and doctor make of them."""

import json
import shutil

from . import tools

EDITS = {
    "-DSITE_FIX=1": "def cxx_args(self): return super().cxx_args() + ['-DSITE_FIX=1']",
    "-ffp-contract=off": "def extra_compile_args(self):\n"
    "        return {'cxx': [*super().extra_compile_args()['cxx'], '-ffp-contract=off']}",
    "-ljemalloc": "def extra_ldflags(self): return ['-ljemalloc']",
    "site.cpp": "def sources(self): return ['csrc/adam/cpu_adam.cpp', 'csrc/adam/site.cpp']",
}
"""Methods for cpu_adam's builder, by what each adds to a command."""


def check_builders(python, stock, folder, edits=EDITS):
    """``stock`` is the package of a release, whose cpu_adam that Python has prebuilt."""
    builders = shutil.copytree(stock, folder / "deepspeed") / "ops/op_builder"
    variables = {"HOME": folder, "PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": 1}
    config = folder / "ds.json"
    config.write_text('{"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}')

    def answers():
        script = tools.SUPPORT / "load_ops.py"
        job = tools.run(python, script, "CPUAdamBuilder", base=variables).stdout
        doctor = [python, "-m", "ds_prebuilt_ops", "doctor", "--json", "--config", config]
        report = json.loads(tools.run(*doctor, base=variables, status=None).stdout)
        (needs,) = (row for row in report["findings"] if row["topic"] == "config")
        return json.loads(job.splitlines()[-1])["CPUAdamBuilder"], needs

    base = builders / "builder.py"
    base.write_text(base.read_text().replace("import distutils.", "import setuptools._distutils."))
    base.write_text(base.read_text() + "\n# A distribution's patch.\n")
    job, needs = answers()
    assert (job["compatible"], needs["level"]) == (True, "ok")
    assert "/ds_prebuilt_ops_" in job["load"]

    path = builders / "cpu/cpu_adam.py"
    original = path.read_text()
    for word, method in edits.items():
        path.write_text(f"{original}\n    {method}\n")
        job, needs = answers()
        assert (job["compatible"], needs["level"]) == (False, "problem")
        assert word in job["load"]
        assert word in needs["text"]
