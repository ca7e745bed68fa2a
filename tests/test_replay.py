"""A reader that is told the writer's lookahead, and runs it again along the text."""

import hashlib
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from covert_logits import AssistError, Detector
from covert_logits.arithmetic import fold
from covert_logits.detection import pooling
from covert_logits.detection.assistance import replay, source, weightings
from covert_logits.detection.assistance.directions import rotate
from covert_logits.detection.assistance.protocol import Passage, Predictions, as_messages
from covert_logits.detection.decoding import ratio
from covert_logits.detection.decoding.scores import message_scores
from covert_logits.detection.pairs import all_pairs, pairs_in
from covert_logits.detection.readings import tokenized_views
from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.format.prf import new_tile
from covert_logits.lookahead.formulas import normal_score
from covert_logits.lookahead.host import on_host
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.tree import Tree
from covert_logits.pick.cpu import pair_tails
from covert_logits.pick.state import History
from covert_logits.pick.torch_picker import TorchPicker
from covert_logits_hf import Lookahead, ModelAssist, Watermark
from covert_logits_hf.lookahead import LookaheadOptions

from .support import DATA, GPT2, SMOL, assert_calibrated, reseeded, seeded_key
from .tiny_models import tiny_llama
from .toy_assistants import ToyModel, words
from .toy_lookahead import (
    QUESTION,
    TEXTS,
    ErraticReplayer,
    RememberingToy,
    ReplayingToy,
    answers,
    key,
)


def readings(ids, assist):
    weights = source.AssistedWeights(assist, [key()], as_messages(QUESTION))
    return weights.weigh([tokenized_views(ids, key().vocabulary)])[0]


@pytest.mark.parametrize("depth", [1, 3])
def test_its_rotations_give_the_writers_table(depth):
    """The writer is led along a given text, with trees whose pairs recur."""
    ids, assist = answers(0)[0][1][:60], ErraticReplayer(depth)
    (trees,) = assist.trees([Passage([], ids)], key(), 1, 1)
    picker = TorchPicker(key(), 1, torch.device("cpu"))
    slot, rule = picker.start({0: ResponseMark(0, 0, b"")}), LookaheadRule(picker, depth)
    logits = torch.full((1, 4000), -torch.inf).index_fill(1, torch.tensor(ids[:9]), 0)
    for step in range(len(ids)):
        tree = Tree._make(torch.from_numpy(part[step : step + 1]) for part in trees)
        rule.pick(logits, slot, tree, History(torch.tensor([ids]), slot * 0, slot * 0 + step))
    written = dict(zip(*(part.flatten().tolist() for part in rule.memory()), strict=True))
    del written[0]

    reading = readings(ids, assist)[-1]
    pairs = all_pairs(reading.weighted, key().rules.contexts)
    tails = np.empty(len(pairs.units))
    pair_tails(picker.backend.arrays, 0, new_tile(), pairs.contexts, pairs.units, tails)
    directions = reading.effort.trusts[0].directions_for(pairs)
    scores = rotate(np.array([normal_score(tail) for tail in tails]), *directions)
    read = dict(zip(fold(pairs.contexts, pairs.units).tolist(), scores, strict=True))
    raced = written.keys() & fold(pairs.contexts, pairs.units)[pairs.chances > 0].tolist()
    assert len(read) == len(scores) > len(raced) > 20
    assert [read[name] for name in raced] == pytest.approx([written[n] for n in raced], abs=1e-4)


def evidence(depth, assist, which):
    """The mean z of the linear score, and the mean bits of the ratio's seal."""
    codebook, found = Codebook(key()), []
    for mark, ids in answers(depth):
        message, reading = mark.message(codebook), readings(ids, assist)[which]
        pairs = all_pairs(reading.weighted, key().rules.contexts)
        z = message_scores(codebook, pairs, message) @ pairs.weights / np.linalg.norm(pairs.weights)
        race = ratio.Race(codebook, pairs, reading.effort.trusts[0])
        found.append((z, race.log_ratios(message)[0] / math.log(2)))
    return np.mean(found, 0)


@pytest.mark.parametrize("depth", [1, 3])
def test_it_finds_as_much_as_plain_text_has(depth):
    plain, guessed = (
        evidence(0, RememberingToy(), 0),
        evidence(depth, RememberingToy(), 1 + depth // 3),
    )
    replayed = evidence(depth, ReplayingToy(depth), -1)
    assert replayed == pytest.approx(plain, rel=0.12)
    assert replayed[1] > 1.2 * guessed[1]


def test_it_decodes_what_the_guessed_readings_miss():
    texts = [ids[:90] for _, ids in answers(3)]
    found = [
        [one.payload for one in Detector(key(), assist=assist).detect_each(texts, prompt=QUESTION)]
        for assist in (RememberingToy(), ReplayingToy(3))
    ]
    guessed, replayed = (np.equal(payloads, range(TEXTS)).sum() for payloads in found)
    assert replayed >= guessed + 3
    assert all(payload in (None, i) for i, payload in enumerate(found[1]))


@pytest.mark.parametrize("assist", [RememberingToy(), ReplayingToy(3)], ids=["guessed", "replayed"])
def test_pooling_reads_lookahead_too(monkeypatch, assist):
    def bits():
        detector = Detector(key(), assist=assist)
        options = {"candidates": range(TEXTS), "prompt": QUESTION}
        return -np.log2([detector.pool([ids], **options).p_value for _, ids in answers(3)]).mean()

    found, of_best_view = bits(), pooling._of_best_view
    monkeypatch.setattr(pooling, "_of_best_view", lambda readings: of_best_view(readings[:1]))
    assert found > bits() + 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [1, 2, 200])
def test_a_text_without_choices_is_read(length):
    class Certain(ErraticReplayer):
        def _predict(self, context, ids):
            top = np.tile([0.0, -99], (len(ids), 1))
            return Predictions(top[:, 0], np.column_stack([ids, np.add(ids, 1)]), top)

    ids = ToyModel().answer(key(), None, length)
    assert not Detector(key(), assist=Certain(2)).detect(ids, prompt=QUESTION).is_marked


def test_a_signature_after_the_answer_costs_little():
    def bits(assist, after):
        detector = Detector(key(), assist=assist)
        texts = [ids[:100] + after for _, ids in answers(1)]
        found = detector.detect_each(texts, prompt=QUESTION, candidates=range(TEXTS))
        return -np.log2([one.p_value for one in found]).mean()

    assist = ReplayingToy(1)
    assist.settings = replace(assist.settings, temperature=1, top_p=0.99)
    assert bits(assist, words()[:12].tolist()) > bits(assist, []) - 1.5 > 15


def p_values_over_keys(count):
    for seed in range(count):
        own = reseeded(key(), seed)
        ids = ToyModel().answer(own, None, 20 + seed % 15, seed, QUESTION)
        detector = Detector(own, alpha=0.1, assist=ErraticReplayer(2))
        yield detector.detect(ids, prompt=QUESTION).p_value


@pytest.fixture
def short_lists(monkeypatch):
    monkeypatch.setattr(weightings, "_LIST_FACTOR", 1)
    monkeypatch.setattr(weightings, "_LOOKAHEAD_LIST_FACTOR", 1)


def test_the_bound_holds_whatever_the_trees_are(short_lists):
    assert_calibrated(list(p_values_over_keys(300)))


def test_control_pairs_that_count_twice_are_noticed(short_lists, monkeypatch):
    monkeypatch.setattr(
        replay, "_distinct", lambda pairs: pairs.only(pairs.owners.argsort().repeat(2))
    )
    with pytest.raises(AssertionError):
        assert_calibrated(list(p_values_over_keys(60)))


@pytest.mark.parametrize("window", [(0, 2), (5, 7)])
def test_a_wrong_message_has_a_ratio_of_1_on_average(window):
    reading = readings(answers(0)[0][1][:30], ErraticReplayer(2))[-1]
    codebook, pairs = Codebook(key()), pairs_in(reading.weighted, key().rules.contexts, *window)
    race = ratio.Race(codebook, pairs, reading.effort.trusts[1])
    ratios = np.exp(race.log_ratios(codebook.messages(range(10_000), [0])))
    assert ratios.std() > 0.1
    assert ratios.mean() == pytest.approx(1, abs=3.5 * ratios.std() / len(ratios) ** 0.5)


@pytest.mark.parametrize("budget", [None, 0.5])
def test_a_model_sees_the_trees_that_generate_saw(monkeypatch, budget):
    model, seen, pick = tiny_llama(len(key().vocabulary)), [], LookaheadRule.pick
    model.get_output_embeddings().weight.data *= 2
    lookahead, settings = Lookahead.from_model(model, depth=3, budget=budget), (0.5, 0.8)
    monkeypatch.setattr(LookaheadRule, "pick", lambda *given: seen.append(given[3]) or pick(*given))
    options = {"temperature": settings[0], "top_p": settings[1], "top_k": 50, "do_sample": True}
    mark, prompt = Watermark(key(), 1, seed=0, lookahead=lookahead), [5, 6, 7]
    made = model.generate(
        torch.tensor([prompt]), max_new_tokens=30, watermarking_config=mark, **options
    )
    passages = [Passage([9] * 6, [8] * 33), Passage(prompt, made[0, len(prompt) :].tolist())]
    _, found = ModelAssist(model, lookahead=lookahead).trees(passages, key(), *settings)

    assert len(found.candidates) == len(seen) == 30 > seen.count(None)
    for step, tree in enumerate(seen):
        assert found.candidate_probabilities[step].any() == (tree is not None)
        for whole, part in zip(found, on_host(tree), strict=True) if tree else ():
            same = whole[step][tuple(map(slice, part.shape[1:]))]
            raced = tree.candidate_probabilities[0].numpy() > 0
            assert same[raced] == pytest.approx(part[0][raced], abs=1e-3)


def test_records_tell_heads_apart_by_their_content():
    path = DATA / "heads-v2.safetensors"
    for lookahead in LookaheadOptions(1, path, None), Lookahead.from_heads(tiny_llama(512), path):
        stated = ModelAssist(SMOL, lookahead=lookahead).settings.lookahead
        assert hashlib.sha256(path.read_bytes()).hexdigest() in stated


def test_another_tokenizer_cannot_replay(smol):
    model, tokenizer = smol
    assist = ModelAssist(model, tokenizer=tokenizer, lookahead=Lookahead.from_model(model))
    with pytest.raises(AssistError, match="another tokenizer"):
        Detector(seeded_key(GPT2), assist=assist).detect("A text that nothing explains.")
    with pytest.raises(AssistError, match="takes a Lookahead"):
        ModelAssist(SMOL, lookahead=3)
