"""Words that were put into a marked text are seldom shaded, and its own often are."""

from functools import cache

import numpy as np
import pytest

from covert_logits import Detector
from covert_logits.detection import shading
from covert_logits.detection.shading import ShadedStretch, shaded_stretches
from covert_logits.format.message import ResponseMark

from .support import MARKED, embed, human_text, seeded_key, within

TRIALS, PROMISED = 200, 0.02
# name: words, and what stands around them
INSERTIONS = {
    "sentence": (14, ". {}."),
    "clause": (4, ", {},"),
    "bare clause": (9, " {}"),
}


@cache
def word_ids(key):
    tokens = enumerate(key.vocabulary.tokens[:8000])
    return np.array([i for i, token in tokens if token[:1] == b" " and token[1:].isalpha()])


@cache
def marked_words(key, seed):
    """Each step is a fair choice among 100 words, so that neighbours have much to lend."""
    rng = np.random.default_rng(seed)

    def next_logits(ids):
        logits = np.full(8000, -np.inf)
        logits[rng.choice(word_ids(key), 100)] = 0
        return logits

    ids = embed(key, ResponseMark.seeded(key, seed, seed), next_logits, 70)
    return key.vocabulary.decode(ids).split()


@cache
def trials(kind, for_server):
    """Each is a text, where its insertion starts and ends, and its spans."""
    key, rng = seeded_key(for_server=for_server), np.random.default_rng(0)
    (count, form), found, detector = INSERTIONS[kind], [], Detector(key)
    human = [word for word in human_text()[:200_000].split() if word.isalpha()]
    for seed in range(TRIALS):
        words, cut, first = marked_words(key, seed % 20), rng.integers(15, 55), 100 * seed
        before, added = " ".join(["", *words[:cut]]), form.format(" ".join(human[first:][:count]))
        text = " ".join([before + added, *words[cut:]])
        found.append((text, len(before) + 2, len(before + added) - 1, detector.detect(text).spans))
    return found


def times_shaded(found, rule):
    return sum(
        any(one.start < end and start < one.end for one in rule(spans, text))
        for text, start, end, spans in found
    )


@pytest.mark.parametrize("for_server", [False, True])
@pytest.mark.parametrize("kind", INSERTIONS)
def test_insertions_are_seldom_shaded_and_the_rest_mostly_is(kind, for_server):
    found = trials(kind, for_server)
    assert within(times_shaded(found, shaded_stretches), TRIALS, PROMISED)
    shares = [
        sum(one.end - one.start for one in shaded_stretches(spans, text))
        / (len(text) - end + start)
        for text, start, end, spans in found
    ]
    assert np.mean(shares) > 0.5


def test_an_insertions_scores_have_the_stated_variances():
    standardised = []
    for _, start, end, spans in trials("sentence", False):
        for span in spans:
            starts, ends, scores = span.token_scores.T
            inside = (starts >= start) & (ends <= end) & (span.token_variances > 0)
            standardised += list(scores[inside] / np.sqrt(span.token_variances[inside]))
    assert len(standardised) > 1000
    assert (np.mean(standardised), np.std(standardised)) == pytest.approx((0, 1), abs=0.1)


def test_control_shading_whole_spans_fails():
    def whole_spans(spans, text):
        return [ShadedStretch(span.start, span.end, span) for span in spans]

    assert not within(times_shaded(trials("sentence", True), whole_spans), TRIALS, PROMISED)


def test_control_testing_only_long_runs_lets_a_bare_clause_borrow(monkeypatch):
    monkeypatch.setattr(shading, "_supported", shading._supported.py_func)
    monkeypatch.setattr(shading, "SHORTEST_RUN", 20)
    found = trials("bare clause", True)[:60]
    assert not within(times_shaded(found, shaded_stretches), len(found), PROMISED)


def test_an_invented_sentence_in_a_real_answer(detector):
    invented = "The CEO knew about the fraud and told the board to hide it. "
    for _, original in MARKED:
        start = original.find(". ", len(original) // 2) + 2
        text = original[:start] + invented + original[start:]
        trial = text, start, start + len(invented), detector.detect(text).spans
        assert shaded_stretches(trial[-1], text)
        assert times_shaded([trial], shaded_stretches) == 0


def test_a_sentence_that_reaches_out_of_its_span_is_not_shaded():
    key = seeded_key(for_server=True)
    words, prose = marked_words(key, 0), "and so the story was told to all who came " * 4
    own = " ".join(["", *words[20:50]]) + "."
    text = f"{prose}{' '.join(words[:20])}.{own} {' '.join(words[50:])} {prose}"
    stretches = shaded_stretches(Detector(key).detect(text).spans, text)
    assert stretches
    assert all(text[start:end] in own for start, end, _ in stretches)


@pytest.mark.parametrize(
    ("text", "start", "end", "kept"),
    [
        ("unfair trade isn't good", 2, 16, "trade"),
        (", and so on. Next", 0, 13, "and so on."),
        ("模型生成的文字", 1, 5, "型生成的"),
    ],
)
def test_a_stretch_holds_whole_words(text, start, end, kept):
    assert text[slice(*shading._whole_words(text, start, end))] == kept
