"""The predictors, inside `generate`."""

import copy
from functools import partial

import pytest
import torch
from transformers import (
    DynamicCache,
    MambaConfig,
    MambaForCausalLM,
)
from transformers.cache_utils import MtpCache
from transformers.modeling_layers import MtpModel

from covert_logits import CannotMarkError, CovertLogitsError, Detector
from covert_logits.detection.receipts import evidence_for
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import CovertLogitsProcessor, Lookahead, distill
from covert_logits_hf.releases import CACHE_NAME, forward_with_cache
from covert_logits_hf.sampling import Sampling, encode_prompts, sample
from covert_logits_hf.survey import survey

from .tiny_models import generate, padded, prompt_ids, tiny_llama, tiny_model, tiny_mtp

# transformers warns of a name that it has replaced.
pytestmark = pytest.mark.filterwarnings("error:.*(past_key_values|cache):FutureWarning")

RECIPE = distill.Recipe(tokens=3000, epochs=12, length=24, sample_batch=32, shortlist=256, width=32)


@pytest.fixture(scope="module")
def chat_model():
    """Has the whole vocabulary, but uses a hundred tokens, so a tiny head can learn it."""
    model = tiny_llama(49152)
    model.lm_head.weight.data[:300], model.lm_head.weight.data[400:] = 0, 0
    model.lm_head.weight.data *= 4
    return model


@pytest.fixture(scope="module")
def heads(chat_model, tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("heads") / "heads.safetensors"
    return path, distill.train_heads(chat_model, tokenizer, PROMPTS[:40], path, RECIPE)


@pytest.fixture(scope="module")
def mtp_model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield tiny_mtp(tmp_path_factory.mktemp("mtp"), patch)


@pytest.fixture(params=["model", "draft", "scheduled", "mtp", "heads"])
def setup(request, tiny):
    if request.param == "mtp":
        return (model := request.getfixturevalue("mtp_model")), Lookahead.from_mtp(model, depth=3)
    if request.param == "heads":
        model, (path, _) = request.getfixturevalue("chat_model"), request.getfixturevalue("heads")
        return model, Lookahead.from_heads(model, path)
    if request.param == "scheduled":
        model = request.getfixturevalue("chat_model")
        return model, Lookahead.from_model(model, budget=0.5)
    return tiny, Lookahead.from_model(tiny if request.param == "model" else tiny_llama(seed=1))


def test_batches_decode_and_the_cache_and_logits_are_as_they_were(setup, key, detector):
    model, lookahead = setup
    mark = CovertLogitsProcessor(key, [1, None, 3], seed=0, lookahead=lookahead)
    options = {"output_logits": True, "return_dict_in_generate": True, "temperature": 3.0}
    lengths = {"max_new_tokens": 90, "min_new_tokens": 90}
    output = model.generate(
        **padded(), do_sample=True, logits_processor=[mark], **options, **lengths
    )
    assert [detector.detect(row[6:]).payload for row in output.sequences] == [1, None, 3]

    mask = torch.cat([padded()["attention_mask"], torch.ones((3, 89), dtype=torch.long)], dim=1)
    cache, positions = DynamicCache(), (mask.cumsum(1) - 1).clamp(min=0)
    plain = forward_with_cache(
        model,
        cache,
        input_ids=output.sequences[:, :-1],
        attention_mask=mask,
        position_ids=positions,
    )
    close = {"atol": 5e-3, "rtol": 1e-3}
    torch.testing.assert_close(torch.stack(output.logits, dim=1), plain.logits[:, 5:], **close)
    torch.testing.assert_close(
        output[CACHE_NAME].layers[1].keys[:, :, 3:], cache.layers[1].keys[:, :, 3:], **close
    )
    assert not model.get_decoder()._forward_hooks


def predictions(model, lookahead, key, inputs, candidates):
    """After a prefill and one step, as in `generate`."""
    run = lookahead.begin(model, key, Sampling())
    ids, mask, cache = inputs["input_ids"], inputs["attention_mask"], DynamicCache()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    with torch.no_grad():
        for part in (slice(0, 5), slice(5, 6)):
            seen = {"attention_mask": mask[:, : part.stop], "position_ids": positions[:, part]}
            forward_with_cache(model, cache, input_ids=ids[:, part], **seen)
            run.predictor.observe(ids[:, : part.stop])
            found = run.predictor.predict(torch.tensor([0, 2]), candidates, lookahead.depth)
    run.close()
    return found


def test_mtp_predictions_equal_those_of_all_layers_in_transformers(mtp_model, key):
    lookahead = Lookahead.from_mtp(mtp_model)
    assert lookahead.depth == 2
    tokens, chances = predictions(
        mtp_model, lookahead, key, padded(), torch.tensor([[7, 8], [9, 10]])
    )
    mtp = MtpModel.from_pretrained(mtp_model, device_map={"": "cpu"})
    for found, prompt, candidate in [(0, [303, 304, 305], 8), (1, list(range(312, 318)), 10)]:
        ids = torch.tensor([[*prompt, candidate]])
        hidden = mtp_model.get_decoder()(ids[:, :-1]).last_hidden_state
        cache = MtpCache(config=mtp_model.config.get_mtp_config())
        logits = mtp(ids[:, 1:], hidden, None, torch.arange(1, ids.shape[1])[None], cache)[1]
        expected = Sampling().likeliest(logits[0])
        assert torch.equal(tokens[found, 1], expected[0][:, :3])
        torch.testing.assert_close(chances[found, 1], expected[1][:, :3], atol=1e-4, rtol=1e-3)


def test_mtp_lookahead_takes_a_prompt_of_one_token(mtp_model, key):
    mark = CovertLogitsProcessor(key, 1, lookahead=Lookahead.from_mtp(mtp_model))
    assert (
        len(generate(mtp_model, tokens=4, inputs=prompt_ids(1, 1), logits_processor=[mark])[0]) == 4
    )


def test_the_sampling_loop_equals_a_plain_forward_pass():
    model = tiny_llama()  # once asked for its hidden states, a model can't be pickled
    *_, last = sample(model, padded(), 4, Sampling(), may_end=True)
    tokens, chances = Sampling().likeliest(model(last.input_ids[:1, 3:]).logits[0, -1])
    assert torch.equal(last.tokens[0], tokens)
    torch.testing.assert_close(last.probabilities[0], chances, atol=1e-4, rtol=1e-3)


def test_a_model_that_ignores_the_cache_is_refused(tiny, key):
    model = copy.deepcopy(tiny)
    model.register_forward_pre_hook(
        lambda _, args, options: (args, options | {CACHE_NAME: None}), with_kwargs=True
    )
    with pytest.raises(CannotMarkError, match="keeps no attention cache"):
        next(sample(model, prompt_ids(), 2, Sampling()))
    mark = CovertLogitsProcessor(key, 1, lookahead=Lookahead.from_model(model))
    with pytest.raises(CannotMarkError, match="keeps no attention cache"):
        generate(tiny, logits_processor=[mark])


def test_a_draft_model_without_attention_is_refused(tiny, key):
    draft = MambaForCausalLM(MambaConfig(vocab_size=4096, hidden_size=16, num_hidden_layers=1))
    mark = CovertLogitsProcessor(key, 1, lookahead=Lookahead.from_model(draft))
    with pytest.raises(CannotMarkError, match="has an attention layer"):
        generate(tiny, logits_processor=[mark])


def test_a_model_with_state_outside_its_cache_layers_is_refused(key):
    model = tiny_model("minimax")
    mark = CovertLogitsProcessor(key, 1, lookahead=Lookahead.from_model(model))
    with pytest.raises(CannotMarkError, match="all state in its layers"):
        generate(model, logits_processor=[mark])


def test_lookahead_adds_evidence_on_a_real_model(smol, key):
    model, tokenizer = smol
    inputs, evidence = encode_prompts(tokenizer, PROMPTS[:12]), []
    for lookahead in (None, Lookahead.from_model(model, depth=2)):
        found = survey(
            model, inputs, key, range(12), 70, Sampling(0.7, top_p=0.9), lookahead=lookahead
        )
        evidence.append(sum(map(partial(evidence_for, Detector(key)), found.ids, found.marks)))
    assert evidence[1] > 1.15 * evidence[0]


def test_a_trained_head_beats_chance(heads):
    path, report = heads
    assert report["top_1"] > 0.1  # of about 100 tokens
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_what_cannot_stay_exact_is_refused(tiny, key, heads, tmp_path):
    with pytest.raises(CovertLogitsError, match="were trained for"):
        Lookahead.from_heads(tiny_llama(49152, seed=1), heads[0])
    with pytest.raises(CovertLogitsError, match="Can't read"):
        Lookahead.from_heads(tiny, tmp_path / "missing")
    with pytest.raises(CannotMarkError, match="no MTP layers"):
        Lookahead.from_mtp(tiny)
    mark = CovertLogitsProcessor(key, 1, lookahead=Lookahead.from_model(tiny))
    with pytest.raises(CannotMarkError, match="dynamic cache"):
        generate(tiny, logits_processor=[mark], cache_implementation="static")
    assert not tiny.get_decoder()._forward_hooks
