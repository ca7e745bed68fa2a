"""An assistant's probabilities, moved from its own tokens to the key's units."""

import codecs
from typing import NamedTuple

import numpy as np

from ...arithmetic import SILENT
from ...arrays import Flags, Indices, Reals, TokenIds, Units
from ...format.vocabulary import Vocabulary
from .sampling import Distribution

RIVALS = 8
_INSIDE_A_TOKEN = 0.9  # the probability of a unit that starts inside one of the assistant's


class Choices(NamedTuple):
    """[units, 1 + RIVALS]: the text's unit, then its rivals. A probability of 0 is no entry."""

    units: Units
    probabilities: Reals


def spelling(ids: TokenIds, vocabulary: Vocabulary) -> tuple[str, Indices]:
    """The tokens' text, and where each ends in it. Unlike `decode`, this drops and adds nothing."""
    tokens = [vocabulary.tokens[i] if i < len(vocabulary) else b"" for i in ids.tolist()]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pieces = [decoder.decode(token) for token in tokens]
    return "".join(pieces), np.cumsum([len(piece) for piece in pieces])


def choices_of(
    ids: TokenIds, top_ids: TokenIds, chances: Distribution, table: Units
) -> tuple[Indices, Choices]:
    """The positions that aren't silent, with each unit's probability given "not silent"."""
    tokens = np.column_stack([ids, top_ids[:, :RIVALS]])
    units = table[np.minimum(tokens, len(table) - 1)]
    rivals = (chances.top * (top_ids != ids[:, None]))[:, :RIVALS]
    positions = np.flatnonzero(units[:, 0] != SILENT)
    units, probabilities = units[positions], np.column_stack([chances.own, rivals])[positions]
    same = units[:, :, None] == units[:, None]
    audible = 1 - (probabilities * (units == SILENT)).sum(1, keepdims=True)
    merged = (same * probabilities[:, None]).sum(2) / np.maximum(audible, 1e-9)
    return positions, Choices(units, np.minimum(merged, 1) * _distinct(units))


def aligned(
    theirs: Choices, their_ends: Indices, units: Units, ends: Indices, known: Units
) -> Choices:
    """`theirs` for another tokenization. `ends` are in characters; `known` are the key's units."""
    their_starts, starts = np.append(0, their_ends[:-1]), np.append(0, ends[:-1])
    first, after = np.searchsorted(their_starts, starts), np.searchsorted(their_starts, ends)
    surprise = np.append(0, np.log(theirs.probabilities[:, 0] + 1e-12).cumsum())
    own = np.where(after > first, np.exp(surprise[after] - surprise[first]), _INSIDE_A_TOKEN)
    first = np.minimum(first, len(their_starts) - 1)
    all_units = np.column_stack([units, theirs.units[first, 1:]])
    # A rival counts only where both start a token, and only if the sampler could have picked it.
    real = (their_starts[first] == starts)[:, None] & np.isin(all_units[:, 1:], known)
    probabilities = np.column_stack([np.minimum(own, 1), theirs.probabilities[first, 1:] * real])
    return Choices(all_units, probabilities * _distinct(all_units))


def _distinct(units: Units) -> Flags:
    """A unit may be scored once at a position, or its bits would count twice."""
    first = (units[:, :, None] == units[:, None]).argmax(2) == np.arange(units.shape[1])
    return np.asarray(first & (units != SILENT))
