"""Which messages to test, and their shares of the budget. Only code bits are seen here."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Messages, Reals, Scores
from ...format.message import Codebook
from ...format.polar import design_amplitude
from .. import budget
from .list_decoder import ListDecoder
from .shortlist import Shortlist
from .tails import log_sum

_SIFTED_LIST_FACTOR = 8


class Scope(NamedTuple):
    """`sift` decodes as usual and looks the list up, where ranking a shortlist takes too long."""

    list_size: int
    shortlist: Shortlist | None = None
    sift: bool = False


class Proposal(NamedTuple):
    messages: Messages
    log_shares: Scores  # the shares add up to at most 1
    listed: int = 0  # so many at the start are from a shortlist


class Proposals(NamedTuple):
    """One for each of several stretches. A short one is filled up with shares of 0."""

    messages: Messages  # [stretches, list, words]
    log_shares: Scores
    listed: Sequence[int]

    @classmethod
    def of(cls, each: Sequence[Proposal]) -> "Proposals":
        shape = len(each), max(len(one.messages) for one in each)
        messages = np.zeros((*shape, each[0].messages.shape[1]), np.uint32)
        log_shares = np.full(shape, -np.inf)
        for row, one in enumerate(each):
            messages[row, : len(one.messages)] = one.messages
            log_shares[row, : len(one.messages)] = one.log_shares
        return cls(messages, log_shares, [one.listed for one in each])

    def row(self, row: int) -> Proposal:
        return Proposal(self.messages[row], self.log_shares[row], self.listed[row])


class Proposer:
    def __init__(self, codebook: Codebook) -> None:
        self._codebook, key = codebook, codebook.key
        self.amplitude = design_amplitude(key.message_bits, key.code_bits) if key.code_bits else 1.0

    def propose_each(self, outputs: Reals, scope: Scope) -> Proposals:
        """Like `propose`, for `outputs` [stretches, code bits]."""
        if scope.shortlist is None and outputs.size:
            llr = outputs * (2 * self.amplitude)
            return Proposals(*self._decoder.decode_each(llr, scope.list_size), [0] * len(llr))
        return Proposals.of([self.propose(row, scope) for row in outputs])

    def propose(self, outputs: Reals, scope: Scope) -> Proposal:
        """`outputs` [code bits] have unit variance, and are positive for a zero."""
        size, shortlist, sift = scope
        if shortlist is None:
            return self._decoded(outputs, size)
        if sift or shortlist.messages is None or not len(outputs):
            others = self._decoded(outputs, size * _SIFTED_LIST_FACTOR)
            held = shortlist.holds(self._codebook, others.messages)
            listed = others.messages[held], others.log_shares[held]
        else:
            listed = shortlist.best(self._codebook, outputs, size)
            if shortlist.exclusive:
                return Proposal(listed[0], _normalised(listed[1]))
            others = self._decoded(outputs, size)
        shares = budget.shortlist_shares(shortlist.exclusive)
        with np.errstate(divide="ignore"):
            log_listed, log_other = np.log(shares)
        return Proposal(
            np.concatenate([listed[0], others.messages]),
            np.concatenate([_normalised(listed[1]) + log_listed, others.log_shares + log_other]),
            len(listed[0]),
        )

    def _decoded(self, outputs: Reals, size: int) -> Proposal:
        if not len(outputs):
            return self._every_message
        return self.propose_each(outputs[None], Scope(size)).row(0)

    @cached_property
    def _decoder(self) -> ListDecoder:
        return ListDecoder(self._codebook.key.generator)

    @cached_property
    def _every_message(self) -> Proposal:
        key = self._codebook.key
        messages = self._codebook.messages(range(1 << key.payload_bits), range(1 << key.nonce_bits))
        return Proposal(messages, np.full(len(messages), -key.message_bits * math.log(2)))


def _normalised(logs: Scores) -> Scores:
    return np.asarray(logs - log_sum(logs)) if len(logs) else logs
