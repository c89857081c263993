"""Times a token through DeepSpeed's inference layers, each time that a name comes on stdin."""

import importlib
import json
import sys
import timeit

import torch

sys.modules["triton"] = None  # type: ignore[assignment]
models = importlib.import_module("deepspeed.model_implementations.transformers.ds_transformer")
configs = importlib.import_module("deepspeed.ops.transformer.inference.config")

LAYERS, WIDTH, PROMPT, TOKENS = 12, 768, 8, 10

layers = [
    models.DeepSpeedTransformerInference(
        configs.DeepSpeedInferenceConfig(hidden_size=WIDTH, heads=12, return_tuple=False)
    )
    for _ in range(LAYERS)
]
prompt, token = (torch.empty(1, n, WIDTH, dtype=torch.half, device="cuda") for n in (PROMPT, 1))
mask = torch.empty(1, 1, 1, PROMPT + TOKENS, dtype=torch.half, device="cuda")


def forward(hidden: torch.Tensor) -> None:
    for layer in layers:
        hidden = layer(hidden, attention_mask=mask)


print("RESULT", json.dumps(["GPT-2, 12 layers"]), flush=True)
for _ in sys.stdin:
    forward(prompt)
    print("RESULT", min(timeit.repeat(lambda: forward(token), number=1, repeat=TOKENS)), flush=True)
