"""Stretches of pairs, laid out for scoring with vectors."""

from typing import NamedTuple

import numpy as np

from ...arrays import Contexts, Indices, Scores, Units, Weights, Words
from ...compiled import kernel, subroutine
from ...vectors import entry, put
from ..pairs import Stretches

GROUP = 16  # pairs: a whole number of vectors on any processor
# Weights are sorted by their floats' leading bits: eight classes to a doubling, from 8 down.
_CLASSES, _CLASS_SHIFT, _HEAVIEST = 64, 20, 0x41000000 >> 20


class Packed(NamedTuple):
    """In each stretch the heavy pairs come first, and weights of 0 fill up its last group."""

    nonces: Words  # [3, pairs]: a context's halves, and the unit
    weights: Weights
    bounds: Indices
    energies: Scores  # for each stretch, the variance of a weighted sum of fair signs


def packed(stretches: Stretches) -> Packed:
    contexts, units, weights, *_ = stretches.pairs
    bounds = np.zeros(len(stretches.bounds), np.int64)
    np.add.accumulate((stretches.sizes + (GROUP - 1)) & -GROUP, out=bounds[1:])
    columns, energies = np.empty((4, bounds[-1]), np.uint32), np.empty(len(bounds) - 1)
    found = Packed(columns[:3], columns[3].view(np.float32), bounds, energies)
    places = np.empty(_CLASSES, np.int64)
    _pack(contexts, units, weights, weights.view(np.uint32), stretches.bounds, places, *found)
    return found


@kernel
def _pack(
    contexts: Contexts,
    units: Units,
    given: Weights,
    bits: Words,
    given_bounds: Indices,
    places: Indices,
    nonces: Words,
    weights: Weights,
    bounds: Indices,
    energies: Scores,
) -> None:
    """A counting sort."""
    for row in range(len(energies)):
        start, stop, energy = given_bounds[row], given_bounds[row + 1], 0.0
        for rank in range(_CLASSES):
            put(places, rank, 0)
        for i in range(start, stop):
            rank = _class_of(entry(bits, i))
            put(places, rank, entry(places, rank) + 1)
        place = bounds[row]
        for rank in range(_CLASSES):
            size = entry(places, rank)
            put(places, rank, place)
            place += size
        for at in range(place, bounds[row + 1]):
            put(weights, at, 0)
        for i in range(start, stop):
            rank, weight = _class_of(entry(bits, i)), entry(given, i)
            at = entry(places, rank)
            put(places, rank, at + 1)
            put(nonces, at, entry(contexts, i))
            put(nonces, len(weights) + at, entry(contexts, i) >> 32)
            put(nonces, 2 * len(weights) + at, entry(units, i))
            put(weights, at, weight)
            energy += np.float64(weight) * np.float64(weight)
        energies[row] = energy


@subroutine
def _class_of(bits: int) -> int:
    rank = _HEAVIEST - ((bits & 0x7FFFFFFF) >> _CLASS_SHIFT)
    return 0 if rank < 0 else _CLASSES - 1 if rank >= _CLASSES else rank
