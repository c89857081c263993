"""Work for the inference ops and their kin, on the runtime in cudart.cpp.

`NAME_calls` yields a name, a function and arguments for each of the op's functions.
`NAME_callers` yields a name and a function that drives it through DeepSpeed's own Python.
"""

import functools
import itertools

import deepspeed
import torch
from packaging.version import Version

RELEASE = Version(deepspeed.__version__)
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
BATCH, TOKENS, HEADS, WIDTH = 2, 16, 4, 256


def gpu(*shape, dtype=torch.float16, **options):
    return torch.empty(shape, dtype=dtype, device="cuda", **options)


def gradients(output, inputs):
    """In this thread, as autograd's own would free its tensors at a moment of its choice."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(output, inputs, torch.empty_like(output))


def transformer_inference_calls(op):
    """They depend on each other, through the op's workspace."""
    for name, dtype in DTYPES.items():
        for case, arguments in _typed_calls(functools.partial(gpu, dtype=dtype)):
            function = case.split()[0]
            if found := getattr(op, f"{function}_{name}", None) or getattr(op, function, None):
                yield f"{case} in {name}", found, arguments


def _typed_calls(new):
    x, row, none = new(BATCH, TOKENS, WIDTH), new(WIDTH), new(1)
    square, wide, tall = new(WIDTH, WIDTH), new(WIDTH, 3 * WIDTH), new(3 * WIDTH, WIDTH)
    codes, scales = gpu(WIDTH, WIDTH, dtype=torch.int8), gpu(4, dtype=torch.float32)
    scores, mask = new(BATCH, HEADS, TOKENS, TOKENS), new(BATCH, 1, TOKENS, TOKENS)
    by_head, strided = new(BATCH, HEADS, 16, 40), new(BATCH, TOKENS, 2 * WIDTH)[..., ::2]
    yield "allocate_workspace", (WIDTH, HEADS, TOKENS, BATCH, 2, 1, False, 1, 128, 1)
    yield "softmax", (scores, mask, none, True, True, False, 1, False, 1.0, 0, 1)
    yield "softmax on a pooled stream", (scores, none, mask, False, True, False, 1, True, 1.0, 0, 1)
    context = (mask, 32, True, False, HEADS, -1, 0.5, True, False, 256, False, 1, 2, none, 1e4)
    newer = (True, None, row) if Version("0.15.2") <= RELEASE else ()
    yield "softmax_context", (new(BATCH, TOKENS, 3 * WIDTH), *context, *newer)
    yield "repeat_kv_cache", (1, BATCH)
    yield "softmax_context_int8", (x, x, x, mask, x, x, HEADS, 0.5, False, True, False, 1, False)
    for name in ("bias_gelu", "bias_add", "bias_relu"):
        yield name, (x, row)
        yield f"{name} of a Parameter", (torch.nn.Parameter(x), row)
    yield "bias_residual", (x, x, row)
    yield "gated_activation", (x, row, 4)
    yield "layer_norm", (x, row, row, 1e-5)
    yield "layer_norm of a strided tensor", (strided, row, row, 1e-5)
    yield "_layer_norm_residual", (x, row, x, row, row, 1e-5)
    yield "layer_norm_residual_store_pre_ln_res", (x, row, x, row, row, 1e-5)
    yield "rms_norm", (x, row, 1e-5)
    yield "rms_norm of rows", (x[0], row, 1e-5)
    yield "pre_rms_norm", (x, x, row, 1e-5)
    for is_int8, transposed in ((False, False), (False, True), (True, False)):
        how, mode = f"int8={is_int8} transposed={transposed}", (is_int8, transposed)
        up, down = (codes, codes) if is_int8 else (tall, wide) if transposed else (wide, tall)
        yield f"qkv_gemm {how}", (x, up, scales, row, row, row, 1e-5, True, *mode)
        yield f"rms_qkv_gemm {how}", (x, up, scales, row, 1e-5, *mode)
        last = (scales, scales, is_int8, 1, transposed)
        yield f"mlp_gemm {how}", (x, x, row, up, down, row, row, row, 1e-5, True, True, *last)
        yield f"rms_mlp_gemm {how}", (x, x, up, down, row, 1e-5, *last)
        yield f"vector_matmul {how}", (x, up, transposed, scales, *mode)
        yield f"fused_gemm_gelu {how}", (x, up, scales, row, down, scales, *mode)
    for flash, heads in ((False, HEADS), (True, HEADS), (True, 16)):
        yield f"linear_layer {flash} {heads}", (x, wide, row, True, flash, heads, False, 1e4)
    for after in (True, False):
        yield f"residual_add_bias {after}", (x, x, x, row, row, 1, after, True, True)
    yield "einsum_sec_sm_ecm", (new(WIDTH, 2, 4), square)
    yield "add_padding", (by_head, by_head, by_head)
    yield "pad_transform", (x, x, x, HEADS, True)
    yield "dequantize", (codes, scales, 4)
    yield "_vector_add", (x, x, 0.5)
    yield "apply_rotary_pos_emb", (x, x, 32, 0, HEADS, True, 1e4)
    yield "moe_res_matmul", (x, x, x)
    for name in ("reset_cache", "release_workspace", "retake_workspace", "release_workspace again"):
        yield name, ()


def transformer_layers(count, **settings):
    from deepspeed.model_implementations.transformers import ds_transformer
    from deepspeed.ops.transformer.inference.config import DeepSpeedInferenceConfig

    layer = ds_transformer.DeepSpeedTransformerInference
    layer.layer_id, layer.workspace, ds_transformer.DeepSpeedSelfAttention.num_layers = 0, None, 0
    settings = {"hidden_size": WIDTH, "heads": HEADS, "max_out_tokens": 128} | settings
    return [layer(DeepSpeedInferenceConfig(**settings)) for _ in range(count)]


def forward(layers, tokens, seen):
    dtype = layers[0].config.dtype
    hidden, mask = gpu(BATCH, tokens, WIDTH, dtype=dtype), gpu(BATCH, 1, tokens, seen, dtype=dtype)
    for layer in layers:
        hidden, cache = layer(hidden, attention_mask=mask, use_cache=True)
    return hidden, cache


def transformer_inference_callers(op):
    from deepspeed.utils.types import ActivationFuncType, NormType

    def generate(**settings):
        layers = transformer_layers(2, **settings)
        try:
            steps = zip((TOKENS, 1, 1, 1), itertools.count(TOKENS))
            return [forward(layers, *step) for step in steps]
        finally:
            op.release_workspace()

    llama = {"norm_type": NormType.RMSNorm, "mlp_act_func_type": ActivationFuncType.GATED_SILU}
    llama |= {"rotary_dim": 64, "rotate_half": True, "rotate_every_two": False, "num_kv": 2}
    models = {f"GPT-2 in {name}": {"dtype": dtype} for name, dtype in DTYPES.items()}
    models |= {"Llama": llama, "GPT-J": {"mlp_after_attn": False, "rotary_dim": 32}}
    models |= {"OPT": {"pre_layer_norm": False, "mlp_act_func_type": ActivationFuncType.ReLU}}
    for name, settings in models.items():
        yield name, functools.partial(generate, **settings)
    yield "refused for too few axes", lambda: op.layer_norm(gpu(8), gpu(8), gpu(8), 1e-5)
    yield "refused with no workspace", lambda: op.add_padding_fp16(*[gpu(1, 1, 16, 8)] * 3)


def _evoformer_tensors(dtype, **options):
    shapes = [(1, 3, 40, HEADS, 32)] * 3 + [(1, 3, 1, 1, 40), (1, 1, HEADS, 40, 40)]
    return [gpu(*shape, dtype=dtype, **options) for shape in shapes]


def evoformer_attn_calls(op):
    q, k, v, *biases = _evoformer_tensors(torch.float16)
    lse, sums = gpu(3, HEADS, 64, dtype=torch.float32), _evoformer_tensors(torch.float32)[3:]
    yield "attention", op.attention, (q, k, v, *biases, q, lse)
    yield "attention_bwd", op.attention_bwd, (q, q, k, v, q, lse, lse, *biases, q, k, v, *sums)


def evoformer_attn_callers(op):
    from deepspeed.ops.deepspeed4science import DS4Sci_EvoformerAttention

    def both_passes(dtype, *used):
        tensors = _evoformer_tensors(dtype, requires_grad=True)
        biases = [one if is_used else None for one, is_used in zip(tensors[3:], used, strict=True)]
        output = DS4Sci_EvoformerAttention(*tensors[:3], biases)
        wanted = [one for one in (*tensors[:3], *biases) if one is not None]
        return [output, *gradients(output, wanted)]

    for case in itertools.product((torch.float16, torch.bfloat16), *[(True, False)] * 2):
        yield str(case), functools.partial(both_passes, *case)
    q, k, v, *biases = _evoformer_tensors(torch.float16)
    yield "refused for a bias of fp32", lambda: op.attention(q, k, v, gpu(1).float(), *biases, q)


def fp_quantizer_calls(op):
    for name in ("fp16", "bf16"):
        values, codes = gpu(4, 16, 512, dtype=DTYPES[name]), gpu(64, 516, dtype=torch.uint8)
        given = (codes, values) if Version("0.14.5") <= RELEASE else (values,)
        yield f"quantize {name}", op.quantize, (*given, 512, 0, 8, 3)
        yield f"dequantize {name}", op.dequantize, (values, codes, 512, 3, 4)
        chosen = (values, codes, gpu(2, dtype=torch.int32), 512, 3, 4)
        yield f"selective_dequantize {name}", op.selective_dequantize, chosen
    if hasattr(op, "get_scales"):
        yield "get_scales", op.get_scales, (codes[:, 512:], 64)


def fp_quantizer_callers(op):
    from deepspeed.ops.fp_quantizer.quantize import FP_Quantize

    def there_and_back(bits, is_stochastic):
        size = 512
        if Version("0.16.4") <= RELEASE:
            size = deepspeed.linear.QuantizationConfig(q_bits=bits, group_size=size)
        quantizer, values = FP_Quantize(size), gpu(4, 16, 512, dtype=torch.bfloat16)
        codes = quantizer.quantize(values, q_bits=bits, stochastic_mode=is_stochastic)
        some = quantizer.selective_dequantize(codes, gpu(2, dtype=torch.int32), q_bits=bits)
        return codes, quantizer.dequantize(codes, q_bits=bits), some

    for case in itertools.product((6, 8, 12), (False, True)):
        yield str(case), functools.partial(there_and_back, *case)


def spatial_inference_calls(op):
    image, rows, bias = gpu(2, 64, 8, 8, memory_format=torch.channels_last), gpu(2, 8, 64), gpu(64)
    for name, x in {"an image": image, "rows": rows}.items():
        yield f"one term for {name}", op.nhwc_bias_add, (x, bias)
        yield f"two terms for {name}", op.nhwc_bias_add_add, (x, bias, x)
        yield f"three terms for {name}", op.nhwc_bias_add_bias_add, (x, bias, x, bias)


def spatial_inference_callers(op):
    from deepspeed.ops.transformer.inference.bias_add import nhwc_bias_add

    def add(count):
        image = gpu(2, 64, 8, 8, memory_format=torch.channels_last)
        return nhwc_bias_add(*[image, gpu(64), image, gpu(64)][:count])

    for count in (2, 3, 4):
        yield f"{count} tensors", functools.partial(add, count)


def random_ltd_calls(op):
    kept = gpu(3, BATCH, 4, dtype=torch.int32)
    yield "token_sort_", op.token_sort_, (kept, TOKENS)
    for dtype in (torch.float32, torch.float16):
        x, mask = gpu(BATCH, TOKENS, WIDTH, dtype=dtype), gpu(BATCH, 1, 16, 16, dtype=dtype)
        for first, given in ((True, x), (False, x.transpose(0, 1))):
            yield f"token_gather {dtype} {first}", op.token_gather, (given, kept[0], first)
            yield f"token_scatter_ {dtype} {first}", op.token_scatter_, (given, x, kept[0], first)
        yield f"mask_gather_bert {dtype}", op.mask_gather_bert, (mask, kept)
        yield f"mask_gather_gpt {dtype}", op.mask_gather_gpt, (mask, 4)


def random_ltd_callers(op):
    from deepspeed.ops.random_ltd.dropping_utils import GatherTokens, ScatterTokens

    def both_passes():
        x, kept = gpu(BATCH, TOKENS, WIDTH, requires_grad=True), gpu(BATCH, 4, dtype=torch.int32)
        output = ScatterTokens.apply(*GatherTokens.apply(x, kept, True), kept, True)
        return output, *gradients(output, x)

    yield "there and back", both_passes
    yield "refused for indices of int64", lambda: op.token_sort_(gpu(1, 1, 4, dtype=torch.long), 8)
