"""How much each unit of a text counts.

Weights say how much choice the model probably had. They come from the text alone, never from the
key's secret, so any weights keep the error bound; good ones only add power.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..arrays import Contexts, Indices, Reals, Units, Weights
from .readings import TokenizedView

if TYPE_CHECKING:
    from .assistance.directions import Directions
    from .pairs import Pairs

DirectionsFor = Callable[["Pairs"], "Directions"]


class Trust(NamedTuple):
    """How far an assistant's probabilities may be from the sampler's, for a likelihood ratio."""

    own_spread: float  # of the log probability of the text's own unit
    rival_spread: float
    own_outliers: float  # the share whose spread is far wider
    absent_rivals: float  # the share that the sampler never considered
    edited: float  # the share of positions that say nothing, so that none can veto
    least_probability: float  # a unit that seems rarer was more likely misjudged
    reranks: bool = False  # whether it is sharp enough to rank messages better than weights do
    directions_for: DirectionsFor | None = None  # if the text is taken to be made with lookahead


class WeightedUnits(NamedTuple):
    """Unit i owns the entries first[i]:first[i + 1]: itself, then any rivals not picked."""

    positions: Indices  # of each unit among the text's tokens
    units: Units
    first: Indices
    entry_units: Units
    entry_weights: Weights
    entry_chances: Reals | None = None  # an assistant's probabilities; 0 for a pair in no race
    entry_contexts: Contexts | None = None  # where they aren't all their unit's


class Effort(NamedTuple):
    """How hard to look. Beside a model's forward pass, a long list costs little."""

    list_factor: int = 1
    trusts: tuple[Trust, ...] = ()  # each is a likelihood-ratio test, beside the linear one


class WeightedView(NamedTuple):
    """One way to read an input. `share` is of its source's budget."""

    tokenized: TokenizedView
    weighted: WeightedUnits
    share: float
    effort: Effort = Effort()


class WeightSource(Protocol):
    """`plain.PlainWeights` and `assistance.source.AssistedWeights` are the two cases."""

    @property
    def name(self) -> str:
        """Under which `budget` gives it a share."""

    def weigh(self, texts: Sequence[Sequence[TokenizedView]]) -> list[list[WeightedView]]:
        """For each text, given as its views, readings whose shares add up to at most 1."""
