"""How much each unit of a text counts.

Weights say how much choice the model probably had. They come from the text alone, never from the
key's secret, so any weights keep the error bound; good ones only add power.
"""

from typing import NamedTuple, Protocol

from ..arrays import Indices, TokenIds, Units, Weights
from ..format.vocabulary import Vocabulary


class WeightedUnits(NamedTuple):
    """Unit i owns the entries first[i]:first[i + 1]: itself, then any rivals not picked."""

    positions: Indices  # of each unit among the text's tokens
    units: Units
    first: Indices
    entry_units: Units
    entry_weights: Weights


class WeightSource(Protocol):
    """`plain.PlainWeights` and `assisted.AssistedWeights` are the two cases."""

    def weigh(self, ids: TokenIds, vocabulary: Vocabulary) -> dict[str, WeightedUnits]:
        """Weightings of a text, by the names under which `budget` gives them their shares."""
