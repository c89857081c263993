"""Real trainers on two CPU ranks, through training, saving, resuming and evaluation."""

import re

import pytest

from support import real, servers, tools

pytestmark = pytest.mark.slow

EXAMPLES = tools.REPOSITORY / "examples"


STACKS = {
    "exact": {"torch": "2.13.0+cpu"},
    "portable": {"python": "any", "torch": "any", "cuda": "cpu"},
}


@pytest.fixture(scope="module", params=STACKS)
def user(request, opfactory, job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    built = real.build(
        opfactory, folder, deepspeed="0.20.3", ops="training", **STACKS[request.param]
    )
    packages = ["deepspeed==0.20.3", "transformers", "accelerate", "lightning"]
    return real.Trainer(folder, job).pip("install", *packages).install_as_printed(built)


@pytest.mark.parametrize(
    ("launcher", "command", "ops"),
    [
        ("torchrun", [EXAMPLES / "hugging_face_trainer.py", 2], []),
        ("torchrun", [EXAMPLES / "hugging_face_trainer.py", 3], []),
        ("torchrun", [EXAMPLES / "accelerate_offload.py"], []),
        ("torchrun", [tools.SUPPORT / "lightning_config.py", "trainer"], []),
        ("torchrun", [tools.SUPPORT / "lightning_config.py", "fabric"], []),
        ("torchrun", [EXAMPLES / "nvme_offload.py"], ["async_io"]),
        ("deepspeed", [EXAMPLES / "nvme_offload.py"], ["async_io"]),
    ],
    ids=["zero2", "zero3", "accelerate", "lightning", "fabric", "nvme-torchrun", "nvme-deepspeed"],
)
def test_a_deepspeed_engine_runs_and_nothing_compiles(user, launcher, command, ops, tmp_path):
    start = {
        "torchrun": [user.python, "-m", "torch.distributed.run", "--nproc-per-node", 2],
        "deepspeed": ["deepspeed", "--num_gpus", 2],
    }[launcher]
    address = ["--master_addr", "127.0.0.1", "--master_port", servers.free_port()]
    run = user.traced(*start, *address, *command, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert (run.result["engine"], run.result["ranks"]) == ("DeepSpeedEngine", 2)
    assert run.result["steps"] == 10
    assert run.result["after"] < run.result["before"] * 0.8
    assert run.compilers == set()
    assert "torch_extensions" not in run.trace
    assert {"cpu_adam", *ops} <= set(re.findall(r"ds_prebuilt_ops_\w+/\S*/(\w+)_op\.so", run.trace))
    assert (".swp" in run.trace) == ("async_io" in ops)
