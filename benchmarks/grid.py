"""How many texts of which length each comparison gets. Slow schemes need the longest texts."""

from .peers import PEERS
from .texts import Cell

BITS = (8, 16, 32, 64, 128)
NO_NONCE = "ours, no nonce"
# (texts, tokens) at 32 bits.
HEADLINE = {
    "base": {
        "ours": (200, 200),
        NO_NONCE: (200, 90),
        "chunked Gumbel": (200, 150),
        "WeaveMark": (200, 130),
        "BiMark": (50, 400),
    },
    "chat": {
        "ours": (200, 400),
        NO_NONCE: (80, 400),
        "chunked Gumbel": (80, 600),
        "WeaveMark": (80, 600),
        "BiMark": (40, 400),
    },
    "low": {
        "ours": (80, 900),
        NO_NONCE: (40, 900),
        "chunked Gumbel": (40, 1500),
        "WeaveMark": (40, 1500),
        "BiMark": (20, 400),
    },
}
# Tokens for the other payload sizes, and how many texts each gets.
LENGTHS = {
    "base": {8: 80, 16: 100, 64: 220, 128: 360},
    "chat": {8: 160, 16: 200, 64: 300, 128: 400},
    "low": {8: 300, 16: 300, 64: 400, 128: 400},
}
COUNTS = {"base": 30, "chat": 20, "low": 12}
QUICK_LENGTH = 120


def cell(run, setting, count, length, **options):
    return Cell(run, setting, run.count(count), run.count(length, QUICK_LENGTH), **options)


def headline(run, setting, name="ours"):
    options = {"nonce_bits": 0} if name == NO_NONCE else {"scheme": name}
    return cell(run, setting, *HEADLINE[setting][name], **options)


def by_size(run, setting, name, bits):
    if bits == 32:
        return headline(run, setting, name)
    if (setting, name) == ("base", "ours") and bits > 32:  # these give a target's rate
        return cell(run, setting, 200, 40 + 5 * bits // 4, bits=bits)
    return cell(run, setting, COUNTS[setting], LENGTHS[setting][bits], bits=bits, scheme=name)


SCHEMES = ("ours", *PEERS)
