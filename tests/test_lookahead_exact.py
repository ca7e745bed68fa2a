"""Whole answers from `generate` follow the model's law, with a new key for each."""

import itertools
from collections import Counter
from functools import cache

import pytest
import torch
from transformers.generation.candidate_generator import PromptLookupCandidateGenerator

from covert_logits import Key
from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.lookahead import table
from covert_logits_hf import Lookahead, Watermark, caches, passes
from covert_logits_hf.batch import BatchProcessor
from covert_logits_hf.calls import Call

from .support import fit, reseeded, toy_tokenizer
from .tiny_models import generate, tiny_llama

KEY = Key.generate(toy_tokenizer([" a", " b", " c", " ", " d"]), context_widths=(1, 2))
LENGTH, TOKENS, END = 5, 5, 3
SIZES = {"num_hidden_layers": 1, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
# After token 2 comes a sure chain, 0 1 2, or 4 and then silent tokens. Lookahead treats the two
# very differently, so a fault shows in a thousand answers. The first token has no context yet.
MOVES = torch.tensor(
    [
        [0.002, 0.992, 0.002, 0.002, 0.002],
        [0.002, 0.002, 0.992, 0.002, 0.002],
        [0.400, 0.002, 0.002, 0.002, 0.594],
        [0.002, 0.002, 0.002, 0.992, 0.002],
        [0.002, 0.002, 0.002, 0.992, 0.002],
    ]
)
ATTENDED, LOOKED_UP = (0, 2, 0), (1, 2, 0, 1, 2, 4, 3, 0, 2, 1)  # prompts


@cache
def attending():
    """Its answers vary, and depend on their whole history, so a wrong cache entry shows."""
    model = tiny_llama(TOKENS, seed=22, **SIZES)
    attention = model.model.layers[0].self_attn
    attention.q_proj.weight.data *= 0.2
    attention.o_proj.weight.data *= 4
    return model


def chain(moves=MOVES):
    """A Markov model: its state is the last token's embedding."""
    model = tiny_llama(TOKENS, **SIZES)
    layer, basis = model.model.layers[0], torch.eye(TOKENS, model.config.hidden_size)
    layer.self_attn.o_proj.weight.data.zero_()
    layer.mlp.down_proj.weight.data.zero_()
    model.model.embed_tokens.weight.data = basis
    model.lm_head.weight.data = moves.log().T @ basis / basis.shape[1] ** 0.5
    model.generation_config.assistant_confidence_threshold = 0
    return model


@torch.no_grad()
def law(model, prompt, end=None):
    paths = torch.tensor(list(itertools.product(range(TOKENS), repeat=LENGTH)))
    ids = torch.cat([torch.tensor(prompt).expand(len(paths), -1), paths], dim=1)
    chances = model(ids).logits[:, -LENGTH - 1 : -1].softmax(2).gather(2, paths[..., None])
    found = Counter()
    for path, chance in zip(paths.tolist(), chances.prod(1)[:, 0].tolist(), strict=True):
        found[tuple(path[: path.index(end) + 1] if end in path else path)] += chance
    return found


@pytest.fixture(autouse=True)
def small_table(monkeypatch):
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 16)


def answers(model, prompt, key, rows=1, depth=1, **options):
    mark = Watermark(key, 5, seed=0, lookahead=Lookahead.from_model(model, depth=depth))
    options = {"min_new_tokens": 0, "top_k": 0, "watermarking_config": mark} | options
    inputs = {"input_ids": torch.tensor(prompt).expand(rows, -1)}
    return list(map(tuple, generate(model, rows, LENGTH, inputs, **options)))


def fit_with_kept_passes(count, depth):
    model, seeds, secrets = attending(), itertools.count(), ResponseMark.secrets

    def under_a_new_key(mark, _):
        return secrets(mark, Codebook(reseeded(KEY, next(seeds))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResponseMark, "secrets", under_a_new_key)
        batches = [answers(model, ATTENDED, KEY, 250, depth) for _ in range(count // 250)]
    return fit([row for batch in batches for row in batch], law(model, ATTENDED))


def keys(count):
    return (reseeded(KEY, seed) for seed in range(count))


def fit_with_drafts(keys, **options):
    model = chain()
    found = [answers(model, LOOKED_UP, key, **options)[0] for key in keys]
    return fit(found, law(model, LOOKED_UP, options.get("eos_token_id")))


@pytest.mark.parametrize("depth", [1, 3])
def test_with_kept_passes(depth):
    assert fit_with_kept_passes(2000, depth) > 0.001


def test_control_keeping_another_branch_in_the_cache_fails(monkeypatch):
    take_in = caches.RoomyLayer.take_in
    monkeypatch.setattr(caches.RoomyLayer, "take_in", lambda layer, _: take_in(layer, None))
    assert fit_with_kept_passes(1000, depth=1) < 1e-9


def test_control_with_branches_that_see_each_other_fails(monkeypatch):
    bias = passes.attention_bias
    monkeypatch.setattr(passes, "attention_bias", lambda seen, dtype: bias(seen | True, dtype))
    assert fit_with_kept_passes(500, depth=3) < 1e-9


def test_with_drafts_that_are_rejected_or_run_past_the_last_token():
    assert fit_with_drafts(keys(1000), prompt_lookup_num_tokens=6) > 0.001


def test_with_an_assistant_that_is_wrong_and_an_end_token():
    moves = MOVES.clone()
    moves[2], moves[0] = MOVES[2].flip(0), MOVES[4]  # it takes the chain, and ends it at once
    options = {"assistant_model": chain(moves), "eos_token_id": END, "pad_token_id": END}
    assert fit_with_drafts(keys(400), **options) > 0.001


def test_control_with_drafts_from_the_keyed_pick_fails(monkeypatch):
    def known_to_the_drafter():
        for key in keys(1000):
            monkeypatch.setattr(PromptLookupCandidateGenerator, "get_candidates", drafter(key))
            yield key

    def drafter(key):
        def draft(_, ids):
            pick = BatchProcessor(key, Call(key, 5, 0).next_rows, prompt_length=len(LOOKED_UP))
            while ids.shape[1] < len(LOOKED_UP) + LENGTH - 1:
                ids = torch.cat([ids, pick(ids, MOVES[ids[:, -1]].log()).argmax(1)[None]], dim=1)
            return ids, None

        return draft

    assert fit_with_drafts(known_to_the_drafter(), prompt_lookup_num_tokens=6) < 1e-5
