"""From a text's choices to its readings: as picked, and as made with lookahead."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arithmetic import SILENT
from ...arrays import Indices, Weights
from ...format.key import Key
from ...format.vocabulary import Vocabulary
from ...lookahead.branches import HostTree
from .. import budget
from ..readings import TokenizedView
from ..weights import Effort, Trust, WeightedUnits, WeightedView
from .alignment import Choices
from .directions import guessed_directions
from .linear import MAX_WEIGHT, choice_weights
from .replay import replayed
from .sampling import Settings, possible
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


class Replay(NamedTuple):
    """What the writer's lookahead saw, under these settings."""

    trees: HostTree
    settings: Settings
    keys: Sequence[Key]


def weightings(
    view: TokenizedView, choices: Choices, replay: Replay | None, *, prompted: bool
) -> list[WeightedView]:
    chances = choices.probabilities
    if not prompted:
        echo = slice(min(_ECHO_UNITS, int(_MOST_ECHO_SHARE * len(chances))))
        chances[echo, 0] = np.maximum(chances[echo, 0], _LEAST_ECHO_PROBABILITY)
    weights = choice_weights(chances, _MOST_WEIGHT_WITH_PROMPT if prompted else MAX_WEIGHT)
    if prompted and replay is not None:
        weights *= possible(chances[:, :1], replay.settings)  # the rest are edits
    positions = np.flatnonzero(view.vocabulary.units[view.ids] != SILENT)
    worths = worths_of(view.vocabulary, view.ids, positions, choices.units)
    as_picked, *shares, replay_share = budget.weighting_shares(replays=replay is not None)
    sharp = Effort(_LIST_FACTOR, (_SURE, _UNSURE) if prompted else (_UNSURE,))
    linear = [(weights * (chances[:, :1] <= _FORCED), as_picked, sharp)]
    for depth, share in zip(_LOOKAHEAD_DEPTHS, shares, strict=True):
        # Without the prompt the directions are too rough for a ratio to gain.
        trust = _AHEAD._replace(directions_for=partial(guessed_directions, depth))
        effort = Effort(_LOOKAHEAD_LIST_FACTOR, (trust,) if prompted else ())
        linear.append((spread(weights, choices, worths, depth), share, effort))
    found = [
        WeightedView(view, _entries(positions, choices, weights), share, effort)
        for weights, share, effort in linear
    ]
    if replay is not None:
        keys = _one_for_each_context_rule(replay.keys, view.vocabulary)
        for key in keys:
            weighted, directions_for = replayed(key, view.ids, replay.trees, found[0].weighted)
            trusts = tuple(one._replace(directions_for=directions_for) for one in sharp.trusts)
            effort = sharp._replace(trusts=trusts)
            found.append(WeightedView(view, weighted, replay_share / len(keys), effort))
    return found


def _one_for_each_context_rule(keys: Sequence[Key], vocabulary: Vocabulary) -> list[Key]:
    own = (key for key in keys if key.vocabulary == vocabulary)
    return list({key.rules.contexts.identity: key for key in own}.values())


def _entries(positions: Indices, choices: Choices, weights: Weights) -> WeightedUnits:
    kept = weights != 0
    first = np.concatenate([[0], kept.sum(1).cumsum()])
    entries = choices.units[kept], weights[kept], choices.probabilities[kept]
    return WeightedUnits(positions, choices.units[:, 0].copy(), first, *entries)
