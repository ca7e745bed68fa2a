"""transformers' `generate` on a random model of a billion parameters."""

from functools import partial

import torch
from transformers import LlamaConfig, LlamaForCausalLM, WatermarkingConfig

from covert_logits import Detector
from covert_logits_hf import Lookahead, Watermark

from ..report import table
from ..timing import compared, side_by_side
from .load import VOCAB_SIZE, server_key

TOKENS, ROUNDS = 24, 7


def measure(device):
    shape = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 16}
    config = LlamaConfig(
        vocab_size=VOCAB_SIZE, num_key_value_heads=8, tie_word_embeddings=True, **shape
    )
    with device:
        model = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    model.generation_config.eos_token_id, rows = None, []
    for batch in (1, 32):
        prompts = torch.randint(VOCAB_SIZE, (batch, 16), device=device)
        generate = partial(model.generate, prompts, do_sample=True, max_new_tokens=TOKENS)
        mark = partial(Watermark, server_key(), list(range(batch)), seed=0)
        ways = {
            "ours": mark(),
            "ours, depth 1": mark(lookahead=Lookahead.from_model(model, depth=1)),
        }
        for way in ways.values():
            ids = generate(watermarking_config=way, max_new_tokens=64)[-1, 16:].tolist()
            assert Detector(server_key()).detect(ids).payload == batch - 1
        ways |= {"transformers' green list": WatermarkingConfig(), "unmarked": None}
        calls = [lambda w=way, g=generate: g(watermarking_config=w).cpu() for way in ways.values()]
        seconds = side_by_side(calls, ROUNDS) / TOKENS
        rows += [
            [name, batch, *compared(seconds[:, [i, -1]])] for i, name in enumerate([*ways][:-1])
        ]
    yield (
        "gpu generate",
        table(["Watermark", "Batch", "Marked, ms a step", "Unmarked", "Ratio"], rows),
    )
