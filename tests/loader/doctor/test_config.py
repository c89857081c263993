import json

import pytest

from opfactory.ds_prebuilt_ops.doctor.config import Config, needed_ops, read
from opfactory.ds_prebuilt_ops.errors import UsageError

OFFLOAD = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
ACCELERATE = "distributed_type: DEEPSPEED\ndeepspeed_config:\n"
STRATEGY = "trainer:\n  strategy:\n    class_path: lightning.pytorch.strategies.DeepSpeedStrategy\n"
STAGE_2 = "deepspeed:\n  zero_optimization: {stage: 2}\n"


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


def test_from_0_20_4_on_the_fast_writer_needs_no_utils():
    config = Config({"checkpoint": {"writer": {"type": "fast"}}})
    assert list(needed_ops(config, "0.20.4")) == ["async_io", "pin_memory"]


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
        ("a.yaml", STRATEGY + "    dict_kwargs: {stage: 2, offload_optimizer: true}\n", "cpu_adam"),
        (
            "a.yaml",
            STRATEGY + "    init_args: {stage: 2}\n    dict_kwargs: {config: ds.json}\n",
            "fused_lamb",
        ),
        (
            "a.yaml",
            STRATEGY + "    init_args: {offload_optimizer: false, offload_optimizer_device: cpu}\n",
            "",
        ),
        ("a.yaml", "_target_: DeepSpeedStrategy\noffload_optimizer_device: cpu\n", ""),
        ("a.yaml", "steps_per_print: 10\ndeepspeed: ds.json\n", "fused_lamb"),
        ("a.yaml", "zero_optimization: {stage: 1}\nds_config: ds.json\n", "fused_lamb"),
        # What stands beside the config changes nothing in these.
        ("a.yaml", STAGE_2 + "optimizer: adamw_torch_fused\nactivation_offloading: true\n", ""),
        ("a.yaml", STAGE_2 + "optimizer: {type: SGD}\noutput_dir: runs/deepspeed\n", ""),
        ("a.yaml", STAGE_2 + "adam_offload: false\ntrain_ds: data.json\n", ""),
        ("a.yaml", "deepspeed: zero2_offload\noptimizer: {type: AdamW}\n", "cpu_adam"),
        (
            "a.yaml",
            "strategy: deepspeed_stage_2_offload\noptimizer: deepspeed.ops.adam.DeepSpeedCPUAdam\n",
            "cpu_adam",
        ),
        ("a.yaml", f"base: &base {json.dumps(OFFLOAD)}\ndeepspeed: {{<<: *base}}\n", "cpu_adam"),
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
        ("a.yaml", "&a {b: *a}", "fewer aliases"),
        ("a.yaml", "a: [", "Cannot read"),
        ("a.yaml", "distributed_type: FSDP\n", "does not use DeepSpeed"),
        ("a.yaml", "deepspeed: absent.json\n", "absent.json, which is not there"),
        ("a.yaml", "deepspeed: ~nobody-here/x\n", "nobody-here/x, which is not there. Correct"),
        ("a.yaml", f"deepspeed: {'x' * 300}\n", "which is not there"),
        ("a.yaml", 'deepspeed: "configs\\0.json"\n', "which is not there"),
        ("a.yaml", "steps_per_print: 1\ndeepspeed: {file: ds.json}\n", "`deepspeed.file: ds.json`"),
        ("a.yaml", "steps_per_print: 1\nstrategy: deepspeed_offload\n", "cannot follow"),
        ("a.yaml", STAGE_2 + "runs:\n- deepspeed: ds.json\n", "cannot follow"),
        ("a.json", '{"zero_optimization": {"offload_optimizer": true}}', "expects an object"),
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


@pytest.mark.parametrize(
    ("text", "setting", "op"),
    [
        (STAGE_2 + "optimizer:\n  type: fused_adam\n", "optimizer.type", "fused_adam"),
        (STAGE_2 + "optimizer: {type: AdamW}\n", "optimizer", "fused_adam"),
        (
            STAGE_2 + "optim: {_target_: deepspeed.ops.lamb.FusedLamb}",
            "optim._target_",
            "fused_lamb",
        ),
        (STAGE_2 + "phases:\n- optimizer: {type: Lion}\n", "phases[0].optimizer", "fused_lion"),
        (STAGE_2 + "adam_offload: true\n", "adam_offload", "cpu_adam"),
        (STAGE_2 + "offload: ${offload}\n", "offload", "cpu_adam"),
        (STAGE_2 + "  offload_param: {device: nvme}\n", "deepspeed.offload_param", "async_io"),
        (STAGE_2 + "zero_quantized_weights: true\n", "zero_quantized_weights", "quantizer"),
        (STAGE_2 + "hybrid_engine: {enabled: true}\n", "hybrid_engine", "transformer_inference"),
        ("deepspeed: {zero_stage: 2, offload: cpu}\n", "deepspeed.offload", "cpu_adam"),
        ("deepspeed: ds.json\noptimizer: {type: Lion}\n", "optimizer", "fused_lion"),
        (
            STRATEGY + "    kwargs: {offload_optimizer: true}\n",
            "trainer.strategy.kwargs.offload_optimizer",
            "cpu_adam",
        ),
        (
            json.dumps({"steps_per_print": 1, "deepspeed_extra_args": OFFLOAD}),
            "deepspeed_extra_args.zero_optimization",
            "cpu_adam",
        ),
        (
            "zero_optimization: {offload_optimiser: {device: cpu}}\n",
            "zero_optimization.offload_optimiser",
            "cpu_adam",
        ),
    ],
)
def test_a_setting_that_may_need_an_op_is_never_passed_over(save, text, setting, op):
    path = save("a.yaml", text)
    with pytest.raises(UsageError) as error:
        read(path)
    assert f"`{setting}` in {path} may call for {op}," in str(error.value)


def nested_aliases(form):
    """Each line holds the one before it nine times."""
    lines = [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(6)]
    return "\n".join(["a0: &a0 {x: 1}", *lines, STAGE_2])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", nested_aliases("[{}]"), "over 50000 values by line 6. Use fewer aliases"),
        ("a.yaml", nested_aliases("{{<<: [{}]}}"), "over 50000 values by line 6"),
        ("a.yaml", "[" * 50_000, "nested over 50 levels deep. Remove brackets"),
        ("a.json", "[" * 50_000, "nested over 50 levels"),
        ("a.json", '{"a":' * 600 + "1" + "}" * 600, "nested over 50 levels"),
    ],
    ids=["aliases", "merges", "yaml-brackets", "json-brackets", "json-objects"],
)
def test_a_file_too_large_or_deep_to_search_is_refused(save, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(save(name, text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_fix(save, encoding):
    with pytest.raises(UsageError, match=r"not UTF-8 text\. Save it as UTF-8"):
        read(save("a.yaml", "# f\xfcr uns\n" + STAGE_2, encoding=encoding))
