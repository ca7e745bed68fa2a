"""The lookahead rule, as a reader reconstructs it from an assistant's probabilities.

The rule judged a candidate by a unit vector of weights on its own pair and on the pairs predicted
to follow. The text shows what followed the winner, so its direction can be rebuilt. What would have
followed a rival takes a `replay`.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ...arrays import Flags, Indices, Reals, Scores
from ...compiled import compiled
from ...lookahead import weights as rule
from ...lookahead.formulas import rotated
from ..pairs import Pairs

register_jitable(rotated)

_CHOICES = 3  # of each level
_FORCED = 0.999  # the rule doesn't look ahead from a step like this


class Directions(NamedTuple):
    """[rotations, lanes], in the rule's order: a candidate's own entry, then those that follow.

    A row's weights have a norm of 1. Entries with a weight of 0 are padding.
    """

    entries: Indices
    weights: Scores


def leads_position(owners: Indices) -> Flags:
    """A position's first entry is the text's own unit."""
    return np.asarray(np.diff(owners, prepend=-1) != 0)


@compiled
def rotate(scores: Scores, entries: Indices, weights: Scores) -> Scores:
    """In place, as the rule does."""
    for i in range(len(entries)):
        own, z = scores[entries[i, 0]], 0.0
        for j in range(entries.shape[1]):
            z += weights[i, j] * scores[entries[i, j]]
        for j in range(1, entries.shape[1]):
            later = entries[i, j]
            scores[later] = rotated(scores[later], weights[i, j], own, weights[i, 0], z)
        scores[entries[i, 0]] = z
    return scores


def unrotated(scores: Reals, directions: Directions) -> Scores:
    """From the scores that raced to the keyed ones: last to first, each by the opposite angle."""
    entries, weights = directions.entries[::-1].copy(), directions.weights[::-1].copy()
    weights[:, 1:] *= -1
    return rotate(scores.astype(np.float64), entries, weights)


def guessed_directions(depth: int, pairs: Pairs) -> Directions:
    assert pairs.chances is not None
    worths = np.ones((2, len(pairs.units)))  # pairs don't say their tokens, which costs little
    return directions_of(pairs.owners, pairs.chances, worths, depth)


def directions_of(
    owners: Indices, chances: Reals, worths: Reals, depth: int, scale: float = 1.0
) -> Directions:
    """`worths` are what the key alone gives each entry: as a candidate, and as a continuation."""
    first = np.append(np.flatnonzero(leads_position(owners)), len(owners))
    constants = rule.MIN_PROBABILITY, scale * rule.CONTINUATION_WEIGHT, rule.PROBABILITY_POWER
    ranked = np.lexsort((-chances, np.cumsum(leads_position(owners))))
    entries, weights = _follow(first, owners, ranked, chances.astype(float), depth, *constants)
    weights[:, 1:] *= (worths[1, entries[:, 1:]] / worths[0, entries[:, :1]]) ** rule.WORTH_POWER
    return Directions(entries, weights / np.linalg.norm(weights, axis=1, keepdims=True))


@compiled
def _follow(
    first: Indices,
    owners: Indices,
    ranked: Indices,
    chances: Scores,
    depth: int,
    least: float,
    scale: float,
    power: float,
) -> tuple[Indices, Scores]:
    count = len(first) - 1
    entries = np.zeros((count, 1 + depth * _CHOICES), np.int64)
    weights = np.zeros(entries.shape)
    for i in range(count):
        entries[i], weights[i, 0] = first[i], 1.0
        reached = 0.0 if chances[first[i]] > _FORCED else 1.0
        for level in range(min(depth, count - 1 - i)):
            start, stop = first[i + 1 + level], first[i + 2 + level]
            if owners[start] != owners[first[i]] + 1 + level:
                break
            for choice in range(min(_CHOICES, stop - start)):
                entry, column = ranked[start + choice], 1 + level * _CHOICES + choice
                path = reached * chances[entry]
                if path >= least:
                    entries[i, column], weights[i, column] = entry, scale * path**power
            if ranked[start] != start:  # the rule followed the likeliest unit, and the text didn't
                break
            reached *= chances[start]
    return entries, weights
