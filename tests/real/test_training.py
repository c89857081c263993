import json
import re

import pytest

from support import tools


def installed_ops(trainer):
    report = re.sub(r"\x1b\[\d+m", "", trainer.run("ds_report").stdout)
    return set(re.findall(r"(?m)^(\w+) \.+ \[YES\] \.+ \[OKAY\]", report))


@pytest.fixture(scope="module")
def prebuilt(trainer):
    jit_cache = trainer.home / ".cache/torch_extensions"
    folder = "py{}{}_cpu".format(*trainer.site.parent.name.removeprefix("python").split("."))
    for op in ("cpu_adam", "deepspeed_shm_comm"):
        (jit_cache / folder / op).mkdir(parents=True)
        (jit_cache / folder / op / "lock").touch()
    return trainer.train()


def test_two_ranks_train_with_no_compiler_and_no_jit_cache(prebuilt):
    assert prebuilt.result["ranks"] == 2
    assert prebuilt.result["losses"][-1] < prebuilt.result["losses"][0] / 2
    assert "/ds_prebuilt_ops_bin/" in prebuilt.result["op"]
    assert re.search(r"ds_prebuilt_ops_bin/.*shm_comm", prebuilt.trace)
    assert "deepspeed" in prebuilt.programs
    assert prebuilt.compilers == set()
    assert "torch_extensions" not in prebuilt.trace


def test_ds_report_shows_the_ops_as_installed(trainer):
    assert installed_ops(trainer) == {"cpu_adam", "deepspeed_shm_comm"}


def test_doctor_and_selftest_pass(trainer, prebuilt, tmp_path):
    config = tmp_path / "ds_config.json"
    config.write_text('{"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}')
    report = trainer.run("ds-prebuilt-ops", "doctor", "--config", config).stdout
    assert "needs cpu_adam" in report
    assert "2 in torch's JIT cache" in report
    results = json.loads(trainer.run("ds-prebuilt-ops", "selftest", "--json").stdout)["results"]
    assert ("cpu_adam", "ran") in {(result["op"], result["status"]) for result in results}


@pytest.mark.slow
def test_uninstalled_deepspeed_is_stock_and_its_jit_gives_the_same_losses(
    trainer, prebuilt, quick, cache
):
    tools.need("c++")
    trainer.pip("uninstall", "-y", "ds-prebuilt-ops")
    try:
        assert installed_ops(trainer) == set()
        with cache.locked("test-jit", "extensions") as folder:
            for lock in folder.glob("*/lock"):
                lock.unlink()
            stock = trainer.train(calls="execve", env={"TORCH_EXTENSIONS_DIR": folder})
    finally:
        trainer.install_as_printed(quick.result)
    assert stock.result["op"].startswith(str(folder))
    assert "ninja" in stock.compilers
    assert prebuilt.result["losses"] == pytest.approx(stock.result["losses"], rel=1e-5)
