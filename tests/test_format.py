"""A failure here means that stored keys or texts no longer open."""

import json
import math
import re

import galois
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covert_logits.detection.decoding.certify import Certifier
from covert_logits.detection.decoding.list_decoder import ListDecoder
from covert_logits.detection.decoding.scores import message_scores
from covert_logits.detection.decoding.tails import log_tail
from covert_logits.detection.pairs import all_pairs
from covert_logits.detection.plain import plain_units
from covert_logits.format import prf, words
from covert_logits.format.key import Key
from covert_logits.format.message import ResponseMark
from covert_logits.format.polar import best_inputs, design_amplitude, generator_matrix

from . import reference_detector
from .support import DATA, KEY_FILE, MARKED, ROOT, UNMARKED, as_version_1, marked_ids, seeded_key

VECTORS = json.loads((DATA / "vectors-v1.json").read_text())


def test_chacha20_matches_rfc_8439_section_2_3_2():
    key = np.frombuffer(bytes(range(32)), "<u4")
    block = prf.derive(key, np.array([[1, 0x09000000, 0x4A000000, 0]], np.uint32))
    assert block.tobytes().hex() == (
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e"
    )


@given(st.binary(min_size=32, max_size=32), st.integers(1, 10), st.integers(1, 150))
def test_the_cascade_matches_another_chacha20(key, width, count):
    inputs = np.random.default_rng(count).integers(2**31, size=(count, width), dtype=np.uint32)
    blocks = prf.derive(np.frombuffer(key, "<u4"), inputs)
    expected = [reference_detector.derive(key, row.tobytes()) for row in inputs]
    assert [block.tobytes() for block in blocks] == expected


def test_golden_vectors(key):
    certifier, ids = Certifier(key), key.vocabulary.encode(VECTORS["text"])
    track = plain_units(key.vocabulary, ids)
    pairs = all_pairs(track, certifier.key.rules.contexts)
    message = certifier.codebook.messages([VECTORS["payload"]], [VECTORS["nonce"]])
    scores = message_scores(certifier.codebook, pairs, message)
    assert key.key_id == VECTORS["key_id"]
    assert ids.tolist() == VECTORS["ids"]
    hexes = [[f"{int(c) % 2**64:016x}", f"{u:08x}"] for c, u in zip(*pairs[:2], strict=True)]
    assert hexes == VECTORS["pairs"]
    assert f"{words.to_integer(message[0]):010x}" == VECTORS["message"]
    codeword = words.to_integer(certifier.codebook.codewords(message)[0, :2])
    assert f"{codeword:016x}" == VECTORS["codeword_low_64"]
    assert certifier.codebook.seal_keys(message).tobytes().hex() == VECTORS["seal_key"]
    assert (scores * math.sqrt(864) + 864) / 2 == pytest.approx(np.sum(VECTORS["agreements"], 1))


def test_new_keys_get_the_code_that_version_1_stored(key):
    assert (
        as_version_1(Key(key._secret, seeded_key()._settings)).generator.tolist()
        == key.generator.tolist()
    )


def test_the_format_page_shows_the_golden_vectors():
    page = (ROOT / "docs" / "format.md").read_text()
    for name in ("key_id", "message", "codeword_low_64", "seal_key"):
        assert VECTORS[name] in page


def test_the_example_on_the_design_page(key, detector):
    page, reference = (ROOT / "docs/design.md").read_text(), reference_detector.Reference(KEY_FILE)
    rows = re.findall(r"\| `(\w+)` \| ([\d.]+) \| (\d+) \| [\d.]+ \| ([\d.]+) \|", page)
    assert len(rows) == 3
    for token, probability, agreeing, cost in rows:
        ids = key.vocabulary.encode(f"The **Quick** brown {token}")
        count = sum(reference.agreements(ids, reference.message(0xC0FFEE, 5))[-1])
        u = stats.binom.cdf([count - 1, count], 864, 0.5).mean()
        assert (str(count), f"{-math.log(u) / float(probability):.2f}") == (agreeing, cost)
    assert f"{np.sum(VECTORS['agreements']):,} bits" in page
    assert detector.detect(VECTORS["text"]).verdict == "too_short"


@pytest.mark.parametrize(("payload", "text"), MARKED, ids=[str(p) for p, _ in MARKED])
def test_frozen_texts_decode(detector, payload, text):
    assert detector.detect(text).payload == payload


def test_frozen_unmarked_texts_give_nothing(detector):
    assert {detector.detect(text).verdict for text in UNMARKED} == {"not_found"}


def test_a_reader_written_from_the_format_page_sees_new_marks(key):
    reference, ids = reference_detector.Reference(KEY_FILE), marked_ids(key, 99, 60)
    nonce = ResponseMark.seeded(key, 99, 0).nonce
    right, wrong = (
        np.array(reference.agreements(ids, reference.message(p, nonce))) for p in (99, 98)
    )
    assert reference.key_id() == key.key_id
    assert stats.binom.sf(right[:, 0].sum(), 512 * len(right), 0.5) < 1e-9
    assert stats.binom.sf(right[:, 1].sum(), 352 * len(right), 0.5) < 1e-6
    assert stats.binom.sf(wrong[:, 1].sum(), 352 * len(wrong), 0.5) > 1e-3


@pytest.mark.parametrize(("k", "n"), [(9, 128), (40, 512), (136, 2048), (288, 4096)])
@pytest.mark.parametrize("scale", [0.1, 4, 1e9])
def test_the_decoder_inverts_a_noiseless_codeword(k, n, scale):
    generator, bits = (
        generator_matrix(k, n, best_inputs(k, n)),
        np.random.default_rng(k).integers(2, size=(1, k)),
    )
    assert np.linalg.matrix_rank(galois.GF2(generator)) == k
    llr = scale * (1 - 2.0 * (bits @ generator % 2))
    (messages,), (log_shares,) = ListDecoder(generator).decode_each(llr, 8)
    assert messages[log_shares.argmax()].tolist() == words.from_bits(bits)[0].tolist()
    assert np.exp(log_shares).sum() == pytest.approx(1)


def test_a_full_list_gives_the_exact_posterior():
    generator = generator_matrix(9, 128, best_inputs(9, 128))
    llr = 2 * design_amplitude(9, 128) * np.random.default_rng(0).standard_normal(128)
    (messages,), (log_shares,) = ListDecoder(generator).decode_each(llr[None], 512)
    exact = np.exp((1 - 2.0 * ((messages >> np.arange(9) & 1) @ generator % 2)) @ llr / 2)
    assert sorted(messages[:, 0]) == list(range(512))
    assert np.exp(log_shares) == pytest.approx(exact / exact.sum(), rel=1e-3, abs=1e-6)


@given(st.lists(st.integers(-4, 4).filter(bool), min_size=1, max_size=12), st.floats(0.1, 7))
def test_the_tail_bound_is_above_the_exact_tail(weights, z):
    bits, law = 64, np.ones(1)
    for size in np.abs(weights):
        spread = np.zeros(bits * size + 1)
        spread[::size] = stats.binom.pmf(np.arange(bits + 1), bits, 0.5)
        law = np.convolve(law, spread)
    scores = 2 * np.arange(len(law)) - (len(law) - 1)
    reached = scores >= z * math.sqrt(bits * np.square(weights).sum())
    bound = math.exp(log_tail(float(scores[reached][0]), np.array(weights, np.float32), bits))
    assert bound >= law[reached].sum()


def test_the_tail_bound_is_tight_on_a_short_text():
    exact = stats.binom.sf(10_923, 60 * 352, 0.5)
    assert (
        exact
        < math.exp(log_tail(2 * 10_924 - 60 * 352, np.ones(60, np.float32), 352))
        < 1.2 * exact
    )
