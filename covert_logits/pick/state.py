"""The arrays that a pick reads and writes. Each sequence owns one *slot*, their first axis."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from ..arithmetic import MAX_CONTEXT_WIDTH, filter_bits
from ..arrays import Indices, Reals, Units, Words

if TYPE_CHECKING:  # this loads without torch, and the device kernels load without numba
    from torch import Tensor

    from ..format.key import Key

# The candidates are this many evenly spaced draws from the distribution.
DRAWS = 512
# A Bloom filter remembers used contexts. A false hit skips a context, which is still exact.
FILTER_WORDS = 1 << 14
# Offsets in a row of `State.secrets`.
CODE_KEY, SEAL_KEY, PRIVATE_KEY, PATTERN = 0, 8, 16, 24
# Block counters under the private key.
FOR_PAIR, FOR_STEP = 0, 1
# Private coin flips among the agreements part two responses that share a nonce.
NOISE_SHARE = 0.01


# numpy arrays on the host, torch tensors on a device.
IntsT = TypeVar("IntsT", Indices, "Tensor")
WordsT = TypeVar("WordsT", Words, "Tensor")
RealsT = TypeVar("RealsT", Reals, "Tensor")


class State(NamedTuple, Generic[IntsT, WordsT, RealsT]):
    units: IntsT  # [tokens + 1] of each id; the last is for all ids past the end
    widths: int  # `ContextRule.width_mask`
    survival: RealsT  # [bits + 2]: the chance of at least this many agreements
    seal_words: int
    noise_mask: int
    secrets: WordsT  # [slots, PATTERN + pattern words]
    marked: IntsT  # [slots]
    seen: IntsT  # [slots] generated tokens taken in so far
    recent: IntsT  # [slots, MAX_CONTEXT_WIDTH] units, newest first
    used: IntsT  # [slots, FILTER_WORDS]


class Overrides(NamedTuple, Generic[IntsT, RealsT]):
    """Per row, upper tails that replace those of some units. SILENT marks an empty entry."""

    units: IntsT  # [rows, entries]
    tails: RealsT  # [rows, entries]


HostState = State[Indices, Words, Reals]
HostOverrides = Overrides[Indices, Reals]


def new_state(key: Key, slots: int, units: Units) -> HostState:
    pattern_bits, widths = key.code_bits + key.presence_bits, key.rules.contexts.width_mask
    state = empty_state(slots, units, pattern_bits, key.seal_bits, widths)
    state.used[:] = first_filter(key)
    return state


def empty_state(
    slots: int, units: Units, pattern_bits: int, seal_bits: int, widths: int
) -> HostState:
    noise_bits = min(31, round(NOISE_SHARE * (pattern_bits + seal_bits)))
    return State(
        units=units,
        widths=widths,
        survival=_binomial_survival(pattern_bits + seal_bits + noise_bits),
        seal_words=seal_bits // 32,
        noise_mask=(1 << noise_bits) - 1,
        secrets=np.zeros((slots, PATTERN + pattern_bits // 32), np.uint32),
        marked=np.zeros(slots, np.int64),
        seen=np.zeros(slots, np.int64),
        recent=np.zeros((slots, MAX_CONTEXT_WIDTH), np.int64),
        used=np.zeros((slots, FILTER_WORDS), np.int64),
    )


def first_filter(key: Key) -> Indices:
    """A slot's row of `State.used` before its first token."""
    words, taken = np.zeros(FILTER_WORDS, np.int64), key.rules.contexts.taken_at_start
    np.bitwise_or.at(words, (taken >> 32) & (FILTER_WORDS - 1), filter_bits(taken))
    return words


@cache
def _binomial_survival(bits: int) -> Reals:
    survival, outcomes = np.zeros(bits + 2), 0
    for count in range(bits, -1, -1):
        outcomes += math.comb(bits, count)
        survival[count] = outcomes / (1 << bits)
    return survival
