"""The stretches of a span that their own evidence supports.

A span is certified as a whole, so it can hold words that somebody put in. Here every run of tokens
that could be such an insertion is tested on its own scores, and a token is shaded only if all the
runs around it pass. An insertion is one of those runs, so its neighbours can't lend it evidence.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import regex  # type: ignore[import-untyped, unused-ignore]

from ..arrays import Flags, Indices, Scores
from ..compiled import compiled
from .results import Span

LEVEL = 0.01  # the chance that a run with no tie to the message passes
# In tokens. A shorter run is tested only from one punctuation mark to another, since few pass.
SHORTEST_RUN, LONGEST_RUN = 8, 64

_LEAST_Z = NormalDist().inv_cdf(1 - LEVEL)
_CLAUSE_END = regex.compile(r"[\n()\u2013\u2014]|(?![,.:]\w)\p{Terminal_Punctuation}")
_SENTENCE_END = regex.compile(r"(?!\.\w)\p{Sentence_Terminal}|\n[^\S\n]*\n")
# Scripts that put no spaces between words are cut between any two tokens.
_LETTER = r"[[\w'\u2019]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]]"
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_WORDY = regex.compile(r"[\p{L}\p{N}]")
_LAST_WORDY = regex.compile(_WORDY.pattern, regex.REVERSE)


class ShadedStretch(NamedTuple):
    start: int
    end: int
    span: Span


def shaded_stretches(spans: Sequence[Span], text: str | None) -> list[ShadedStretch]:
    """In order, and apart. `text` is what the spans were found in, or None for token ids."""
    found = [ShadedStretch(*ends, span) for span in spans for ends in _stretches(span, text)]
    apart: list[ShadedStretch] = []
    for start, end, span in sorted(found, key=lambda stretch: stretch.start):
        if (start := max(start, apart[-1].end if apart else 0)) < end:
            apart.append(ShadedStretch(start, end, span))
    return apart


def _stretches(span: Span, text: str | None) -> Iterator[tuple[int, int]]:
    starts, ends = span.token_scores[:, :2].astype(np.int64).T
    scores = np.ascontiguousarray(span.token_scores[:, 2])
    supported = _supported(scores, span.token_variances, _clause_edges(starts, text), _LEAST_Z)
    if text is not None:
        low, high = _whole_sentences(text, span.start, span.end)
        supported[:LONGEST_RUN] &= ends[:LONGEST_RUN] > low  # no other token's runs reach an end
        supported[-LONGEST_RUN:] &= starts[-LONGEST_RUN:] < high
    for first, stop in np.flatnonzero(np.diff(supported, prepend=0, append=0)).reshape(-1, 2):
        if stop - first >= SHORTEST_RUN:
            start, end = int(starts[first]), int(ends[stop - 1])
            yield (start, end) if text is None else _whole_words(text, start, end)


def _clause_edges(starts: Indices, text: str | None) -> Flags:
    """[tokens + 1]: whether a clause may begin at each token, or after the last."""
    edges = np.zeros(len(starts) + 1, np.bool_)
    edges[0] = edges[-1] = True
    if text is not None:
        marks = [mark.start() for mark in _CLAUSE_END.finditer(text, starts[0], starts[-1] + 1)]
        edges[np.searchsorted(starts, marks, side="right")] = True
    return edges


def _whole_sentences(text: str, start: int, end: int) -> tuple[int, int]:
    """Without a sentence that reaches out of the span: its best part was chosen, not tested."""
    low, high = 0, len(text)
    if preceding := _LAST_WORDY.search(text, 0, start):
        opening = _SENTENCE_END.search(text, preceding.end(), end)
        low = opening.end() if opening else high
    if following := _WORDY.search(text, end):
        closings = _SENTENCE_END.finditer(text, start, following.end())
        high = max((closing.end() for closing in closings), default=0)
    return low, high


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    while start < end and (_INSIDE_WORD.match(text, start) or not _WORDY.match(text, start)):
        start += 1
    while start < end and (_INSIDE_WORD.match(text, end) or text[end - 1].isspace()):
        end -= 1
    return start, end


@compiled
def _supported(scores: Scores, variances: Scores, clause_edges: Flags, least_z: float) -> Flags:
    """For each token, whether every tested run that holds it passes."""
    supported, failed_until = np.empty(len(scores), np.bool_), 0
    for first in range(len(scores)):
        total = variance = 0.0
        for stop in range(first + 1, min(len(scores), first + LONGEST_RUN) + 1):
            total += scores[stop - 1]
            variance += variances[stop - 1]
            tested = stop - first >= SHORTEST_RUN or (clause_edges[first] and clause_edges[stop])
            if tested and total <= least_z * math.sqrt(variance):
                failed_until = max(failed_until, stop)
        supported[first] = first >= failed_until
    return supported
