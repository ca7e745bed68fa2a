"""Weights from a model's probabilities, for text that is too weak without them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from ...arithmetic import SILENT
from ...arrays import Indices, Weights
from ...errors import AssistError
from ...format.key import Key
from ...format.vocabulary import Vocabulary
from ...lookahead.branches import HostTree
from .. import budget
from ..readings import TokenizedView
from ..weights import Effort, Trust, WeightedUnits, WeightedView
from .alignment import Choices, aligned, choices_of, spelling
from .directions import guessed_directions
from .linear import MAX_WEIGHT, choice_weights
from .passages import beginning, predict_texts
from .protocol import Assist, ChatMessages, Predictions, Replayer
from .replay import replayed
from .retokenizing import Tokens, is_same, retokenized, under_rule
from .sampling import Settings, cautious, fitted, sampled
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
    def __init__(self, assist: Assist, keys: Sequence[Key], prompt: ChatMessages | None) -> None:
        self.name = "assisted" if prompt is None else "prompted"
        self._assist, self._keys, self._prompt = assist, keys, prompt

    def weigh(self, texts: Sequence[Sequence[TokenizedView]]) -> list[list[WeightedView]]:
        """The model reads one view of each text."""
        chosen = {i: _least_damaged(views) for i, views in enumerate(texts)}
        chosen = {i: one for i, one in chosen.items() if one.vocabulary.units[one.ids].any()}
        found: list[list[WeightedView]] = [[] for _ in texts]
        if chosen:
            own = self._assist.vocabulary([key.vocabulary for key in self._keys])
            read = {i: retokenized(one, own) for i, one in chosen.items()}
            read = {i: one for i, one in read.items() if own.units[one.ids].any()}
            opening = self._assist.opening(self._prompt)
            predicted = predict_texts(self._assist, opening, [one.ids for one in read.values()])
            settings = dict(zip(read, map(self._settings, predicted), strict=True))
            trees = self._trees(own, opening, read, settings)
            for i, predictions in zip(read, predicted, strict=True):
                choices = self._choices(chosen[i], read[i], predictions, settings[i])
                found[i] = self._readings(chosen[i], choices, trees.get(i))
        return found

    def _settings(self, predictions: Predictions) -> Settings:
        if self._prompt is None:
            return cautious(self._assist.settings)
        own, top = predictions.own.astype(float), predictions.top.astype(float)
        return fitted(own, top, self._assist.settings)

    def _trees(
        self,
        own: Vocabulary,
        opening: list[int],
        read: dict[int, Tokens],
        settings: dict[int, Settings],
    ) -> dict[int, HostTree]:
        """For the texts that can be replayed. Those with the same settings go together."""
        if self._assist.settings.lookahead is None:
            return {}
        assist, found = cast(Replayer, self._assist), dict[int, HostTree]()
        key = next((key for key in self._keys if is_same(key.vocabulary, own)), None)
        if key is None:
            raise AssistError(
                f"{assist.name} has another tokenizer than the key, so it didn't write the text. "
                "Use the model that did, or leave lookahead out."
            )
        stated = assist.settings  # whoever knows the lookahead knows these better than a fit
        settings = {
            i: (stated.temperature or t, stated.top_p or p) for i, (t, p) in settings.items()
        }
        for shared in dict.fromkeys(settings.values()):
            group = [i for i, one in read.items() if one.ends is None and settings[i] == shared]
            passages = [beginning(assist, opening, read[i].ids) for i in group]
            found.update(zip(group, assist.trees(passages, key, *shared), strict=True))
        return found

    def _choices(
        self, ours: TokenizedView, theirs: Tokens, predictions: Predictions, settings: Settings
    ) -> Choices:
        own, top = predictions.own.astype(float), predictions.top.astype(float)
        chances, table = sampled(own, top, *settings), ours.vocabulary.units
        if theirs.ends is None:
            return choices_of(ours.ids, predictions.top_ids, chances, table)[1]
        their_table = under_rule(theirs.vocabulary, ours.vocabulary.rule).units
        positions, choices = choices_of(theirs.ids, predictions.top_ids, chances, their_table)
        units = table[ours.ids]
        ends = spelling(ours.ids, ours.vocabulary)[1][units != SILENT]
        return aligned(choices, theirs.ends[positions], units[units != SILENT], ends, table)

    def _readings(
        self, view: TokenizedView, choices: Choices, trees: HostTree | None
    ) -> list[WeightedView]:
        prompted, chances = self._prompt is not None, choices.probabilities
        if not prompted:
            echo = slice(min(_ECHO_UNITS, int(_MOST_ECHO_SHARE * len(chances))))
            chances[echo, 0] = np.maximum(chances[echo, 0], _LEAST_ECHO_PROBABILITY)
        weights = choice_weights(chances, _MOST_WEIGHT_WITH_PROMPT if prompted else MAX_WEIGHT)
        positions = np.flatnonzero(view.vocabulary.units[view.ids] != SILENT)
        worths = worths_of(view.vocabulary, view.ids, positions, choices.units)
        as_picked, *shares, replay_share = budget.weighting_shares(replays=trees is not None)
        sharp = Effort(_LIST_FACTOR, (_SURE, _UNSURE) if prompted else (_UNSURE,))
        weightings = [(weights * (chances[:, :1] <= _FORCED), as_picked, sharp)]
        for depth, share in zip(_LOOKAHEAD_DEPTHS, shares, strict=True):
            # Without the prompt the directions are too rough for a ratio to gain.
            trust = _AHEAD._replace(directions_for=partial(guessed_directions, depth))
            effort = Effort(_LOOKAHEAD_LIST_FACTOR, (trust,) if prompted else ())
            weightings.append((spread(weights, choices, worths, depth), share, effort))
        found = [
            WeightedView(view, _entries(positions, choices, weights), share, effort)
            for weights, share, effort in weightings
        ]
        if trees is not None:
            keys = _one_for_each_context_rule(self._keys, view.vocabulary)
            for key in keys:
                weighted, directions_for = replayed(key, view.ids, trees, found[0].weighted)
                trusts = tuple(one._replace(directions_for=directions_for) for one in sharp.trusts)
                effort = sharp._replace(trusts=trusts)
                found.append(WeightedView(view, weighted, replay_share / len(keys), effort))
        return found


def _one_for_each_context_rule(keys: Sequence[Key], vocabulary: Vocabulary) -> list[Key]:
    own = (key for key in keys if key.vocabulary == vocabulary)
    return list({key.rules.contexts.identity: key for key in own}.values())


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
