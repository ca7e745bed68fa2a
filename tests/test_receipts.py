"""A receipt describes the text that the user gets, and belongs to the object that was passed."""

import copy
import pickle
from threading import Event, Thread

import pytest
import torch
import transformers
from transformers import GenerationConfig

from covert_logits import CannotMarkError, CovertLogitsError
from covert_logits.detection.visible import visible_ids
from covert_logits.format.vocabulary import Vocabulary
from covert_logits_hf import CovertLogitsProcessor, Lookahead, Watermark

from .scripts import scripted
from .tiny_models import generate, prompt_ids, tiny_llama


@pytest.fixture(scope="module")
def model():
    return tiny_llama(49152)


@pytest.mark.parametrize("padding", [0, 2, 300])
def test_padding_after_a_stop_string_is_not_counted(model, tokenizer, key, padding):
    mark, stop = Watermark(key, [1, 2], seed=0), tokenizer.encode(" STOP")
    script = scripted(tokenizer, [5, " STOP"], [70])
    options = {"stop_strings": "STOP", "tokenizer": tokenizer, "pad_token_id": padding}
    rows = generate(model, 2, 70, logits_processor=[script], watermarking_config=mark, **options)
    assert rows[0][-1] == padding
    assert [r.num_tokens for r in mark.receipts] == [5 + len(stop), 70]


def test_a_stopped_row_that_is_not_padded_is_counted_whole(tiny, key):
    mark = Watermark(key, 1)
    stops = [lambda input_ids, scores, **_: torch.tensor([True, False])]
    generate(tiny, 2, eos_token_id=None, stopping_criteria=stops, watermarking_config=mark)
    assert [receipt.num_tokens for receipt in mark.receipts] == [50, 50]


def test_reasoning_is_no_evidence_for_the_answer(model, tokenizer, key, detector):
    mark = Watermark(key, 7, seed=0)
    script = scripted(tokenizer, ["<think>", 60, "</think>", 3], ["<think>", 3, "</think>", 60])
    options = {"min_new_tokens": 0, "logits_processor": [script], "watermarking_config": mark}
    texts = tokenizer.batch_decode(generate(model, 2, 90, **options), skip_special_tokens=True)
    assert [detector.detect(text).payload for text in texts] == [7, 7]
    assert [detector.detect(text.split("</think>")[1]).payload for text in texts] == [None, 7]
    assert [(r.num_tokens, r.will_decode) for r in mark.receipts] == [(3, False), (60, True)]


@pytest.mark.parametrize("special", [None, False, True], ids=["spelled", "added", "special"])
@pytest.mark.parametrize(
    ("prompt", "answer", "visible"),
    [
        ("Hi", "<think> plan</think> reply", " reply"),
        ("Hi<think>\n", " plan</think> reply", " reply"),
        ("Hi<think> so", " plan</think> reply", " reply"),
        ("Hi<think>\n", " cut off", ""),
        ("Hi", " one<think> plan</think> two<think> cut off", " one two"),
        ("Hi<think></think>", " reply", " reply"),
        ("Use <think> tags", " reply", " reply"),
        ("Hi", "[THINK] plan[/THINK] reply", " reply"),
        ("Hi", "<|channel|>analysis<|message|> plan<|channel|>final<|message|> reply", " reply"),
    ],
)
def test_what_counts_as_reasoning(key, special, prompt, answer, visible):
    tokenizer = copy.deepcopy(key.vocabulary.tokenizer)
    if special is not None:
        add = tokenizer.add_special_tokens if special else tokenizer.add_tokens
        add(["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel|>", "<|message|>"])
    vocabulary = Vocabulary.of(tokenizer, key.vocabulary.rule)
    ids, prompt = vocabulary.encode(answer).tolist(), vocabulary.encode(prompt).tolist()
    assert vocabulary.decode(visible_ids(vocabulary, ids, prompt)) == visible


@pytest.mark.parametrize("kind", [Watermark, CovertLogitsProcessor])
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda mark: pickle.loads(pickle.dumps(mark))]
)
def test_copies_of_a_used_mark_are_independent(tiny, key, kind, duplicate):
    def use(mark, rows):
        passed = (
            {"watermarking_config": mark} if kind is Watermark else {"logits_processor": [mark]}
        )
        return generate(tiny, rows, **passed)

    mark = kind(key, 7, seed=0)
    rows, twin = use(mark, 1), duplicate(mark)
    with pytest.raises(CovertLogitsError, match="no receipts"):
        _ = twin.receipts
    assert use(twin, 2)[0] == rows[0]
    assert (len(mark.receipts), len(twin.receipts)) == (1, 2)


def test_a_copied_config_has_receipts_of_its_own(tiny, key):
    config = GenerationConfig(
        do_sample=True, max_new_tokens=9, watermarking_config=Watermark(key, 7)
    )
    twin = copy.deepcopy(config)
    tiny.generate(**prompt_ids(1), generation_config=config)
    tiny.generate(**prompt_ids(2), generation_config=twin)
    assert [len(c.watermarking_config.receipts) for c in (config, twin)] == [1, 2]


def test_a_mark_with_lookahead_pickles_and_copies_share_its_model(tiny, key):
    mark = Watermark(key, 7, seed=0, lookahead=Lookahead.from_model(tiny, depth=1))
    rows = generate(tiny, tokens=9, watermarking_config=mark)
    assert copy.deepcopy(mark).lookahead is mark.lookahead
    model, twin = pickle.loads(pickle.dumps((tiny, mark)))
    assert generate(model, tokens=9, watermarking_config=twin) == rows


def test_a_failed_call_does_not_leave_the_receipts_of_the_one_before(tiny, key):
    mark = Watermark(key, 7)
    generate(tiny, watermarking_config=mark)
    with pytest.raises(CannotMarkError):
        generate(tiny, watermarking_config=mark, do_sample=False)
    assert mark.receipts == []


def test_receipts_wait_for_a_streaming_call_to_return(tiny, tokenizer, key):
    class Lingering(transformers.TextIteratorStreamer):
        def end(self):
            super().end()
            Event().wait(0.3)

    mark, streamer = Watermark(key, 7), Lingering(tokenizer, timeout=60)
    options = {"streamer": streamer, "watermarking_config": mark}
    thread = Thread(target=generate, args=[tiny], kwargs=options)
    thread.start()
    list(streamer)
    assert [receipt.num_tokens for receipt in mark.receipts] == [50]
    thread.join()
