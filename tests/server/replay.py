"""Sending requests to a server, and generating the same in transformers."""

from concurrent.futures import ThreadPoolExecutor

import torch

from covert_logits_hf import Watermark

from ..support import KEY_FILE
from ..tiny_models import generate

PER_REQUEST = "--covert-watermark", KEY_FILE, "--covert-payload", "request"
# Room for half of the requests, and prompts longer than a step's budget.
CRAMPED = "--num-gpu-blocks-override=7", "--max-num-batched-tokens=64", "--async-scheduling"
# Powers of two, since one engine may divide where the other multiplies by the inverse.
SAMPLING = [
    {},
    {"temperature": 0.5, "top_p": 0.9},
    {"top_k": 7, "temperature": 2.0},
    {"min_p": 0.05},
    {"repetition_penalty": 2.0},
]
TOKENS = 70


def matches_with_transformers(server, model, key, count, lookahead=None, **shared):
    """For each of `count` concurrent requests, whether transformers gives the very same tokens."""

    def prompt(row):
        return [400 + (row * 31 + i * i) % 900 for i in range(70 + 5 * row)]

    def request(row):
        options = SAMPLING[row % len(SAMPLING)] | {"vllm_xargs": {"covert_payload": row}} | shared
        return server.complete(prompt(row), TOKENS, seed=row, **options).choices[0].token_ids

    def replay(row):
        options = {"top_k": 0, **SAMPLING[row % len(SAMPLING)]}
        if allowed := shared.get("allowed_token_ids"):
            options["prefix_allowed_tokens_fn"] = lambda *_: allowed
        inputs, mark = (
            {"input_ids": torch.tensor([prompt(row)])},
            Watermark(key, row, seed=row, lookahead=lookahead),
        )
        return generate(model, tokens=TOKENS, inputs=inputs, watermarking_config=mark, **options)[0]

    with ThreadPoolExecutor(count) as pool:
        served = list(pool.map(request, range(count)))
    return [ids == replay(row) for row, ids in enumerate(served)]


def assert_all(matches):
    assert all(matches), matches
