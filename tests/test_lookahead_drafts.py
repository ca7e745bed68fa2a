"""Lookahead along the drafts of assisted generation."""

import copy
import logging

import pytest
import torch

from covert_logits_hf import CovertLogitsProcessor, Lookahead, Watermark
from covert_logits_hf.hooks.drafts import DraftsProcessor

from .tiny_models import generate, prompt_ids, tiny_llama, tiny_mtp

# A small alphabet gives prompt lookup something to find.
FEW_TOKENS = {"suppress_tokens": [*range(300), *range(340, 4096)], "temperature": 2.0}


@pytest.fixture(params=["assistant", "own assistant", "early exit", "lookup", "mtp"])
def drafting(request, tiny, tmp_path, monkeypatch):
    """A model, and the options that give it drafts."""
    if request.param == "mtp":
        return tiny_mtp(tmp_path, monkeypatch), {"use_mtp": True}
    return tiny_llama(), {
        "assistant": {"assistant_model": tiny_llama(seed=1)},
        "own assistant": {"assistant_model": copy.deepcopy(tiny)},
        "early exit": {"assistant_early_exit": 1},
        "lookup": {"prompt_lookup_num_tokens": 3},
    }[request.param]


def test_the_text_decodes_and_repeats_and_the_scores_are_the_models(
    drafting, key, detector, caplog, monkeypatch
):
    model, options = drafting
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    mark = Watermark(key, 7, seed=0, lookahead=Lookahead.from_model(model))
    options |= {"watermarking_config": mark, "top_k": 0, **FEW_TOKENS}
    kept = {"output_scores": True, "return_dict_in_generate": True}
    output = model.generate(**prompt_ids(), do_sample=True, max_new_tokens=60, **options, **kept)
    text = output.sequences[0, 5:].tolist()
    assert detector.detect(text).payload == 7
    assert [receipt.num_tokens for receipt in mark.receipts] == [60]
    assert generate(model, tokens=60, min_new_tokens=0, **options) == [text]
    expected = model(output.sequences).logits[0, 4:-1, 300:340] / 2
    torch.testing.assert_close(torch.cat(output.scores)[:, 300:340], expected, atol=2e-3, rtol=0)
    assert "not valid" not in caplog.text


def test_drafts_do_not_depend_on_the_mark(drafting, key, monkeypatch):
    model, options = drafting
    watch, drafts = DraftsProcessor.watch, []

    def noting(processor, drafter):
        draft = drafter.get_candidates

        def get_candidates(input_ids, **arguments):
            drafts[-1].setdefault(str(input_ids), (found := draft(input_ids, **arguments))[0])
            return found

        drafter.get_candidates = get_candidates
        watch(processor, drafter)

    def first_token_fixed(input_ids, scores):
        """MTP layers start to draft after it."""
        return scores.masked_fill((input_ids.shape[1] == 5) & (torch.arange(4096) != 300), -1e9)

    monkeypatch.setattr(DraftsProcessor, "watch", noting)
    for payload in (1, 2):
        drafts.append({})
        mark = CovertLogitsProcessor(key, payload, lookahead=Lookahead.from_model(model))
        generate(model, tokens=8, logits_processor=[first_token_fixed, mark], **options)
    shared = drafts[0].keys() & drafts[1].keys()
    assert max(drafts[0][text].shape[1] for text in shared) > 6
    assert all(torch.equal(drafts[0][text], drafts[1][text]) for text in shared)


def test_an_unmarked_answer_stays_unmarked(tiny, key, detector):
    mark = Watermark(key, [None], lookahead=Lookahead.from_model(tiny))
    (text,) = generate(tiny, watermarking_config=mark, assistant_model=copy.deepcopy(tiny))
    assert not detector.detect(text).is_marked
