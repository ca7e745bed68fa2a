"""Error rates at loose alphas, where they can be counted."""

from dataclasses import replace

import numpy as np
import pytest

from covert_logits import Detector
from covert_logits.detection import budget
from covert_logits.detection.decoding import certify
from covert_logits.detection.decoding.propose import Proposer, Scope
from covert_logits.detection.pairs import Pairs, Stretches, all_pairs, stretches_in
from covert_logits.detection.plain import plain_units
from covert_logits.detection.receipts import receipt_for
from covert_logits.detection.windows import windows
from covert_logits.format.message import ResponseMark

from .support import ROOT, assert_calibrated, embed, human_text, marked_ids, reseeded, seeded_key
from .toy_assistants import ErraticAssist

REPETITIVE = {
    "one line": "All work and no play makes Jack a dull boy.\n" * 30,
    "log": "".join(
        f"10:0{i % 7}:1{i % 3} INFO worker {i % 4} GET /health 200\n" for i in range(12)
    ),
    "table": "".join(f"| {i % 5} | item | {i % 3}.00 | yes |\n" for i in range(25)),
    "licence": (ROOT / "LICENSE").read_text()[:1500],
}


def p_values_over_keys(key, ids_of, count, **options):
    return [
        Detector(reseeded(key, seed), **options).detect(ids_of(seed)).p_value
        for seed in range(count)
    ]


@pytest.fixture(scope="module")
def human(key):
    return key.vocabulary.encode(human_text())


@pytest.mark.parametrize(
    "settings", [{}, {"presence_bits": 128}, {"payload_bits": 4, "nonce_bits": 0}], ids=str
)
def test_false_marks_on_human_text(human, settings):
    key = seeded_key(**settings)
    assert_calibrated(p_values_over_keys(key, lambda i: human[i * 20 :][: 30 + i % 200], 3000))


@pytest.mark.parametrize("kind", REPETITIVE)
def test_false_marks_on_repetitive_text(key, kind):
    ids = key.vocabulary.encode(REPETITIVE[kind])
    assert_calibrated(p_values_over_keys(key, lambda seed: ids, 1000))


def test_control_scoring_a_repeated_context_again_is_noticed(key, monkeypatch):
    def repeated_pairs(*arguments):
        found = stretches_in(*arguments)
        pairs = Pairs(*(column.repeat(4) for column in found.pairs[:4]))
        return Stretches(pairs, 4 * found.bounds)

    monkeypatch.setattr("covert_logits.detection.search.stretches_in", repeated_pairs)
    ids = key.vocabulary.encode(REPETITIVE["one line"])
    with pytest.raises(AssertionError):
        assert_calibrated(p_values_over_keys(key, lambda seed: ids, 200))


def test_wrong_payloads_on_marked_text_that_is_too_short(key):
    wrong = []
    for seed in range(2000):
        own = reseeded(key, seed)
        found = Detector(own, alpha=0.1).detect(marked_ids(own, seed, 14 + seed % 20, seed))
        wrong.append(1.0 if found.payload in (None, seed) else found.p_value)
    assert_calibrated(wrong)


def certified_near_misses(key, alpha):
    detector = Detector(key, alpha=alpha)
    candidates = [1000 ^ (1 << bit) for bit in range(32)] + [999, 1001, 1002]
    found = [
        detector.detect(marked_ids(key, 1000, 600, s, 200), candidates=candidates)
        for s in range(30)
    ]
    return sum(result.verdict == "recovered" for result in found)


def test_near_miss_candidates_are_not_certified(key):
    assert certified_near_misses(key, 1e-3) == 0


def test_control_certifying_on_code_bits_accepts_near_misses(key, monkeypatch):
    def on_code_bits(certifier, proposals, pairs, *_):
        rows, size = proposals.log_shares.shape
        sums = certify.stream_sums(certifier.codebook.code_key, pairs, key.code_bits // 32)
        patterns = np.array([*map(certifier.codebook.patterns, proposals.messages)])
        scores = certify.pattern_scores(patterns, sums) * (key.seal_bits / key.code_bits) ** 0.5
        return np.arange(rows * size).reshape(rows, size), scores

    monkeypatch.setattr(certify.Certifier, "_finalists", on_code_bits)
    assert certified_near_misses(key, 1e-3) > 15


def search_everything(key, count):
    """Long damaged documents, each against a ring of three keys."""
    p_values = []
    for seed in range(count):
        text = human_text()[seed * 700 :][:5000].lower().replace(". ", ".\u200b ").replace("'", "’")
        ring = [reseeded(key, (seed, i)) for i in range(3)]
        p_values.append(Detector(ring).detect(text).p_value)
    return p_values


def test_the_bound_holds_over_all_windows_views_and_keys(key):
    assert_calibrated(search_everything(key, 200))


def test_control_searching_for_free_is_noticed(key, monkeypatch):
    def free_windows(length):
        return replace(found := windows(length), shares=np.ones(len(found)))

    monkeypatch.setattr("covert_logits.detection.search.windows", free_windows)
    with pytest.raises(AssertionError):
        assert_calibrated(search_everything(key, 50))


def test_the_bound_holds_with_any_assistant(key, human):
    ids_of = lambda i: human[i * 50 :][:80]  # noqa: E731
    assert_calibrated(p_values_over_keys(key, ids_of, 200, assist=ErraticAssist()))


def test_the_bound_holds_for_pooled_replies_that_repeat_each_other(key):
    p_values = []
    for seed in range(300):
        own = reseeded(key, seed)
        replies = [marked_ids(own, 7, 12, seed + i % 2) for i in range(6)]
        found = Detector(own, alpha=0.1).pool(replies, candidates=[5, 6, 8])
        p_values.append(found.p_value if found.payload is not None else 1.0)
    assert_calibrated(p_values)


def pooled_human_replies(key, human, count, candidates):
    """Three unmarked replies, one of them twice, against a ring of six keys."""
    p_values = []
    for seed in range(count):
        replies = [human[seed * 90 + 30 * (i % 3) :][:30] for i in range(4)]
        detector = Detector([reseeded(key, (seed, i)) for i in range(6)])
        p_values.append(detector.pool(replies, candidates=candidates).p_value)
    return p_values


@pytest.mark.parametrize(("candidates", "count"), [(None, 40), ([5, 6, 8], 500)])
def test_false_marks_on_pooled_human_text(key, human, candidates, count):
    assert_calibrated(pooled_human_replies(key, human, count, candidates))


@pytest.mark.parametrize(("candidates", "count"), [(None, 40), ([5, 6, 8], 100)])
def test_control_pooling_with_a_share_of_1_is_noticed(key, human, monkeypatch, candidates, count):
    monkeypatch.setattr(budget, "key_share", lambda keys: 1.0)
    monkeypatch.setattr(budget, "pooling_shares", lambda by_nonce: budget.PoolingShares(1, 1, 1))
    with pytest.raises(AssertionError):
        assert_calibrated(pooled_human_replies(key, human, count, candidates))


def candidates_in_human_text(key, human, count):
    return [
        Detector(reseeded(key, seed)).detect(human[seed * 20 :][:70], candidates=range(9)).p_value
        for seed in range(count)
    ]


CANDIDATE_KEYS = [{}, {"nonce_bits": 0}, {"payload_bits": 4, "nonce_bits": 0}]


@pytest.mark.parametrize("settings", CANDIDATE_KEYS, ids=str)
def test_false_marks_with_candidates(human, settings):
    assert_calibrated(candidates_in_human_text(seeded_key(**settings), human, 2000))


@pytest.mark.parametrize("settings", CANDIDATE_KEYS, ids=str)
def test_control_giving_each_candidate_the_whole_budget_is_noticed(human, monkeypatch, settings):
    propose = Proposer.propose

    def for_free(*arguments):
        found = propose(*arguments)
        return found._replace(log_shares=np.where(np.isfinite(found.log_shares), 0, -np.inf))

    monkeypatch.setattr(Proposer, "propose", for_free)
    with pytest.raises(AssertionError):
        assert_calibrated(candidates_in_human_text(seeded_key(**settings), human, 200))


def guesses_tested_again(key, human, count, guess_of):
    p_values = []
    for seed in range(count):
        detector, ids = Detector(reseeded(key, seed)), human[seed * 30 :][:120]
        p_values.append(detector.detect(ids, candidates=[guess_of(detector, ids)]).p_value)
    return p_values


@pytest.mark.parametrize("nonce_bits", [0, 8])
def test_a_guess_cannot_certify_itself(human, nonce_bits):
    def guess_of(detector, ids):
        return detector.detect(ids).unverified_guess

    assert_calibrated(
        guesses_tested_again(seeded_key(nonce_bits=nonce_bits), human, 1000, guess_of)
    )


def test_control_a_guess_that_has_seen_its_seal_is_noticed(human):
    def best_total(detector, ids):
        (certifier,), key = detector.certifiers, detector.keys[0]
        pairs = all_pairs(plain_units(key.vocabulary, ids), key.rules.contexts)
        checked = certifier.check(pairs, 1.0, Scope(256))
        return certifier.codebook.payloads(checked.messages)[checked.z.argmax()]

    with pytest.raises(AssertionError):
        assert_calibrated(guesses_tested_again(seeded_key(nonce_bits=0), human, 100, best_total))


def test_text_without_any_choice_never_gives_a_payload(key, human):
    def forced(ids):
        return np.where(np.arange(49152) == human[len(ids)], 0, -np.inf)

    mark = ResponseMark.seeded(key, 5, 0)
    ids = embed(key, mark, forced, 200)
    assert Detector(key).detect(ids).verdict == "not_found"
    receipt = receipt_for(Detector(key), ids, mark)
    assert not receipt.will_decode
    assert receipt.evidence_bits < 10
