import re
import subprocess
import sys
import textwrap
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import CovertLogitsError, Detector, InputError, PayloadError
from covert_logits.detection.repairs.views import views

from .support import GPT2, KEY_FILE, MARKED, UNMARKED, human_text, marked_ids, reseeded, seeded_key

(PAYLOAD, TEXT), (OTHER_PAYLOAD, OTHER_TEXT) = MARKED[0], MARKED[2]


def wrapped(text, width=60):
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


DAMAGE = {
    "wrapped": wrapped,
    "quoted twice": lambda text: textwrap.indent(wrapped(text), "> > ", bool).replace("\n", "\r\n"),
    "lower case": str.lower,
    "upper case": str.upper,
    "typeset": lambda text: re.sub(r'"(\w)', r"“\1", text).replace('"', "”").replace("'", "’"),
    "non-breaking spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width": lambda text: text.replace("e", "e\u200b").replace("t", "\u200dt"),
    "look-alikes": lambda text: text.translate(str.maketrans("aeopcxyiA", "аеорсхуіΑ")),
    "ligatures": lambda text: text.replace("fi", "ﬁ").replace("fl", "ﬂ"),
}


def overlap(span, start, end):
    return (min(span.end, end) - max(span.start, start)) / (
        max(span.end, end) - min(span.start, start)
    )


def test_the_four_verdicts(key, detector):
    presence_key = seeded_key(presence_bits=512)
    weak = Detector(presence_key).detect(marked_ids(presence_key, 1, 45))
    assert detector.detect(TEXT).verdict == "recovered"
    assert (weak.verdict, weak.payload) == ("marked", None)
    assert detector.detect(UNMARKED[0]).verdict == "not_found"
    assert {detector.detect(short).verdict for short in ("", [], "Hi there.", "a " * 999)} == {
        "too_short"
    }


def test_detection_imports_neither_torch_nor_an_engine():
    program = (
        "import sys; from covert_logits import Detector, Key; import covert_logits.cli.detecting\n"
        f"print(Detector(Key.load({str(KEY_FILE)!r})).detect(sys.argv[1]).payload)\n"
        "assert not {'torch', 'transformers', 'galois', 'vllm'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, TEXT]).split() == [b"12648430"]


@given(st.floats(0, 0.35))
def test_an_excerpt_decodes_wherever_it_is_cut(detector, share):
    start = int(share * len(TEXT))
    assert detector.detect(TEXT[start : start + len(TEXT) * 2 // 3]).payload == PAYLOAD


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_undone_and_offsets_refer_to_the_text_as_given(detector, kind):
    damaged = DAMAGE[kind](TEXT)
    assert detector.detect(damaged).evidence_bits > 0.88 * detector.detect(TEXT).evidence_bits
    before = DAMAGE[kind](human_text()[:3000] + "\n")
    (span,) = detector.detect(before + damaged + before).spans
    assert span.payload == PAYLOAD
    assert overlap(span, len(before), len(before) + len(damaged)) > 0.85


@pytest.mark.parametrize(
    ("text", "damaged"),
    [
        ("déjà vu, 한국어", unicodedata.normalize("NFD", "déjà vu, 한국어")),
        ("Сегодня хорошая погода", "Ceгoдня xopoшaя пoгoдa"),
        ("a 👩‍💻 می‌خواهم", "a\u200b 👩‍💻 می‌خواهم"),
        (
            "the well-known author wrote a long-lost book",
            "the well-known author wrote a long-\nlost book",
        ),
    ],
)
def test_a_view_restores_other_scripts(key, text, damaged):
    assert text in [view.text for view in views(damaged, key.vocabulary)]


@given(st.text("aé\u0301оB \n\r>-\u200b’—ﬁ\u00a0😀\ud800İß", max_size=200))
def test_any_text_has_views_whose_offsets_stay_in_order(key, detector, text):
    assert not detector.detect(text).is_marked
    for view in views(text, key.vocabulary):
        offsets = view.original(np.arange(len(view.text) + 1))
        assert (np.diff([0, *offsets, len(text)]) >= 0).all()


@pytest.mark.parametrize("gap", [0, 4000])
def test_two_payloads_come_back_apart(detector, gap):
    parts = [human_text()[:9000], TEXT, human_text()[9000:][:gap], OTHER_TEXT, human_text()[-900:]]
    ends = np.cumsum([len(part) + 1 for part in parts])
    first, second = detector.detect("\n".join(parts)).spans
    assert (first.payload, second.payload) == (PAYLOAD, OTHER_PAYLOAD)
    assert min(overlap(first, *ends[:2]), overlap(second, *ends[2:4])) > 0.85


def test_one_response_quoted_twice_gives_two_spans(detector):
    found = detector.detect(f"{TEXT}\n{human_text()[:40_000]}\n{TEXT}")
    assert [span.payload for span in found.spans] == [PAYLOAD, PAYLOAD]


def test_a_further_span_has_its_own_p_value(key, detector):
    filler = key.vocabulary.encode(human_text()[:2000]).tolist()
    ids, p_values = marked_ids(key, 5, 400), []
    for length in (12, 40, 60):
        first, *others = detector.detect(
            ids[:200] + filler[:90] + ids[300:][:length] + filler
        ).spans
        p_values += [span.p_value for span in others]
    assert len(p_values) == 2
    assert 1e-6 >= p_values[0] > p_values[1] > first.p_value


def test_a_ring_says_which_key_matched(key):
    other_tokenizer = seeded_key(GPT2, payload_bits=16)
    found = Detector([reseeded(key, 1), other_tokenizer, key]).detect(TEXT)
    assert (found.key_id, found.payload) == (key.key_id, PAYLOAD)


def test_known_payloads_need_less_text(key, detector):
    texts = [marked_ids(key, 500, 36, seed) for seed in range(20)]
    plain = [detector.detect(ids).payload for ids in texts]
    known = [detector.detect(ids, candidates=[499, 500, 501]).payload for ids in texts]
    assert known.count(500) >= plain.count(500) + 8
    with pytest.raises(PayloadError):
        detector.detect(TEXT, candidates=[2**32])
    with pytest.raises(InputError, match="candidates"):
        detector.detect(TEXT, candidates=[])


@pytest.mark.parametrize(
    ("nonce_bits", "length", "candidates"), [(8, 16, range(400, 600)), (8, 36, None), (0, 10, None)]
)
def test_short_replies_pool(nonce_bits, length, candidates):
    key = seeded_key(nonce_bits=nonce_bits)
    detector, replies = Detector(key), [marked_ids(key, 500, length, seed) for seed in range(16)]
    replies = [
        ids for ids in replies if detector.detect(ids, candidates=candidates).payload is None
    ]
    assert detector.pool(replies, candidates=candidates).payload == 500


def test_limits_and_bad_arguments(key, detector):
    with pytest.raises(InputError, match="longer than"):
        detector.detect("a" * 10_000_001)
    for arguments in ({"key": []}, {"key": "key.json"}, {"key": key, "alpha": 1}):
        with pytest.raises(CovertLogitsError):
            Detector(**arguments)
