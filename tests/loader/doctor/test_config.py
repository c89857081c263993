import json

import pytest

from opfactory.ds_prebuilt_ops.doctor.config import Config, needed_ops, read
from opfactory.ds_prebuilt_ops.errors import UsageError

OFFLOAD = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
ACCELERATE = "distributed_type: DEEPSPEED\ndeepspeed_config:\n"
STRATEGY = "trainer:\n  strategy:\n    class_path: lightning.pytorch.strategies.DeepSpeedStrategy\n"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ""),
        (OFFLOAD, "cpu_adam"),
        ({"optimizer": {"type": "Adam"}}, "fused_adam"),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": True}}, **OFFLOAD}, ""),
        ({"optimizer": {"type": "SGD"}, "zero_optimization": True}, ""),
        ({"optimizer": {"type": "Adagrad"}, **OFFLOAD}, "cpu_adagrad"),
        (
            {
                "zero_optimization": {**OFFLOAD["zero_optimization"], "reflow": {}},
                "optimizer": {"type": "Lion"},
            },
            "reflow_cpu_lion",
        ),
        (
            {"zero_optimization": {"offload_optimizer": {"device": "nvme"}}},
            "cpu_adam async_io pin_memory",
        ),
        (
            {"zero_optimization": {"offload_param": {"device": "nvme"}}, "aio": {"use_gds": True}},
            "gds pin_memory",
        ),
        (
            {
                "zero_optimization": {"zero_quantized_weights": True},
                "compile": {"deepcompile": True},
            },
            "quantizer dc",
        ),
        ({"optimizer": {"type": "Muon"}}, ""),
        ({"optimizer": {"type": "Muon"}, **OFFLOAD}, "cpu_adam"),
        ({"compile": {"deepcompile": True, "passes": ["autosp"]}}, ""),
        ({"checkpoint": {"writer": {}}}, "async_io utils pin_memory"),
    ],
)
def test_which_ops_a_config_needs(config, expected):
    assert list(needed_ops(Config(config), "0.20.3")) == expected.split()


@pytest.fixture
def save(tmp_path):
    """Save a file in a project that has configs/ds.json, which needs fused_lamb."""
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/ds.json").write_text(json.dumps({"optimizer": {"type": "Lamb"}}))

    def write(name, text, **options):
        (tmp_path / "configs" / name).write_text(text, **options)
        return tmp_path / "configs" / name

    return write


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", ACCELERATE + "  zero_stage: 3\n  offload_optimizer_device: cpu\n", "cpu_adam"),
        ("a.yaml", ACCELERATE + "  zero_stage: 2\n  offload_optimizer_device: none\n", ""),
        ("a.yaml", ACCELERATE + "  deepspeed_config_file: configs/ds.json\n", "fused_lamb"),
        ("a.yml", "train_batch_size: 8\nbf16: true\ndeepspeed: ds.json\n", "fused_lamb"),
        ("a.json", '{"bf16": true, "deepspeed": {"optimizer": {"type": "Lion"}}}', "fused_lion"),
        ("a.yml", "training:\n  deepspeed: zero3_offload\n", "cpu_adam"),
        ("a.yaml", "trainer:\n  strategy: deepspeed_stage_2_offload\n", "cpu_adam"),
        ("a.yaml", STRATEGY + "    init_args:\n      offload_optimizer: true\n", "cpu_adam"),
        ("a.yaml", STRATEGY + "    init_args:\n      config: ds.json\n", "fused_lamb"),
        (
            "neox.yml",
            '{\n  # NeoX\n  "optimizer": {"type": "CPU_Adam"},\n  "zero_optimization": {},\n}\n',
            "cpu_adam",
        ),
    ],
)
def test_files_as_people_have_them(save, name, text, expected, options):
    assert list(needed_ops(read(save(name, text, **options)), "0.20.3")) == expected.split()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", "", "not a DeepSpeed config"),
        ("a.json", "{}", "not a DeepSpeed config"),
        ("a.json", '{"model_type": "llama", "bf16": true}', "not a DeepSpeed config"),
        ("a.yaml", "- 1\n", "not a DeepSpeed config"),
        ("a.yaml", "&a {b: *a}", "not a DeepSpeed config"),
        ("a.yaml", "a: [", "Cannot read"),
        ("a.yaml", "distributed_type: FSDP\n", "does not use DeepSpeed"),
        ("a.yaml", "deepspeed: absent.json\n", "absent.json, which is not there"),
        ("a.yaml", "deepspeed: a.yaml\n", "names itself"),
        ("a.yaml", "a: {deepspeed: zero2}\nb: {deepspeed: ds.json}\n", "several"),
        ("a.json", '{"optimizer": {"type": "Adamm"}}', "'Adamm' is neither"),
        ("a.json", '{"optimizer": "adam"}', "expects an object"),
        ("a.json", '{"zero_optimization": {"offload_param": {"device": "CPU"}}}', "none, cpu or"),
    ],
)
def test_what_is_not_understood_is_refused(save, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(save(name, text))
