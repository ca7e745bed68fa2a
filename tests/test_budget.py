"""The shares of alpha add up to at most 1: at each level, and over the tests that really run."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import Detector
from covert_logits.detection import budget, pooling
from covert_logits.detection.decoding.certify import Certifier
from covert_logits.detection.decoding.propose import Proposer, Scope
from covert_logits.detection.decoding.shortlist import Shortlist
from covert_logits.detection.windows import windows
from covert_logits.format.message import Codebook

from .support import human_text, reseeded, seeded_key
from .toy_assistants import ErraticAssist

WHOLE = pytest.approx(1, abs=1e-9)


@given(st.integers(1, 50), st.integers(1, 300_000), st.booleans())
def test_each_level_shares_out_exactly_the_whole(count, length, flag):
    assert count * budget.key_share(count) == WHOLE
    assert sum(budget.view_shares(count)) == WHOLE
    assert sum(window.share for window in windows(length)) == WHOLE
    assert sum(budget.claim_shares(flag)) == WHOLE
    assert sum(budget.pooling_shares(flag)) == WHOLE
    assert sum(budget.source_shares(["plain", "prompted", "assisted"][: 1 + count % 3])) == WHOLE
    assert sum(budget.weighting_shares(flag)) == sum(budget.shortlist_shares(flag)) == WHOLE
    assert sum(budget.score_shares(count - 1)) == WHOLE
    assert math.comb(length + 1, 2) * budget.stretch_share(length) == WHOLE


@pytest.fixture
def spent(monkeypatch):
    """The share of every test that runs."""
    shares, check, checks = [], Certifier.check_each, pooling._together

    def recorded_check(self, stretches, own, *rest):
        shares.extend(own)
        return check(self, stretches, own, *rest)

    def recorded_pooling(*arguments):
        found = list(checks(*arguments))
        shares.extend(math.exp(-100 - nonce_by_nonce.log_p[0]) for nonce_by_nonce in found[1:])
        return found

    monkeypatch.setattr(Certifier, "check_each", recorded_check)
    monkeypatch.setattr(pooling, "_together", recorded_pooling)
    monkeypatch.setattr(pooling, "_pooled_test", lambda *_: (np.zeros((1, 2), np.uint32), -100.0))
    return shares


@pytest.mark.parametrize(("assist", "prompt"), [(None, None), (ErraticAssist(), "Why?")])
@pytest.mark.parametrize("listed", [None, "candidates", "issued"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_whole_search_spends_at_most_alpha(key, spent, assist, prompt, listed, pooled):
    text = human_text()[:1500].lower().replace(". ", ".\u200b ").replace("'", "’")
    ring, numbers = [reseeded(key, seed) for seed in range(2)], np.uint32([[1, 0], [2, 0]])
    issued = {one.key_id: Shortlist.of(Codebook(one), numbers) for one in ring}
    detector = Detector(
        ring, alpha=1e-99, assist=assist, issued=issued if listed == "issued" else None
    )
    options = {"prompt": prompt, "candidates": [1, 2] if listed == "candidates" else None}
    if pooled:
        detector.pool([text[:300], text[300:600]], **options)
    else:
        detector.detect(text, **options)
    assert len(spent) >= 4
    assert 0.99 < sum(spent) < 1 + 1e-9


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("sift", [False, True])
@pytest.mark.parametrize("bits", [6, 12])
def test_the_listed_messages_share_at_most_the_whole(exclusive, sift, bits):
    codebook = Codebook(seeded_key(payload_bits=bits, nonce_bits=0))
    shortlist = Shortlist.of(codebook, np.arange(40, dtype=np.uint32)[:, None], exclusive=exclusive)
    outputs = np.random.default_rng(0).standard_normal(codebook.key.code_bits)
    proposal = Proposer(codebook).propose(outputs, Scope(256, shortlist, sift))
    assert np.exp(proposal.log_shares).sum() == WHOLE
