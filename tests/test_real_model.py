"""Covertness, quality and diversity with real weights."""

import itertools
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from covert_logits import Detector, Key
from covert_logits.detection.assistance.protocol import Passage
from covert_logits.detection.receipts import evidence_for
from covert_logits.format.message import ResponseMark
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import CovertLogitsProcessor, ModelAssist, Watermark
from covert_logits_hf.batch import BatchProcessor
from covert_logits_hf.calls import Call
from covert_logits_hf.sampling import Sampling, encode_prompts, sample

from .support import GPT2, MARKED, SMOL, fit, reseeded, seeded_key, toy_tokenizer
from .tiny_models import generate, prompt_ids, tiny_llama

LOW = {"temperature": 0.7, "top_p": 0.9}
KEPT = 512
WARPERS = [
    {"top_k": 0},
    {"temperature": 0.6},
    {"top_k": 4},
    {"top_p": 0.6},
    {"min_p": 0.2},
    {"typical_p": 0.5},
    {"epsilon_cutoff": 0.02},
    {"eta_cutoff": 0.1},
    {"top_h": 0.5},
    {"repetition_penalty": 2.0, "temperature": 1.4, "top_p": 0.9},
]


@pytest.fixture(scope="module")
def replay(smol):
    """A cheap model that always gives the real one's likeliest logits after a real prompt."""
    model, tokenizer = smol
    logits = model(**tokenizer("On my way home I saw a", return_tensors="pt")).logits[0, -1]
    values, tokens = logits.detach().float().topk(KEPT)
    cheap = tiny_llama(KEPT)
    cheap.lm_head.register_forward_hook(lambda module, args, out: values.expand_as(out))
    pieces = tokenizer.convert_ids_to_tokens(tokens)
    return cheap, [piece.replace("Ġ", " ") for piece in pieces]


def first_tokens(replay, settings, options_of):

    model, pieces = replay
    base = Key.generate(toy_tokenizer(pieces))
    inputs = {name: x.expand(40, -1) for name, x in prompt_ids().items()}
    inputs["input_ids"] = torch.arange(3, 8).expand(40, -1)  # likely tokens, for the penalty
    settings = {"do_sample": True, "max_new_tokens": 1, "eos_token_id": None, **settings}
    plain = model.generate(**inputs, **settings, output_scores=True, return_dict_in_generate=True)
    torch.manual_seed(0)
    outputs = [
        model.generate(**inputs, **settings, **options_of(reseeded(base, i))) for i in range(40)
    ]
    law = dict(enumerate(plain.scores[0][0].double().softmax(0).tolist()))
    return torch.cat(outputs)[:, -1].tolist(), law


@pytest.mark.parametrize("settings", WARPERS, ids=str)
@pytest.mark.parametrize("as_config", [False, True])
def test_tokens_follow_the_final_distribution_under_each_warper(replay, settings, as_config):
    def options_of(key):
        if as_config:
            return {"watermarking_config": Watermark(key, range(40))}
        return {"logits_processor": [CovertLogitsProcessor(key, range(40))]}

    assert fit(*first_tokens(replay, settings, options_of)) > 1e-4


def test_control_picking_before_the_warpers_is_noticed(replay):
    def too_early(key):
        rows_for = Call(key, tuple(range(40)), None).next_rows
        return {"logits_processor": [BatchProcessor(key, rows_for)]}

    assert fit(*first_tokens(replay, {"temperature": 0.6, "top_k": 0}, too_early)) < 1e-9


def test_surprisal_length_and_repetition_match_unmarked_text(smol, key):
    model, tokenizer = smol
    torch.manual_seed(0)
    prompts = [f"In two sentences: {prompt}" for prompt in PROMPTS[:32]] * 3
    inputs, chances = encode_prompts(tokenizer, prompts), []
    call = Watermark(key, [*range(32), *[None] * 64], seed=0).construct_processor()

    def choose(input_ids, tokens, probabilities):
        scores = torch.full((96, 49152), -torch.inf).scatter(1, tokens, probabilities.log())
        final = call(input_ids, scores).gather(1, tokens)
        final[64:] *= 3  # the control: a sampler that distorts
        choice = torch.multinomial(final.softmax(1), 1)
        chances.append(probabilities.gather(1, choice)[:, 0])
        return tokens.gather(1, choice)[:, 0]

    steps = sample(model, inputs, 90, Sampling(), choose, may_end=True)
    rows = torch.stack([step.picked for step in steps], dim=1).tolist()
    measures = []
    for row, surprisal in zip(rows, -torch.stack(chances, dim=1).log(), strict=True):
        length = [*row, tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1
        bigrams = list(itertools.pairwise(row[:length]))
        measures.append(
            (surprisal[:length].mean(), length, len(set(bigrams)) / max(1, len(bigrams)))
        )
    marked, unmarked, distorted = np.array(measures).reshape(3, 32, 3)
    assert stats.mannwhitneyu(marked, unmarked).pvalue.min() > 0.005
    assert stats.mannwhitneyu(distorted, unmarked).pvalue.min() < 1e-6


def test_answers_with_one_payload_differ_and_an_assistant_reads_them_better(smol, key):
    model, tokenizer = smol
    torch.manual_seed(0)
    inputs, mark = encode_prompts(tokenizer, PROMPTS[:1]), Watermark(key, 7)
    rows = generate(
        model, tokens=100, inputs=inputs, num_return_sequences=16, watermarking_config=mark, **LOW
    )
    texts = tokenizer.batch_decode(rows)
    assert len(set(texts)) >= 15
    plain, assisted = (
        sum(map(partial(evidence_for, Detector(key, assist=assist)), texts, mark.response_marks))
        for assist in (None, ModelAssist(model))
    )
    assert assisted > 1.3 * plain


def test_an_assistant_does_not_harm_text_made_with_lookahead(smol, key, detector):
    payload, text = MARKED[-1]
    assert Detector(key, assist=ModelAssist(smol[0])).detect(text).payload == payload
    marks = [ResponseMark(payload, nonce, b"") for nonce in range(256)]
    mark = max(marks, key=partial(evidence_for, detector, text))
    assisted = evidence_for(Detector(key, assist=ModelAssist(smol[0])), text, mark)
    assert assisted > evidence_for(detector, text, mark)


@pytest.fixture(scope="module")
def ordinary(smol):
    """A server's key, and short answers in the low setting with their marks and receipts."""
    (model, tokenizer), key = smol, seeded_key(for_server=True)
    inputs, mark = encode_prompts(tokenizer, PROMPTS[:12]), Watermark(key, range(12), seed=0)
    rows = generate(model, tokens=150, inputs=inputs, watermarking_config=mark, **LOW)
    return key, tokenizer.batch_decode(rows, skip_special_tokens=True), mark


def test_ordinary_answers_come_back_with_the_model_and_the_prompt(smol, ordinary):
    key, texts, mark = ordinary
    detector = Detector(key, assist=ModelAssist(smol[0], **LOW))
    prompted = [detector.detect(t, prompt=p) for t, p in zip(texts, PROMPTS, strict=False)]
    plain, assisted, prompted = (
        sum(one.payload == payload for payload, one in enumerate(found))
        for found in (Detector(key).detect_each(texts), detector.detect_each(texts), prompted)
    )
    assert plain + 2 <= assisted <= prompted
    assert prompted >= 10
    assert sum(receipt.will_decode for receipt in mark.receipts) == plain
    expected = sum(receipt.chance_with_model for receipt in mark.receipts)
    assert expected == pytest.approx(assisted, abs=3.5)


def test_a_model_with_another_tokenizer_adds_evidence(ordinary):
    key, texts, mark = ordinary
    plain, assisted = (
        sum(map(partial(evidence_for, Detector(key, assist=assist)), texts, mark.response_marks))
        for assist in (None, ModelAssist(GPT2))
    )
    assert assisted > 1.15 * plain


def test_a_batch_gives_the_predictions_of_single_passes():
    assist = ModelAssist(tiny_llama())
    passages = [Passage([1, 2, 3], [*range(40, 70)]), Passage([4], [*range(30)]), Passage([1], [7])]
    for together, passage in zip(assist.predict(passages), passages, strict=True):
        (alone,) = assist.predict([passage])
        assert together.own == pytest.approx(alone.own, abs=1e-4)
        assert together.top_ids[:, 0].tolist() == alone.top_ids[:, 0].tolist()


@pytest.mark.parametrize("runner", [(), ("--ray",)], ids=["cores", "ray"])
def test_a_scan_with_a_model(ordinary, tmp_path, monkeypatch, runner):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    key, texts, mark = ordinary
    key.save(tmp_path / "key.json")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, texts)))
    options = "--key", "key.json", "--out", "out", "--assist", SMOL, *runner
    subprocess.run(
        [sys.executable, "-m", "covert_logits", "scan", "rows.jsonl", *options],
        cwd=tmp_path,
        check=True,
    )
    found = [json.loads(line)["payload"] for line in (tmp_path / "out").read_text().splitlines()]
    right = sum(payload == row for row, payload in enumerate(found))
    assert right == 12 - found.count(None) > sum(receipt.will_decode for receipt in mark.receipts)


def test_receipts_tell_a_weak_answer_from_a_strong_one(smol, key, detector):
    model, tokenizer = smol
    inputs = encode_prompts(
        tokenizer, ["Write a long, strange story.", "Reply with one word: yes."]
    )
    mark = CovertLogitsProcessor(key, [1, 2], seed=0)
    rows = generate(model, tokens=160, inputs=inputs, min_new_tokens=0, logits_processor=[mark])
    texts = tokenizer.batch_decode(rows, skip_special_tokens=True)
    assert [detector.detect(text).payload for text in texts] == [1, None]
    assert [receipt.will_decode for receipt in mark.receipts] == [True, False]
