"""The whole division of `alpha`. Every function returns shares that add up to at most 1.

A test's share is the product of one share from each level, in this order: key; source of weights;
view (plain weights) or weighting (assisted ones); window; kind of claim; kind of score; shortlist
or not. Pooling has its three tests in place of views and windows. Shares may depend on
the text and on code bits, but never on seal bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

AS_GIVEN_SHARE = 0.8
WHOLE_TEXT_SHARE = 0.6
PRESENCE_SHARE = 0.1
_SOURCE_PARTS = {"plain": 2, "assisted": 8, "prompted": 15}


class ClaimShares(NamedTuple):
    payload: float  # divided among the listed messages by their posterior
    some_message: float  # "marked", by the best message's total; divided among all that exist
    presence_bits: float  # "marked", by the key's presence bits


class WeightingShares(NamedTuple):
    as_picked: float
    one_ahead: float  # for text made with lookahead of one token
    further_ahead: float
    replayed: float  # where the writer's lookahead is known


class ShortlistShares(NamedTuple):
    listed: float
    other: float


class PoolingShares(NamedTuple):
    as_one_text: float
    nonce_by_nonce: float
    alone: float  # divided among a few of the replies


def key_share(keys: int) -> float:
    """Of each key in a ring."""
    return 1 / keys


def view_shares(views: int) -> list[float]:
    """The text as given, then each of its repairs."""
    if views == 1:
        return [1.0]
    return [AS_GIVEN_SHARE, *[(1 - AS_GIVEN_SHARE) / (views - 1)] * (views - 1)]


def source_shares(names: Sequence[str]) -> list[float]:
    """Of the sources of weights that are at hand, whether or not each comes to run."""
    total = sum(_SOURCE_PARTS[name] for name in names)
    return [_SOURCE_PARTS[name] / total for name in names]


def weighting_shares(replays: bool) -> WeightingShares:
    if replays:
        return WeightingShares(0.125, 0.0625, 0.0625, 0.75)
    return WeightingShares(0.75, 0.125, 0.125, 0.0)


def window_shares(counts: Sequence[int]) -> list[float]:
    """The whole text's share, then that of one window of each width, given how many it has."""
    if not counts:
        return [1.0]
    return [WHOLE_TEXT_SHARE, *((1 - WHOLE_TEXT_SHARE) / len(counts) / count for count in counts)]


def claim_shares(has_presence_bits: bool) -> ClaimShares:
    if has_presence_bits:
        return ClaimShares(1 - PRESENCE_SHARE, PRESENCE_SHARE / 2, PRESENCE_SHARE / 2)
    return ClaimShares(1 - PRESENCE_SHARE, PRESENCE_SHARE, 0.0)


def score_shares(ratios: int) -> list[float]:
    """Of the linear score, then of each likelihood ratio. The first ratio gets two thirds."""
    if not ratios:
        return [1.0]
    linear, *others = [1 / 3 / ratios] * ratios
    return [linear, 2 / 3, *others]


def shortlist_shares(exclusive: bool) -> ShortlistShares:
    return ShortlistShares(1.0, 0.0) if exclusive else ShortlistShares(0.8, 0.2)


def stretch_share(units: int) -> float:
    """A further span is a claim of its own, about any stretch of a reading."""
    return 2 / (units * (units + 1))


def pooling_shares(by_nonce: bool) -> PoolingShares:
    return PoolingShares(0.25, 0.5, 0.25) if by_nonce else PoolingShares(1.0, 0.0, 0.0)
