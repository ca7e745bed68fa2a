"""Integer arithmetic that numba, torch and Triton all run from this one definition.

Only operators appear here, and every right shift is masked, so signed and unsigned words of the
same width give the same bits. `Any` stands for a scalar or a tensor of such words.
"""

from typing import Any

SILENT = 0  # the unit of a token that says nothing
NO_CONTEXT = 0
MAX_CONTEXT_WIDTH = 16
SIGMA = (0x61707865, 0x3320646E, 0x79622D32, 0x6B206574)
BLOCK_WORDS, KEY_WORDS = 16, 8


def quarter_round(w: Any, x: Any, y: Any, z: Any) -> Any:
    a = w + x
    d = z ^ a
    d = (d << 16) | ((d >> 16) & 0xFFFF)
    c = y + d
    b = x ^ c
    b = (b << 12) | ((b >> 20) & 0xFFF)
    a = a + b
    d = d ^ a
    d = (d << 8) | ((d >> 24) & 0xFF)
    c = c + d
    b = b ^ c
    b = (b << 7) | ((b >> 25) & 0x7F)
    return a, b, c, d


def double_round(state: Any) -> Any:
    """Two of ChaCha's rounds (RFC 8439) on a tuple of 16 32-bit words."""
    a0, b0, c0, d0 = quarter_round(state[0], state[4], state[8], state[12])
    a1, b1, c1, d1 = quarter_round(state[1], state[5], state[9], state[13])
    a2, b2, c2, d2 = quarter_round(state[2], state[6], state[10], state[14])
    a3, b3, c3, d3 = quarter_round(state[3], state[7], state[11], state[15])
    a0, b1, c2, d3 = quarter_round(a0, b1, c2, d3)
    a1, b2, c3, d0 = quarter_round(a1, b2, c3, d0)
    a2, b3, c0, d1 = quarter_round(a2, b3, c0, d1)
    a3, b0, c1, d2 = quarter_round(a3, b0, c1, d2)
    return a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3


def count_ones(word: Any) -> Any:
    """Set bits in a 32-bit word."""
    word = word - ((word >> 1) & 0x55555555)
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return ((word * 0x01010101) >> 24) & 0xFF


def fold(context: Any, unit: Any) -> Any:
    """Extend a 64-bit context hash by one older unit. The result is odd, so 0 can mean none."""
    context = (context ^ (unit << 1)) * 0x2545F4914F6CDD1D
    context = (context ^ ((context >> 32) & 0xFFFFFFFF)) * 0x5851F42D4C957F2D
    return (context ^ ((context >> 29) & 0x7FFFFFFFF)) | 1


def filter_bits(context: Any) -> Any:
    """The four bits that stand for a context in its word of a Bloom filter."""
    one = context & 1
    low = (one << ((context >> 1) & 63)) | (one << ((context >> 7) & 63))
    return low | (one << ((context >> 13) & 63)) | (one << ((context >> 19) & 63))
