"""Lookahead by the model itself stands in for the loop's passes, and changes nothing else."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from covert_logits.lookahead.rule import LookaheadRule
from covert_logits_hf import Lookahead, Watermark, caches, passes
from covert_logits_hf.releases import CACHE_NAME, forward_with_cache
from covert_logits_hf.sampling import Sampling

from .tiny_models import OTHER_CACHES, generate, padded, prompt_ids, tiny_llama, tiny_model

SAMPLING = Sampling(temperature=0.5, top_p=0.8)
CLOSE = {"atol": 2e-3, "rtol": 1e-3}


def sharp(model):
    """Like a real model, it is sure at some steps and has a few choices at others."""
    model.get_output_embeddings().weight.data *= 2
    return model


@pytest.fixture
def model():
    return sharp(tiny_llama())


def run(model, key, inputs=None, tokens=40, depth=3, payload=5, by=None, **options):
    lookahead = Lookahead.from_model(by or model, depth=depth)
    options = vars(SAMPLING) | {"min_new_tokens": tokens, "output_logits": True} | options
    return model.generate(
        **inputs or prompt_ids(),
        do_sample=True,
        max_new_tokens=tokens,
        return_dict_in_generate=True,
        watermarking_config=Watermark(key, payload, seed=0, lookahead=lookahead),
        **options,
    )


def count_passes(model):
    """Not by a hook, which would turn kept passes off."""
    forward, shapes = model.get_decoder().forward, []

    def counted(*args, **options):
        output = forward(*args, **options)
        shapes.append(output.last_hidden_state.shape[:2])
        return output

    model.get_decoder().forward = counted
    return shapes


@torch.no_grad()
def assert_as_plain_passes(model, inputs, output):
    """The logits, and the cache through one more token."""
    mask = inputs["attention_mask"]
    start, mask = mask.shape[1], torch.nn.functional.pad(mask, (0, len(output.logits)), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    plain = model(output.sequences, attention_mask=mask, position_ids=positions, use_cache=False)
    last = forward_with_cache(
        model,
        output[CACHE_NAME],
        input_ids=output.sequences[:, -1:],
        attention_mask=mask,
        position_ids=positions[:, -1:],
    )
    found = torch.stack([*output.logits, last.logits[:, 0]], dim=1)
    torch.testing.assert_close(found, plain.logits[:, start - 1 :], **CLOSE)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bloom", *OTHER_CACHES])
@pytest.mark.parametrize("inputs", [prompt_ids(), padded(5)], ids=["alone", "padded"])
def test_logits_and_cache_equal_those_of_plain_passes(key, kind, inputs):
    model = sharp(tiny_model(kind))
    assert_as_plain_passes(model, inputs, run(model, key, inputs, tokens=20))


@pytest.mark.parametrize(
    ("kind", "depth", "most"), [("llama", 1, 1.05), ("llama", 3, 1.7), ("lfm2", 1, 1.1)]
)
def test_passes_a_token(key, kind, depth, most):
    model = sharp(tiny_model(kind))
    shapes = count_passes(model)
    run(model, key, tokens=100, depth=depth)
    assert 100 <= len(shapes) <= 100 * most


def test_a_row_gets_its_text_whatever_is_run_beside_it(model, key, monkeypatch):
    alone = run(model, key).sequences[0]
    monkeypatch.setattr(passes, "PADDED_TOKENS", 0)
    shapes, inputs = count_passes(model), prompt_ids(9)
    output = run(model, key, inputs, payload=[5, None, *range(7)])
    assert torch.equal(output.sequences[0], alone)
    assert min(rows for rows, _ in shapes) < 9
    assert_as_plain_passes(model, inputs, output)


@pytest.mark.parametrize("by", ["itself", "draft", "hybrid"])
def test_every_tree_equals_plain_passes(key, monkeypatch, by):
    model = sharp(tiny_model("lfm2" if by == "hybrid" else "llama"))
    trees, pick = [], LookaheadRule.pick

    def noting(rule, logits, slots, tree):
        trees.append(tree)
        return pick(rule, logits, slots, tree)

    monkeypatch.setattr(LookaheadRule, "pick", noting)
    draft = copy.deepcopy(model) if by == "draft" else None
    text, deepest = run(model, key, padded(), 25, by=draft).sequences[0, 3:].tolist(), 0
    for step, tree in enumerate(trees):
        for column in tree.candidate_probabilities[0].nonzero()[:, 0] if tree else ():
            depth = int((tree.probabilities[0, column, :, 0] > 0).sum())
            tokens, chances = (part[0, column, :depth] for part in tree[2:])
            path = [*text[: 3 + step], tree.candidates[0, column], *tokens[:-1, 0]]
            expected = SAMPLING.likeliest(model(torch.tensor([path])).logits[0, -depth:])
            assert torch.equal(tokens[chances > 0], expected[0][:, :3][chances > 0])
            torch.testing.assert_close(chances, expected[1][:, :3], **CLOSE)
            deepest = max(deepest, depth)
    assert deepest == 3


def test_finished_rows_cost_no_passes(model, key):
    def end_first_row(input_ids, scores):
        return scores.masked_fill(
            (torch.arange(2)[:, None] == 0) != (torch.arange(4096) == 2), -torch.inf
        )

    shapes, inputs = count_passes(model), prompt_ids(2)
    options = {"min_new_tokens": 0, "pad_token_id": 3, "logits_processor": [end_first_row]}
    output = run(model, key, inputs, depth=1, **options)
    assert output.sequences[0, 5:8].tolist() == [2, 3, 3]
    assert len(shapes) <= 44
    assert_as_plain_passes(model, inputs, output)


def test_the_cache_is_rarely_copied_and_comes_back_as_a_stock_one(model, key, monkeypatch):
    moves, move = [], caches.RoomyLayer._move
    monkeypatch.setattr(caches.RoomyLayer, "_move", lambda *a: moves.append(move(*a)))
    cache = DynamicCache(config=model.config)
    layers = list(cache.layers)
    first = run(model, key, tokens=150, **{CACHE_NAME: cache})
    assert len(moves) <= 3 * len(layers)
    assert cache.layers == layers
    assert all(layer.keys.is_contiguous() and layer.keys.shape[2] == 154 for layer in layers)

    inputs = {"input_ids": first.sequences, "attention_mask": torch.ones_like(first.sequences)}
    cache = pickle.loads(pickle.dumps(cache))
    assert_as_plain_passes(model, inputs, run(model, key, inputs, 10, **{CACHE_NAME: cache}))


@pytest.mark.parametrize("options", [{}, {"prompt_lookup_num_tokens": 2}], ids=["tree", "drafts"])
def test_the_cache_is_freed_without_a_collection(model, key, options):
    run(model, key, tokens=5, **options)  # compiling leaves cycles of its own
    gc.disable()
    try:
        cache = weakref.ref(run(model, key, tokens=5, **options)[CACHE_NAME])
        assert cache() is None
    finally:
        gc.enable()


def test_scores_states_and_attentions_are_those_of_plain_passes(model, key):
    model.set_attn_implementation("eager")
    kept = run(model, key, output_scores=True)
    assert max((scores > -torch.inf).sum() for scores in kept.scores) > 1
    full = run(model, key, output_scores=True, output_hidden_states=True, output_attentions=True)
    torch.testing.assert_close(kept.sequences, full.sequences)
    torch.testing.assert_close(kept.scores, full.scores, **CLOSE)
    plain = model(full.sequences[:, :-1], output_hidden_states=True, output_attentions=True)
    torch.testing.assert_close(full.hidden_states[-1][1], plain.hidden_states[1][:, -1:], **CLOSE)
    torch.testing.assert_close(full.attentions[-1][1], plain.attentions[1][:, :, -1:], **CLOSE)


def test_passes_are_not_kept_where_a_branch_would_differ(model, key):
    inputs = prompt_ids()
    spaced = run(model, key, position_ids=torch.arange(0, 50, 10)[None], tokens=8)
    positions = torch.tensor([[0, 10, 20, 30, *range(40, 48)]])
    plain = model(spaced.sequences[:, :-1], inputs["attention_mask"].new_ones(1, 12), positions)
    torch.testing.assert_close(torch.cat(spaced.logits), plain.logits[0, 4:], **CLOSE)

    def steer_last_token(module, args, logits):
        logits[:, -1, 7] = -99

    model.lm_head.register_forward_hook(steer_last_token)
    assert all(logits[0, 7] == -99 for logits in run(model, key).logits)


def test_other_ways_to_call(model, key):
    inputs, text = prompt_ids(), run(model, key).sequences
    embeddings = model.get_input_embeddings()(inputs["input_ids"])
    assert torch.equal(run(model, key, {"inputs_embeds": embeddings}).sequences, text[:, 5:])
    assert torch.equal(run(model, key, prefill_chunk_size=2).sequences, text)
    streamed = []
    run(model, key, streamer=SimpleNamespace(put=streamed.append, end=lambda: None))
    assert torch.equal(torch.cat([part.flatten() for part in streamed]), text[0])
    # Guidance runs the model on a cache of its own, between the loop's pass and the pick.
    for options in ({"guidance_scale": 1.5}, {"repetition_penalty": 1.5}):
        assert_as_plain_passes(model, inputs, run(model, key, **options))


def test_a_budget_buys_its_share_of_the_extra_time_and_keeps_the_seed(key, monkeypatch):
    monkeypatch.setattr("covert_logits_hf.lookahead.TRACE_STEPS", 24)
    model = sharp(tiny_llama(49152))  # the trace's prompts need the whole vocabulary
    model.lm_head.weight.data[4096:] = 0

    def extra_time(lookahead):
        """Priced as the schedule's constants are: a pass, a wide one, and a token."""
        options = {"watermarking_config": Watermark(key, 5, seed=0, lookahead=lookahead)}
        generate(model, tokens=1, **options, **vars(SAMPLING))  # the trace
        shapes.clear()
        text = generate(model, tokens=200, **options, **vars(SAMPLING))
        return text, sum(24 + 12 * (n > 1) + 0.8 * (n - 1) for _, n in shapes) - 24 * 200

    shapes = count_passes(model)
    _, full = extra_time(Lookahead.from_model(model, depth=3))
    text, half = extra_time(Lookahead.from_model(model, depth=3, budget=0.5))
    assert 0.35 < half / full < 0.65
    assert extra_time(Lookahead.from_model(model, depth=3, budget=0.5)) == (text, half)


def test_threads_share_the_model(model, key):
    def text(payload):
        return run(model, key, payload=payload, tokens=25).sequences.tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(text, range(3))) == list(map(text, range(3)))


def test_an_error_in_a_pass_leaves_the_model_and_the_cache_clean(model, key):
    text, cache = run(model, key).sequences, DynamicCache(config=model.config)
    layer, attributes = model.model.layers[1], set(vars(model))

    def fail(states, *args, **options):
        if cache.get_seq_length() > 15 and states.shape[1] > 1:
            raise KeyboardInterrupt
        return type(layer).forward(layer, states, *args, **options)

    layer.forward = fail
    with pytest.raises(KeyboardInterrupt):
        run(model, key, **{CACHE_NAME: cache})
    del layer.forward
    assert {type(part) for part in cache.layers} == {DynamicLayer}
    assert len({part.get_seq_length() for part in cache.layers}) == 1
    assert set(vars(model)) == attributes
    assert not model.get_decoder()._forward_hooks
    assert torch.equal(run(model, key).sequences, text)
