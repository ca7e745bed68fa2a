"""Known payloads, as messages to try one by one in place of decoding."""

from collections.abc import Sequence
from typing import NamedTuple

from ..arrays import Messages, Words
from ..errors import InputError
from ..format.message import Codebook

MAX_CANDIDATE_MESSAGES = 1 << 22


class CandidateMessages(NamedTuple):
    messages: Messages
    codewords: Words


def messages_of(codebook: Codebook, payloads: Sequence[int]) -> CandidateMessages:
    """Each payload with every nonce."""
    nonce_bits = codebook.key.nonce_bits
    if not 0 < len(payloads) << nonce_bits <= MAX_CANDIDATE_MESSAGES:
        raise InputError(
            f"With {nonce_bits} nonce bits, `candidates` takes 1 to "
            f"{MAX_CANDIDATE_MESSAGES >> nonce_bits} payloads, not {len(payloads)}. "
            "Leave it out to decode any payload."
        )
    messages = codebook.messages(payloads, range(1 << nonce_bits))
    return CandidateMessages(messages, codebook.codewords(messages))
