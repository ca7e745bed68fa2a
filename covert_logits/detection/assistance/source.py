"""Weights from a model's probabilities, for text that is too weak without them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...arithmetic import SILENT
from ...arrays import Indices, TokenIds, Weights
from ...format.units import UnitRule
from ...format.vocabulary import Vocabulary
from .. import budget
from ..readings import TokenizedView
from ..weights import Effort, Trust, WeightedUnits, WeightedView
from .alignment import Choices, aligned, choices_of, spelling
from .linear import MAX_WEIGHT, choice_weights
from .passages import predict_texts
from .protocol import Assist, ChatMessages, Predictions
from .sampling import cautious, fitted, sampled
from .spreading import spread, worths_of

# Fitted on answers to other prompts than the benchmarks'.
_SURE = Trust(
    0.18,
    0.18,
    own_outliers=0.02,
    absent_rivals=0.02,
    edited=0.01,
    least_probability=0.01,
    reranks=True,
)
_UNSURE = Trust(0.3, 0.5, own_outliers=0.1, absent_rivals=0.1, edited=0.1, least_probability=0.07)
# Lookahead blurs the race, since a rival's direction is unknown.
_AHEAD = Trust(0.3, 0.65, own_outliers=0.1, absent_rivals=0.05, edited=0.01, least_probability=0.01)
_LOOKAHEAD_DEPTHS = 1, 3  # the second also reads depth 2, and deeper ones
_MOST_WEIGHT_WITH_PROMPT = 2.6
_LIST_FACTOR, _LOOKAHEAD_LIST_FACTOR = 32, 4
_FORCED = 0.985  # a unit this likely tells nothing
# An answer opens by echoing its question, which only looks surprising to a reader without that.
_ECHO_UNITS, _MOST_ECHO_SHARE, _LEAST_ECHO_PROBABILITY = 16, 0.12, 0.6
_CLEARLY_BETTER = 0.98


class AssistedWeights:
    def __init__(
        self, assist: Assist, vocabularies: Sequence[Vocabulary], prompt: ChatMessages | None
    ) -> None:
        self.name = "assisted" if prompt is None else "prompted"
        self._assist, self._vocabularies, self._prompt = assist, vocabularies, prompt

    def weigh(self, texts: Sequence[Sequence[TokenizedView]]) -> list[list[WeightedView]]:
        """The model reads one view of each text."""
        chosen = {i: _least_damaged(views) for i, views in enumerate(texts)}
        chosen = {i: one for i, one in chosen.items() if one.vocabulary.units[one.ids].any()}
        found: list[list[WeightedView]] = [[] for _ in texts]
        if chosen:
            own = self._assist.vocabulary(self._vocabularies)
            read = {i: _retokenized(one, own) for i, one in chosen.items()}
            read = {i: one for i, one in read.items() if own.units[one.ids].any()}
            opening = self._assist.opening(self._prompt)
            predicted = predict_texts(self._assist, opening, [one.ids for one in read.values()])
            for i, predictions in zip(read, predicted, strict=True):
                found[i] = self._readings(chosen[i], self._choices(chosen[i], read[i], predictions))
        return found

    def _choices(self, ours: TokenizedView, theirs: "_Tokens", predictions: Predictions) -> Choices:
        own, top, stated = (
            predictions.own.astype(float),
            predictions.top.astype(float),
            self._assist.settings,
        )
        settings = cautious(stated) if self._prompt is None else fitted(own, top, stated)
        chances, table = sampled(own, top, *settings), ours.vocabulary.units
        if theirs.ends is None:
            return choices_of(ours.ids, predictions.top_ids, chances, table)[1]
        their_table = _under_rule(theirs.vocabulary, ours.vocabulary.rule).units
        positions, choices = choices_of(theirs.ids, predictions.top_ids, chances, their_table)
        units = table[ours.ids]
        ends = spelling(ours.ids, ours.vocabulary)[1][units != SILENT]
        return aligned(choices, theirs.ends[positions], units[units != SILENT], ends, table)

    def _readings(self, view: TokenizedView, choices: Choices) -> list[WeightedView]:
        prompted, chances = self._prompt is not None, choices.probabilities
        if not prompted:
            echo = slice(min(_ECHO_UNITS, int(_MOST_ECHO_SHARE * len(chances))))
            chances[echo, 0] = np.maximum(chances[echo, 0], _LEAST_ECHO_PROBABILITY)
        weights = choice_weights(chances, _MOST_WEIGHT_WITH_PROMPT if prompted else MAX_WEIGHT)
        positions = np.flatnonzero(view.vocabulary.units[view.ids] != SILENT)
        worths = worths_of(view.vocabulary, view.ids, positions, choices.units)
        as_picked, *shares = budget.weighting_shares()
        effort = Effort(_LIST_FACTOR, (_SURE, _UNSURE) if prompted else (_UNSURE,))
        weightings = [(weights * (chances[:, :1] <= _FORCED), as_picked, effort)]
        for depth, share in zip(_LOOKAHEAD_DEPTHS, shares, strict=True):
            # Without the prompt the directions are too rough for a ratio to gain.
            trusts = (_AHEAD._replace(depth=depth),) if prompted else ()
            effort = Effort(_LOOKAHEAD_LIST_FACTOR, trusts)
            weightings.append((spread(weights, choices, worths, depth), share, effort))
        return [
            WeightedView(view, _entries(positions, choices, weights), share, effort)
            for weights, share, effort in weightings
        ]


class _Tokens(NamedTuple):
    """A text in the assistant's tokenizer."""

    ids: TokenIds
    vocabulary: Vocabulary
    ends: Indices | None  # None where these are the key's own tokens


def _retokenized(view: TokenizedView, theirs: Vocabulary) -> _Tokens:
    if _is_same(view.vocabulary, theirs):
        return _Tokens(np.minimum(view.ids, len(theirs) - 1), theirs, None)
    text, _ = spelling(view.ids, view.vocabulary)
    return _Tokens(theirs.encode(text), theirs, theirs.offsets(text).reshape(-1, 2)[:, 1])


@lru_cache(maxsize=16)
def _is_same(ours: Vocabulary, theirs: Vocabulary) -> bool:
    return not ours.differences(_under_rule(theirs, ours.rule))


@lru_cache(maxsize=8)
def _under_rule(vocabulary: Vocabulary, rule: UnitRule) -> Vocabulary:
    return vocabulary if vocabulary.rule == rule else Vocabulary(vocabulary.tokenizer_json, rule)


def _least_damaged(views: Sequence[TokenizedView]) -> TokenizedView:
    """Damage makes more and rarer tokens. Between close views, the choice barely matters."""
    best, least = views[0], math.inf
    for view in views:
        if (cost := np.log(view.ids + 256).sum()) < _CLEARLY_BETTER * least:
            best, least = view, cost
    return best


def _entries(positions: Indices, choices: Choices, weights: Weights) -> WeightedUnits:
    kept = weights != 0
    first = np.concatenate([[0], kept.sum(1).cumsum()])
    entries = choices.units[kept], weights[kept], choices.probabilities[kept]
    return WeightedUnits(positions, choices.units[:, 0].copy(), first, *entries)
