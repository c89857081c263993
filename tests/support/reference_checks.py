"""Runs selftest's checks on the CPU, against ops made of torch's own optimizers and functions.

Prints, for each check, what it says of a right op and of a slightly wrong one.
"""

import json
from types import SimpleNamespace

import torch
from torch.nn import functional

from ds_prebuilt_ops.checks import attention, inference, optimizers, quantizers, references


def fused_adam(error):
    def step(chunk, flag, tensors, lr, beta1, beta2, eps, n, decoupled, correction, decay):
        g, p, m, v = (tensor.float().clone() for (tensor,) in tensors)
        kind = torch.optim.AdamW if decoupled else torch.optim.Adam
        optimizer, p.grad = kind([p], lr * error, (beta1, beta2), eps, decay), g
        optimizer.state[p] = {"step": torch.tensor(n - 1.0), "exp_avg": m, "exp_avg_sq": v}
        optimizer.step()
        for (given,), new in zip(tensors[1:], (p, m, v), strict=True):
            given.copy_(new)

    return {"multi_tensor_adam": step}


def fused_lion(error):
    def step(chunk, flag, tensors, lr, beta1, beta2, n, decay):
        (g,), (p,), (m,) = tensors
        is_up = beta1 * m.double() + (1 - beta1) * g.double() > 0
        p.copy_(p.double() * (1 - lr * decay) + torch.where(is_up, -lr, lr) * error)
        m.copy_(beta2 * m.double() + (1 - beta2) * g.double())

    return {"multi_tensor_lion": step}


def fused_lamb(error):
    def step(p, copy, m, v, g, lr, beta1, beta2, most, least, eps, scale, n, mode, corrects, decay):
        # At a step this late, Adam corrects no bias, and so gives LAMB's direction.
        moved = p.double().clone()
        moved.grad = g.double()
        state = {"step": torch.tensor(1e9), "exp_avg": m.double(), "exp_avg_sq": v.double()}
        optimizer = torch.optim.AdamW([moved], 1.0, (beta1, beta2), eps, decay)
        optimizer.state[moved] = state
        optimizer.step()
        update = p - moved
        trust = min(max(float(p.norm() / update.norm()), least), most)
        p.sub_(error * lr * (1 - beta2**n) ** 0.5 / (1 - beta1**n) * trust * update)
        m.copy_(state["exp_avg"])
        v.copy_(state["exp_avg_sq"])

    return {"lamb": step}


def quantizer(error):
    def quantize(values, groups, bits, kind):
        limit, values = 2 ** (bits - 1), values.float()
        units = values.abs().amax(1) / limit
        zeros = torch.zeros(groups, dtype=torch.int32)
        rounded = torch.fake_quantize_per_channel_affine(values, units, zeros, 0, -limit, limit - 1)
        return (rounded / units[:, None]).round().to(torch.int8), units[:, None]

    def dequantize(codes, units, groups, bits, kind):
        return (codes * units * error).half()

    return {"quantize": quantize, "dequantize": dequantize, "Symmetric": 0}


def fp_quantizer(error):
    def quantize(codes, values, size, stochastic, bits, mantissa):
        # Half of DeepSpeed's range has the same steps, and torch's type holds it.
        units = values.float().abs().amax(1, keepdim=True) / 240
        encoded = (values.float() / units).to(torch.float8_e4m3fn).view(torch.uint8)
        codes.copy_(torch.cat([encoded, units.view(torch.uint8)], 1))

    def dequantize(values, codes, size, mantissa, exponent):
        encoded, units = (part.contiguous() for part in codes.split(size, 1))
        values.copy_(encoded.view(torch.float8_e4m3fn).float() * units.view(torch.float32) * error)

    return {"quantize": quantize, "dequantize": dequantize}


def transformer_inference(error):
    def gated(x, bias, kind):
        values, gates = (x + bias).chunk(2, -1)
        return values * functional.silu(gates)

    typed = {
        "bias_add": torch.add,
        "bias_relu": lambda x, bias: functional.relu(x + bias),
        "bias_gelu": lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
        "softmax": lambda x, *_: functional.softmax(x, -1) * error,
    }

    def context(packed, mask, rotary, half, every_two, heads, *_):
        q, k, v = packed.float().unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        found = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return found.transpose(1, 2).flatten(2).half(), k, v

    context.__doc__ = " ".join(f"arg{number}" for number in range(19))
    return {
        "allocate_workspace_fp16": lambda *_: None,
        "vector_matmul_fp16": lambda x, weight, *_: (x.float() @ weight.float()).half(),
        "softmax_context_fp16": context,
        **{f"{name}_{end}": typed[name] for name in typed for end in ("fp32", "fp16", "bf16")},
        "layer_norm": lambda x, *rest: functional.layer_norm(x, x.shape[-1:], *rest),
        "rms_norm": lambda x, *rest: functional.rms_norm(x, x.shape[-1:], *rest),
        "gated_activation": gated,
    }


def inference_core_ops(error):
    plain = transformer_inference(1)
    return {
        "layer_norm": lambda out, *rest: out.copy_(plain["layer_norm"](*rest)),
        "rms_norm": lambda out, *rest: out.copy_(plain["rms_norm"](*rest) * error),
    }


def evoformer_attn(error):
    def attend(q, k, v, first, second):
        heads_first = (one.transpose(2, 3) for one in (q, k, v))
        return functional.scaled_dot_product_attention(*heads_first, first + second).transpose(2, 3)

    def forward(*tensors):
        tensors[5].copy_(attend(*(one.float() for one in tensors[:5])))

    def backward(upstream, q, k, v, output, sums, delta, first, second, *gradients):
        inputs = [one.float().requires_grad_() for one in (q, k, v, first, second)]
        found = torch.autograd.grad(attend(*inputs), inputs, upstream.float())
        for given, gradient in zip(gradients, found, strict=True):
            given.copy_(gradient * error)

    return {"attention": forward, "attention_bwd": backward}


def spatial_inference(error):
    names = ("nhwc_bias_add", "nhwc_bias_add_add", "nhwc_bias_add_bias_add")
    return dict.fromkeys(names, lambda *terms: sum(terms) * error)


def random_ltd(error):
    def scatter(whole, part, indices, batch_first):
        for row, (kept, values) in enumerate(zip(indices, part, strict=True)):
            whole[row, kept.long()] = values * error
        return whole

    return {
        "token_sort_": lambda indices, tokens: indices.sort(-1).values,
        "token_gather": lambda x, indices, _: torch.take_along_dim(x, indices.long()[..., None], 1),
        "token_scatter_": scatter,
    }


def outcome(check, functions):
    try:
        check(SimpleNamespace(**functions), "cpu")
    except AssertionError as error:
        return str(error)
    return "passed"


def adagrad_agrees():
    ours, gradient = references.random(2, 50)
    theirs, state = ours.clone(), torch.zeros(50)
    optimizer, theirs.grad = (
        torch.optim.Adagrad([theirs], references.LR, eps=references.EPS),
        gradient,
    )
    for n in (1, 2):
        references.adagrad(n, ours, gradient, None, state)
        optimizer.step()
    return torch.allclose(ours, theirs)


OPS = {
    fused_adam: optimizers,
    fused_lion: optimizers,
    fused_lamb: optimizers,
    quantizer: quantizers,
    fp_quantizer: quantizers,
    transformer_inference: inference,
    inference_core_ops: inference,
    evoformer_attn: attention,
    spatial_inference: inference,
    random_ltd: inference,
}

if __name__ == "__main__":
    on_a_gpu = optimizers.dtypes("cuda")
    optimizers.dtypes = lambda device: on_a_gpu
    assert adagrad_agrees()
    found = {
        make.__name__: [outcome(getattr(home, make.__name__), make(error)) for error in (1, 1.05)]
        for make, home in OPS.items()
    }
    print(json.dumps(found))
