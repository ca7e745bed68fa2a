"""Reading with a model. A toy one gives statistics over keys; `test_real_model` has real ones."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covert_logits import CovertLogitsError, Detector, InputError
from covert_logits.detection import budget
from covert_logits.detection.assistance import weightings
from covert_logits.detection.assistance.alignment import Choices, aligned, spelling
from covert_logits.detection.assistance.passages import predict_texts
from covert_logits.detection.assistance.sampling import StatedSettings, fitted, sampled
from covert_logits.detection.decoding import ratio
from covert_logits.detection.decoding.propose import Proposal
from covert_logits.detection.pairs import Pairs
from covert_logits.format.message import Codebook

from .support import GPT2, assert_calibrated, human_text, marked_ids, reseeded, seeded_key
from .toy_assistants import ErraticAssist, ToyModel

QUESTION = "Why?"


@pytest.fixture(scope="module")
def key():
    return seeded_key(for_server=True)


@pytest.fixture
def toy():
    return ToyModel()


def test_each_reader_recovers_more_than_the_one_before(key, toy):
    found = {"key": 0, "linear": 0, "ratio": 0}
    for payload in range(24):
        ids = toy.answer(key, payload, 110, payload, QUESTION)
        found["key"] += Detector(key).detect(ids).payload == payload
        found["ratio"] += Detector(key, assist=toy).detect(ids, prompt=QUESTION).payload == payload
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ratio.Race, "log_ratios", lambda _, messages: np.zeros(len(messages)))
            linear = Detector(key, assist=toy).detect(ids, prompt=QUESTION)
            found["linear"] += linear.payload == payload
    assert found["key"] < found["linear"] <= found["ratio"] - 5, found


def test_a_wrong_prompt_and_wrong_settings_cost_little(key, toy):
    toy.settings = StatedSettings(temperature=0.2, top_p=0.5)
    for payload in range(6):
        ids = toy.answer(key, payload, 200, payload)
        assert Detector(key, assist=toy).detect(ids, prompt="Not asked").payload == payload
        ids = toy.answer(key, payload, 190, payload, QUESTION)
        messages = [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": "Logged."},
        ]
        assert Detector(key, assist=toy).detect(ids, prompt=messages).payload == payload


def test_a_weak_span_is_found_in_a_damaged_document_with_one_run_for_a_ring(key, toy):
    answer = key.vocabulary.decode(toy.answer(key, 77, 260))
    before, damaged = human_text()[:4000], answer.replace("e", "e\u200b")
    document, ring = before + damaged + " " + before, [reseeded(key, 1), key]
    assert Detector(ring).detect(document).payload is None
    (span,) = Detector(ring, assist=toy).detect(document).spans
    assert span.payload == 77
    assert abs(span.start - len(before)) + abs(span.end - len(before + damaged)) < len(damaged) / 4
    (passages,) = toy.calls
    assert sum(len(ids) for _, ids in passages) == len(
        key.vocabulary.encode(before + answer + " " + before)
    )


def test_the_model_runs_only_on_what_the_key_leaves_unexplained(key, toy):
    detector, strong = Detector(key, assist=toy), marked_ids(key, 5, 120)
    weak = [toy.answer(key, payload, 170, payload, QUESTION) for payload in (6, 7)]
    found = detector.detect_each([strong, *weak, [], weak[0]], prompt=QUESTION)
    assert [one.payload for one in found] == [5, 6, 7, None, 6]
    assert [[ids for _, ids in passages] for passages in toy.calls] == [weak]
    both = Detector(key, assist=toy).detect(strong + toy.answer(key, 8, 260))
    assert [span.payload for span in both.spans] == [5, 8]


@pytest.mark.parametrize("nonce_bits", [0, 8])
def test_weak_replies_pool_with_one_run_of_the_model(toy, nonce_bits):
    key = seeded_key(nonce_bits=nonce_bits)
    if nonce_bits:
        candidates, replies = range(100), [toy.answer(key, 9, 50, seed) for seed in range(8)]
    else:  # one payload gives one text, so these are its pieces
        candidates, whole = None, toy.answer(key, 9, 280)
        replies = [whole[start : start + 56] for start in range(0, 280, 56)]
    plain = Detector(key).pool(replies, candidates=candidates)
    assisted = Detector(key, assist=toy).pool(replies, candidates=candidates)
    assert (plain.payload, assisted.payload, len(toy.calls)) == (None, 9, 1)


def errors_over_keys(key, assist, count, *, marked, prompt=QUESTION):
    """p-values of false marks, or of wrong payloads in text that is too weak for its own."""
    p_values = []
    for seed in range(count):
        own = reseeded(key, seed)
        ids = ToyModel().answer(own, 3 if marked else None, 20 + seed % 15, seed, prompt)
        found = Detector(own, alpha=0.1, assist=assist).detect(ids, prompt=prompt)
        p_values.append(1.0 if marked and found.payload in (None, 3) else found.p_value)
    return p_values


@pytest.fixture
def short_lists(monkeypatch):
    monkeypatch.setattr(weightings, "_LIST_FACTOR", 1)
    monkeypatch.setattr(weightings, "_LOOKAHEAD_LIST_FACTOR", 1)


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "another payload"])
@pytest.mark.parametrize("assist", [ToyModel, ErraticAssist])
def test_the_bound_holds_with_a_prompt(key, short_lists, assist, marked):
    assert_calibrated(errors_over_keys(key, assist(), 500, marked=marked))


def test_the_bound_holds_with_the_long_list(key, toy):
    assert_calibrated(errors_over_keys(key, toy, 80, marked=False, prompt=None))


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "another payload"])
def test_control_a_ratio_that_counts_code_bits_is_noticed(
    key, toy, short_lists, monkeypatch, marked
):
    tables = ratio._tables

    def undivided(*arguments):
        whole, averaged = tables(*arguments)
        return whole, np.ones_like(averaged)

    monkeypatch.setattr(ratio, "_tables", undivided)
    with pytest.raises(AssertionError):
        assert_calibrated(errors_over_keys(key, toy, 60, marked=marked))


def test_control_sources_and_scores_for_free_are_noticed(key, toy, short_lists, monkeypatch):
    monkeypatch.setattr(budget, "source_shares", lambda names: [1.0] * len(names))
    monkeypatch.setattr(
        budget, "weighting_shares", lambda replays: budget.WeightingShares(*[1.0] * 4)
    )
    monkeypatch.setattr(budget, "score_shares", lambda ratios: [1.0] * (1 + ratios))
    with pytest.raises(AssertionError):
        assert_calibrated(errors_over_keys(key, toy, 200, marked=False))


@pytest.mark.parametrize("trust", [weightings._SURE, weightings._UNSURE])
@pytest.mark.parametrize("settings", [{"for_server": True}, {"presence_bits": 64}], ids=str)
def test_a_wrong_message_has_a_ratio_of_1_on_average(trust, settings):
    codebook, columns = Codebook(seeded_key(**settings)), np.arange(1, 6)
    weights, chances = np.float32([1, -1, -1, 1, -1]), np.array([0.5, 0.3, 0.2, 0.7, 0.3])
    pairs = Pairs(columns, columns, weights, np.array([0, 0, 0, 1, 1]), chances)
    ratios = np.exp(
        ratio.Race(codebook, pairs, trust).log_ratios(codebook.messages(range(20_000), [0]))
    )
    assert ratios.std() > 0.3
    assert ratios.mean() == pytest.approx(1, abs=3.5 * stats.sem(ratios))


def test_reranking_keeps_each_parts_budget_and_sees_no_seal(key):
    codebook, columns = Codebook(key), np.arange(1, 41)
    pairs = Pairs(columns, columns, np.ones(40, np.float32), columns, np.full(40, 0.3))
    shares = np.random.default_rng(0).dirichlet(np.ones(200))
    proposal = Proposal(codebook.messages(range(200), [0]), np.log(shares), listed=120)
    reranked = np.exp(ratio.Race(codebook, pairs, weightings._SURE).reranked(proposal).log_shares)
    assert reranked != pytest.approx(shares)
    assert (reranked[:120].sum(), reranked.sum()) == pytest.approx((shares[:120].sum(), 1))
    codebook.seal_master = codebook.seal_master + 1
    again = ratio.Race(codebook, pairs, weightings._SURE).reranked(proposal)
    assert np.exp(again.log_shares).tolist() == reranked.tolist()


@pytest.mark.parametrize("settings", [(0.4, 0.9), (0.7, 0.8), (1.0, 1.0)])
def test_the_settings_are_read_off_the_text(settings):
    rng = np.random.default_rng(0)
    logits = -np.sort(-2 * rng.standard_normal((500, 12)))
    top = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    chances = np.exp(top / settings[0])
    chances /= chances.sum(1, keepdims=True)
    chances *= chances.cumsum(1) - chances < settings[1]
    picked = (chances / rng.exponential(size=chances.shape)).argmax(1)
    own = top[np.arange(500), picked]
    assert fitted(own, top, StatedSettings(1.5, 0.5)) == pytest.approx(settings, abs=0.11)
    expected = chances[np.arange(500), picked] / chances.sum(1)
    assert sampled(own, top, *settings).own == pytest.approx(expected, rel=0.02)


@given(st.integers(4, 60), st.integers(1, 70), st.lists(st.integers(1, 200), max_size=3))
def test_any_text_is_predicted_whole_within_the_models_limit(limit, opening, lengths):
    toy, texts = ToyModel(), [np.arange(length) for length in lengths]
    toy.max_length = limit
    found = predict_texts(toy, [1] * opening, texts)
    assert [len(one.own) for one in found] == lengths
    assert all(0 < len(context) <= limit - len(ids) for context, ids in toy.calls[0])


def test_another_tokenizers_probabilities_are_aligned_by_characters():
    # Theirs: "un", "usual", "cats". Ours: "unusual", "cat", "s".
    units = np.array([[1, 7, 8], [2, 0, 0], [3, 21, 9]])
    theirs = Choices(units, np.array([[0.5, 0.3, 0.2], [0.4, 0, 0], [0.6, 0.3, 0.1]]))
    ours, known = np.array([20, 21, 22]), np.array([7, 9, 20, 21, 22])
    found = aligned(theirs, np.array([2, 7, 12]), ours, np.array([7, 11, 12]), known)
    assert found.probabilities == pytest.approx(
        np.array([[0.2, 0.3, 0], [0.6, 0, 0.1], [0.9, 0, 0]])
    )


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"], max_codepoint=0x2FFFF)))
def test_a_spelling_ends_each_token_inside_the_text(text):
    vocabulary = seeded_key(GPT2).vocabulary
    spelled, ends = spelling(vocabulary.encode(text), vocabulary)
    assert (spelled, max(ends, default=0)) == (text, len(text))


def test_a_miss_says_what_to_try_next(key, toy):
    def advice(detector, text=human_text()[:600], **options):  # noqa: B008
        return " ".join(detector.detect(text, **options).advice)

    assert "--assist" in advice(Detector(key))
    assert "--ledger" in advice(Detector(key))
    assert "--assist" not in advice(Detector(key), "Hi.") + advice(Detector(key, assist=toy))
    assert "--prompt" in advice(Detector(key, assist=toy))
    assert "--prompt" not in advice(Detector(key, assist=toy), prompt=QUESTION)
    assert "--depth" in advice(Detector(key, assist=toy))
    assert "--since" not in advice(Detector(key), candidates=[1])
    assert "--ledger" not in advice(Detector(key, issued={}))
    assert "--pool" in advice(Detector(seeded_key()))
    assert "--pool" not in advice(Detector(key))
    assert "alone" in Detector(key).pool([marked_ids(key, p, 20) for p in (1, 2)]).advice[0]
    assert (
        Detector(key, assist=ErraticAssist()).detect("The capital of France is Paris.").verdict
        == "too_short"
    )
    assert not advice(Detector(key), marked_ids(key, 1, 90))


@pytest.mark.parametrize("prompt", ["", " ", [], ["Hi"], [{"content": "Hi"}], 7])
def test_a_bad_prompt_raises(key, toy, prompt):
    with pytest.raises(InputError, match="list of messages"):
        Detector(key, assist=toy).detect("Some text.", prompt=prompt)


def test_a_prompt_without_an_assistant_and_bad_settings_raise(key):
    with pytest.raises(InputError, match="assist"):
        Detector(key).detect("Some text.", prompt=QUESTION)
    for settings in ({"temperature": 0}, {"temperature": math.nan}, {"top_p": 1.5}):
        with pytest.raises(CovertLogitsError, match=next(iter(settings))):
            StatedSettings(**settings)


def test_a_pool_keeps_a_strong_reply_among_unmarked_ones_in_any_order(toy):
    key = seeded_key()
    replies = [toy.answer(key, 9, 110, prompt=QUESTION)]
    replies += [toy.answer(key, None, 110, seed, QUESTION) for seed in range(3)]
    detector, options = Detector(key, assist=toy), {"candidates": [8, 9], "prompt": QUESTION}
    alone = detector.detect(replies[0], **options)
    for pooled in (detector.pool(order, **options) for order in (replies, replies[::-1])):
        assert pooled.payload == alone.payload == 9
        assert pooled.p_value < 30 * alone.p_value
