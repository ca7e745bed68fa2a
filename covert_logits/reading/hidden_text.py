"""Text that stands inside another in pieces, or percent-encoded, whatever file holds that."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote_plus

from .parts import is_prose
from .plain import unescaped

FEWEST_PIECES, LONGEST_PIECE = 32, 60
_MOST_ROWS, _LONGEST_EVENT = 100_000, 1000
# As a log prints a stream's events: in JSON, as Python objects, or in Vercel's lines.
_PIECE = re.compile(
    rf"""(?:(?:content|text|delta|token|response)["']? ?[:=] ?|(?m:^)0:)"""
    rf"""(["'])((?:(?!\1)[^\\\n]|\\.){{0,{LONGEST_PIECE}}})\1"""
)
_PIECE_HINTS = ('" ', "' ")
_PERCENT_ENCODED = re.compile(r"""(?<![^\s"<>&])[^\s"<>&]{200,}+""")


class RowsInPieces:
    """A table whose rows are one stream's tokens or events. It holds the start of a large one."""

    def __init__(self) -> None:
        self._tokens: list[str] = []
        self._events: list[str] = []

    def add(self, value: object) -> None:
        if isinstance(value, str) and len(self._tokens) + len(self._events) < _MOST_ROWS:
            if len(value) <= LONGEST_PIECE:
                self._tokens.append(value)
            elif value.startswith("data:") and len(value) <= _LONGEST_EVENT:
                self._events.append(value)

    def texts(self) -> Iterator[str]:
        yield from filter(None, [_run_together(self._tokens)])
        yield from hidden_in("\n".join(self._events))


def hidden_in(text: str) -> Iterator[str]:
    if any(text.count(hint) >= FEWEST_PIECES // 3 for hint in _PIECE_HINTS):
        pieces = [unescaped(match[2].replace("\\'", "'")) for match in _PIECE.finditer(text)]
        yield from filter(None, [_run_together(pieces)])
    yield from percent_decoded(text)


def _run_together(pieces: Sequence[str]) -> str | None:
    """None unless they are a stream's tokens, of which many bring their own space."""
    spaced = sum(piece.startswith(" ") for piece in pieces)
    return "".join(pieces) if 3 * spaced >= max(len(pieces), FEWEST_PIECES) else None


def percent_decoded(text: str) -> Iterator[str]:
    for run in _PERCENT_ENCODED.findall(text) if "%" in text else ():
        if 12 * (run.count("%") + run.count("+")) > len(run) and is_prose(own := unquote_plus(run)):
            yield own
