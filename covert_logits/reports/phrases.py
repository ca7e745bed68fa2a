"""Names, times and numbers as a reader sees them."""

import math
import re
from datetime import UTC, datetime

import regex  # type: ignore[import-untyped, unused-ignore]

QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")')  # finds what `quoted` wrote, among our own words

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What could seem to close the quotes, hide in a name, or push its rest onto a line of its own.
_DECEPTIVE = regex.compile(
    r"""[\\\p{C}\p{Default_Ignorable_Code_Point}\u02ba\u02dd\u02ee\u2033\u2036\u3003]"""
    r"""|(?!['\u2019])\p{Quotation_Mark}|['\u2019](?=['\u2019])|[^\S ]| (?= )"""
)
_ROUND_NUMBERS = {10**3: "a thousand", 10**6: "a million", 10**9: "a billion", 10**12: "a trillion"}


def printable(text: object) -> str:
    """Submitted text must not move the cursor or pose as a line of the result."""
    return _CONTROL.sub("\ufffd", " ".join(str(text).split()))


def quoted(name: object) -> str:
    """A name that somebody else chose, with its quotes and invisible characters spelled out."""
    return f'"{_DECEPTIVE.sub(lambda match: _escaped(match[0]), str(name))}"'


def _escaped(character: str) -> str:
    if character == '"':
        return '\\"'
    escape = character.encode("unicode_escape").decode()
    return f"\\x{ord(character):02x}" if escape == character else escape


def title(source: str, row: int | None) -> str:
    """An input's name. A colon and the verdict follow it, so one that imitates them is quoted."""
    if source == "-":
        source = "standard input"
    elif _DECEPTIVE.search(source.replace("\\", "/")) or ": " in source or source != source.strip():
        source = quoted(source)
    return source if row is None else f"{source}, row {row}"


def moment(time: str) -> str:
    try:
        given = datetime.fromisoformat(time)
        utc = given.astimezone(UTC) if given.tzinfo else given
    except (ValueError, OverflowError):
        return quoted(time)
    return f"{utc.day} {utc:%B %Y at %H:%M} UTC"


def odds(chance: float) -> str:
    """The N of "at most 1 in N". It is rounded down, so the bound stays true."""
    number = math.floor(round(1 / max(chance, 1 / max(_ROUND_NUMBERS)), 3))
    return _ROUND_NUMBERS.get(number, f"{number:,}")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
