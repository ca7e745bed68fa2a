"""The shares of alpha add up to at most 1: at each level, and over the tests that really run."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import Detector
from covert_logits.detection import budget, pooling
from covert_logits.detection.certify import Certifier
from covert_logits.detection.windows import windows

from .support import ErraticAssist, human_text, reseeded

WHOLE = pytest.approx(1, abs=1e-9)


@given(st.integers(1, 50), st.integers(1, 300_000), st.booleans())
def test_each_level_shares_out_exactly_the_whole(count, length, flag):
    assert count * budget.key_share(count) == WHOLE
    assert sum(budget.view_shares(count)) == WHOLE
    assert sum(window.share for window in windows(length)) == WHOLE
    assert sum(budget.claim_shares(flag)) == WHOLE
    assert sum(budget.pooling_shares(flag)) == WHOLE


@pytest.fixture
def spent(monkeypatch):
    """The share of every test that runs."""
    shares, check, checks = [], Certifier.check, pooling._checks

    def recorded_check(certifier, pairs, share, *arguments, **options):
        shares.append(share)
        return check(certifier, pairs, share, *arguments, **options)

    def recorded_pooling(*arguments):
        found = list(checks(*arguments))
        shares.extend(math.exp(-100 - nonce_by_nonce.log_p[0]) for nonce_by_nonce in found[1:])
        return found

    monkeypatch.setattr(Certifier, "check", recorded_check)
    monkeypatch.setattr(pooling, "_checks", recorded_pooling)
    monkeypatch.setattr(pooling, "_pooled_test", lambda *_: (np.zeros((1, 2), np.uint32), -100.0))
    return shares


@pytest.mark.parametrize("assist", [None, ErraticAssist()], ids=["plain", "assisted"])
@pytest.mark.parametrize("candidates", [None, [1, 2]])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_whole_search_spends_at_most_alpha(key, spent, assist, candidates, pooled):
    text = human_text()[:3000].lower().replace(". ", ".\u200b ").replace("'", "’")
    detector = Detector([reseeded(key, seed) for seed in range(3)], assist=assist)
    if pooled:
        detector.pool([text[:300], text[300:600]], candidates=candidates)
    else:
        detector.detect(text, candidates=candidates)
    assert len(spent) >= 6
    assert 0.99 < sum(spent) < 1 + 1e-9
