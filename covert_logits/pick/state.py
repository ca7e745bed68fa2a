"""The arrays that a pick reads and writes. Each sequence owns one *slot*, their first axis."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from ..arithmetic import MAX_CONTEXT_WIDTH, filter_bits
from ..arrays import Indices, Reals, Units, Words

if TYPE_CHECKING:  # this loads without torch
    from torch import Tensor

    from ..format.key import Key

# The candidates are this many evenly spaced draws from the distribution.
DRAWS = 512
# A Bloom filter remembers used contexts. A false hit skips a context, which is still exact.
FILTER_WORDS = 1 << 14
# Offsets in a row of `State.secrets`.
CODE_KEY, SEAL_KEY, PRIVATE_KEY, PATTERN = 0, 8, 16, 24
# Offsets in a row that `Backend.start` takes.
SLOT, MARKED, SECRETS = 0, 1, 2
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
    always_picks: bool  # logits that are no distribution give their largest's token, and not -1
    used_at_start: IntsT  # [FILTER_WORDS]
    secrets: WordsT  # [slots, PATTERN + pattern words]
    marked: IntsT  # [slots]
    seen: IntsT  # [slots] generated tokens taken in so far
    recent: IntsT  # [slots, MAX_CONTEXT_WIDTH] units, newest first
    used: IntsT  # [slots, FILTER_WORDS]


class History(NamedTuple, Generic[IntsT]):
    """A slot has generated tokens[slot, begin[slot] : end[slot]], as far as `tokens` reaches."""

    tokens: IntsT
    begin: IntsT
    end: IntsT


class Drafts(NamedTuple, Generic[IntsT]):
    """For speculative decoding: sequence i has the rows of logits starts[i] : starts[i + 1]."""

    starts: IntsT  # [sequences + 1]
    tokens: IntsT  # [rows]: the draft before each row but a sequence's first; -1 never matches
    most: int  # drafts in one sequence


class Picks(NamedTuple, Generic[IntsT]):
    """Each sequence's tokens, up to the first that isn't its draft."""

    tokens: IntsT  # [sequences, most drafts + 1], filled up with -1
    counts: IntsT  # [sequences]


HostState = State[Indices, Words, Reals]


def new_state(key: Key, slots: int, units: Units, *, always_picks: bool = False) -> HostState:
    pattern_bits = key.code_bits + key.presence_bits
    noise_bits = min(31, round(NOISE_SHARE * (pattern_bits + key.seal_bits)))
    return State(
        units=units,
        widths=key.rules.contexts.width_mask,
        survival=_binomial_survival(pattern_bits + key.seal_bits + noise_bits),
        seal_words=key.seal_bits // 32,
        noise_mask=(1 << noise_bits) - 1,
        always_picks=always_picks,
        used_at_start=(used := _first_filter(key)),
        secrets=np.zeros((slots, PATTERN + pattern_bits // 32), np.uint32),
        marked=np.zeros(slots, np.int64),
        seen=np.zeros(slots, np.int64),
        recent=np.zeros((slots, MAX_CONTEXT_WIDTH), np.int64),
        used=np.tile(used, (slots, 1)),
    )


def _first_filter(key: Key) -> Indices:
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
