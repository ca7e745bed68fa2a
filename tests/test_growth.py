"""The work on a repetitive text grows no faster than the text. It is counted, not timed."""

import pytest

from covert_logits import Detector
from covert_logits.detection import fruitless, spans, windows
from covert_logits.detection.decoding.certify import Certifier

from .support import MARKED, human_text
from .toy_assistants import ErraticAssist

PAYLOAD, TEXT = MARKED[0]


def test_many_spans_cost_no_pass_and_no_array_each(detector, monkeypatch):
    visited, pairs_in = [], spans.pairs_in

    def counted(weighted, rule, start, stop):
        visited[-1] += stop - start
        return pairs_in(weighted, rule, start, stop)

    monkeypatch.setattr(spans, "pairs_in", counted)
    for copies in (100, 400):
        visited.append(0)
        found = detector.detect(f"{TEXT}\n" * copies)
        assert {span.payload for span in found.spans} == {PAYLOAD}
        assert sum(span.end - span.start for span in found.spans) > 0.8 * copies * len(TEXT)
    assert visited[1] < 6 * visited[0]


@pytest.fixture
def checked(monkeypatch):
    """The number of pairs in each window that gets a test."""
    sizes, check_each = [], Certifier.check_each

    def counted(certifier, stretches, *rest):
        sizes.extend(stretches.sizes)
        return check_each(certifier, stretches, *rest)

    monkeypatch.setattr(Certifier, "check_each", counted)
    return sizes


def test_a_run_of_combining_marks_is_decoded_a_few_times(detector, checked):
    assert detector.detect("a" + "\u0301\u0316" * 100_000).verdict == "not_found"
    assert len(checked) < 3000  # a batch for each width, of 50,000 windows


@pytest.mark.parametrize("inside", ["", TEXT], ids=["unmarked", "marked"])
def test_batches_and_skipped_windows_change_no_result(detector, monkeypatch, inside):
    text = f"{human_text()[:8000]} {inside} {'la di da ' * 900} {human_text()[8000:16_000]}"
    whole = detector.detect(text)
    monkeypatch.setattr(fruitless, "_LONG", 4)
    monkeypatch.setattr(windows, "_BATCH_UNITS", 1)
    assert repr(detector.detect(text)) == repr(whole)
    assert detector.detect(text).unverified_guess == whole.unverified_guess


def among_prose(*inserted):
    prose = human_text().encode("ascii", "ignore").decode()
    return "\n\n".join(f"{prose[i * 50_000 :][:50_000]}\n\n{one}" for i, one in enumerate(inserted))


def test_a_repair_in_one_place_is_searched_only_there(detector, checked):
    detector.detect(among_prose("A word", "or two", "more."))
    clean, checked[:] = len(checked), []
    detector.detect(among_prose("A wo\u200brd", "or two", "more."))
    assert clean + 7 < len(checked) < 1.05 * clean


def test_skipping_what_a_repair_left_alone_loses_no_mark_and_no_span(detector, monkeypatch):
    """The third mark is strongest in the repaired view, which must then find its plain copy too."""
    (first, whole), (second, hidden), (third, twice) = MARKED[:3]
    copies = twice[: len(twice) * 4 // 5], "\u200b".join(twice)
    text = among_prose(whole, "\u200b".join(hidden), *copies)
    found = detector.detect(text)
    assert [span.payload for span in found.spans] == [first, second, third, third]
    monkeypatch.setattr(fruitless.EarlierViews, "note", lambda *_: None)  # the control
    assert len(detector.detect(text).spans) == 3
    monkeypatch.setattr(fruitless, "_LONG", len(text))
    assert repr(found.spans) == repr(detector.detect(text).spans)


def test_a_later_source_that_adds_nothing_locates_no_span_again(key, monkeypatch):
    located, locate = [], spans._locate
    monkeypatch.setattr(spans, "_locate", lambda *given: located.append(1) or locate(*given))
    found = Detector(key, assist=ErraticAssist()).detect(
        TEXT[:600] + human_text()[:400], prompt="?"
    )
    assert (found.payload, len(located)) == (PAYLOAD, 1)
