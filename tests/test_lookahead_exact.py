"""Whole answers from `generate` follow the model's law, with a new key for each."""

import itertools
from functools import cache

import pytest
import torch

from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.lookahead import table
from covert_logits_hf import Lookahead, Watermark, caches, passes

from .markov import KEY
from .support import fit, reseeded
from .tiny_models import generate, tiny_llama

PROMPT, LENGTH, TOKENS, END = [0, 2, 0], 4, 5, 3
SIZES = {"num_hidden_layers": 1, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}


@cache
def toy(seed=22):
    """Its answers vary, and depend on their whole history, so a wrong cache entry shows."""
    model = tiny_llama(TOKENS, seed, **SIZES)
    attention = model.model.layers[0].self_attn
    attention.q_proj.weight.data *= 0.2
    attention.o_proj.weight.data *= 4
    return model


@cache
@torch.no_grad()
def law(end=None):
    paths = torch.tensor(list(itertools.product(range(TOKENS), repeat=LENGTH)))
    ids = torch.cat([torch.tensor(PROMPT).expand(len(paths), -1), paths], dim=1)
    chances = toy()(ids).logits[:, -LENGTH - 1 : -1].softmax(2).gather(2, paths[..., None])
    found = {}
    for path, chance in zip(paths.tolist(), chances.prod(1)[:, 0].tolist(), strict=True):
        answer = tuple(path[: path.index(end) + 1] if end in path else path)
        found[answer] = found.get(answer, 0) + chance
    return found


@pytest.fixture(autouse=True)
def a_key_for_each_row(monkeypatch):
    seeds, secrets = itertools.count(), ResponseMark.secrets
    monkeypatch.setattr(
        ResponseMark, "secrets", lambda mark, _: secrets(mark, Codebook(reseeded(KEY, next(seeds))))
    )
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 16)


def answers(count, rows=1, depth=3, **options):
    ids = torch.tensor(PROMPT).expand(rows, -1)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    mark = Watermark(KEY, 5, seed=0, lookahead=Lookahead.from_model(toy(), depth=depth))
    options = {"min_new_tokens": 0, "top_k": 0, "watermarking_config": mark} | options
    batches = (generate(toy(), rows, LENGTH, inputs, **options) for _ in range(count // rows))
    return [tuple(row) for batch in batches for row in batch]


@pytest.mark.parametrize("depth", [1, 3])
def test_with_kept_passes(depth):
    assert fit(answers(3000, 250, depth), law()) > 0.001


def test_control_keeping_another_branch_in_the_cache_fails(monkeypatch):
    take_in = caches.RoomyLayer.take_in
    monkeypatch.setattr(caches.RoomyLayer, "take_in", lambda layer, _: take_in(layer, None))
    assert fit(answers(1000, 250, depth=1), law()) < 1e-9


def test_control_with_branches_that_see_each_other_fails(monkeypatch):
    bias = passes.attention_bias
    monkeypatch.setattr(passes, "attention_bias", lambda seen, dtype: bias(seen | True, dtype))
    assert fit(answers(500, 250), law()) < 1e-9
