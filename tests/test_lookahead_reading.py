"""Assisted readers on text made with lookahead."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from covert_logits import Detector
from covert_logits.detection.assistance import source, weightings
from covert_logits.detection.assistance.directions import directions_of, guessed_directions
from covert_logits.detection.assistance.protocol import as_messages
from covert_logits.detection.decoding import ratio, unmixing
from covert_logits.detection.decoding.scores import message_scores
from covert_logits.detection.decoding.tails import evidence_bits
from covert_logits.detection.pairs import Pairs, all_pairs
from covert_logits.detection.readings import tokenized_views
from covert_logits.format.message import Codebook
from covert_logits.lookahead import weights as rule

from .support import fit
from .toy_lookahead import QUESTION, TEXTS, RememberingToy, answers, key

# Three positions, of which the second is nearly forced.
OWNERS, CHANCES = np.array([0, 0, 1, 1, 2, 2]), np.array([0.5, 0.4, 0.9, 0.1, 0.3, 0.7])


def readings(ids):
    weights = source.AssistedWeights(RememberingToy(), [key()], as_messages(QUESTION))
    return weights.weigh([tokenized_views(ids, key().vocabulary)])[0]


def evidence(depth):
    """[weightings, 2]: the mean bits of each one's linear score, and of its first ratio's seal."""
    codebook, found = Codebook(key()), []
    for mark, ids in answers(depth):
        message = mark.message(codebook)
        for reading in readings(ids):
            pairs = all_pairs(reading.weighted, key().rules.contexts)
            total = message_scores(codebook, pairs, message) @ pairs.weights
            race = ratio.Race(codebook, pairs, reading.effort.trusts[0])
            linear = evidence_bits(total / np.linalg.norm(pairs.weights))
            found.append((linear, race.log_ratios(message)[0] / math.log(2)))
    return np.reshape(found, (TEXTS, -1, 2)).mean(0)


def test_each_depth_is_read_best_by_its_own_weighting():
    plain, one, three = map(evidence, (0, 1, 3))
    for own, found in enumerate((plain, one, three)):
        assert found.argmax(0).tolist() == [own, own]
    assert min(one[1, 0], three[2, 0]) > 0.75 * plain[0, 0] > max(one[0, 0], three[0, 0])


def test_the_ratio_certifies_lookahead_text_better_than_linear_weights(monkeypatch):
    def certified_bits():
        detector = Detector(key(), assist=RememberingToy())
        found = [
            detector.detect(ids[:70], candidates=range(TEXTS), prompt=QUESTION)
            for _, ids in answers(1)
        ]
        return -np.log2([one.p_value for one in found]).mean()

    with_ratio = certified_bits()
    monkeypatch.setattr(ratio.Race, "log_ratios", lambda _, messages: np.zeros(len(messages)))
    assert with_ratio > certified_bits() + 1


def test_directions_have_the_rules_weights_and_end_where_the_text_left_them():
    def weight(path):
        return rule.CONTINUATION_WEIGHT * path**rule.PROBABILITY_POWER

    entries, weights = directions_of(OWNERS, CHANCES, np.ones((2, 6)), 3)
    first = dict(zip(entries[0, ::-1], weights[0, ::-1] / weights[0, 0], strict=True))
    expected = {0: 1, 2: weight(0.9), 3: weight(0.1), 4: weight(0.27), 5: weight(0.63)}
    assert first == pytest.approx(expected)
    assert np.linalg.norm(weights, axis=1) == pytest.approx(1)
    left = directions_of(OWNERS, CHANCES[[0, 1, 3, 2, 4, 5]], np.ones((2, 6)), 3)
    assert set(left.entries[0]) == {0, 2, 3}
    gap = directions_of(OWNERS * 2, CHANCES, np.ones((2, 6)), 3)
    assert gap.weights[:, 0].tolist() == [1, 1, 1]


def small_pairs():
    columns = np.arange(1, 7)
    return Pairs(columns, columns, np.ones(6, np.float32), OWNERS, CHANCES)


def assert_independent_binomials(bits):
    pairs = small_pairs()
    unmixed, rng = (
        unmixing.Unmixing(pairs, guessed_directions(3, pairs), 512, bits),
        np.random.default_rng(0),
    )
    keys = rng.integers(1 << 32, size=(10_000, 8), dtype=np.uint32)
    found = np.array([unmixed.seal_counts(rng.binomial(bits, 0.5, 6), key) for key in keys])
    law = dict(enumerate(stats.binom.pmf(range(bits + 1), bits, 0.5)))
    assert fit(found.ravel().tolist(), law) > 0.001
    assert np.abs(np.corrcoef(found.T) - np.eye(6)).max() < 0.04


@pytest.mark.parametrize("bits", [2, 32, 352])
def test_unmixed_seal_counts_are_independent_binomials(bits):
    assert_independent_binomials(bits)


def test_control_counts_that_are_not_spread_are_noticed(monkeypatch):
    monkeypatch.setattr(
        unmixing, "_uniforms", lambda key, block, _, units: np.full(len(units), 0.5)
    )
    with pytest.raises(AssertionError):
        assert_independent_binomials(2)


def test_control_directions_that_overlap_are_noticed(monkeypatch):
    def projected(scores, entries, weights):
        scores[entries[:, 0]] = (scores[entries] * weights).sum(1)
        return scores

    monkeypatch.setattr(unmixing, "rotate", projected)
    with pytest.raises(AssertionError):
        assert_independent_binomials(352)


@pytest.mark.parametrize("bits", [32, 352, 2048])
def test_every_count_becomes_its_normal_quantile(bits):
    counts = np.arange(bits // 2).repeat(3)
    uniforms = np.tile([2.0**-33, 0.5, 1 - 2.0**-33], bits // 2)
    found = unmixing._normals(counts, uniforms, *unmixing._cells(bits))
    tails = stats.binom.cdf(counts - 1, bits, 0.5) + uniforms * stats.binom.pmf(counts, bits, 0.5)
    assert np.isfinite(found).all()
    assert found[tails > 1e-280] == pytest.approx(stats.norm.ppf(tails[tails > 1e-280]), abs=1e-9)


@pytest.mark.parametrize("depth", weightings._LOOKAHEAD_DEPTHS)
def test_a_wrong_message_has_a_ratio_of_1_on_average(depth):
    codebook = Codebook(key())
    trust = weightings._AHEAD._replace(directions_for=partial(guessed_directions, depth))
    race = ratio.Race(codebook, small_pairs(), trust)
    ratios = np.exp(race.log_ratios(codebook.messages(range(20_000), [0])))
    assert ratios.std() > 0.3
    assert ratios.mean() == pytest.approx(1, abs=3.5 * stats.sem(ratios))
