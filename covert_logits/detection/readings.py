"""Every way to read an input under one tokenizer: each view, with each weighting."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

from numpy.typing import ArrayLike

from ..errors import InputError
from ..format.vocabulary import Vocabulary
from . import budget
from .views import View, views
from .weights import WeightedUnits, WeightSource

MAX_LENGTH = 10_000_000  # characters or token ids

TextOrIds = str | Sequence[int] | ArrayLike


class WeightedView(NamedTuple):
    """`view` is None where the input was token ids. `share` is of the key's budget."""

    view: View | None
    weighted: WeightedUnits
    share: float
    num_tokens: int


def weighted_views(
    text: TextOrIds, vocabulary: Vocabulary, sources: Sequence[WeightSource]
) -> list[WeightedView]:
    """The input as given comes first."""
    if not isinstance(text, Sized) or isinstance(text, bytes | bytearray):
        raise InputError(f"Pass a str or a sequence of token ids, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The text is longer than {MAX_LENGTH:,}; split it into parts.")
    versions: Sequence[View | None] = views(text, vocabulary) if isinstance(text, str) else [None]
    found = []
    for view, view_share in zip(versions, budget.view_shares(len(versions)), strict=True):
        ids = vocabulary.checked_ids(text) if view is None else vocabulary.encode(view.text)
        named = {n: w for source in sources for n, w in source.weigh(ids, vocabulary).items()}
        for weighted, share in zip(named.values(), budget.weighting_shares([*named]), strict=True):
            found.append(WeightedView(view, weighted, view_share * share, len(ids)))
    return found
