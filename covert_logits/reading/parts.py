"""What a reader is given, and the parts that it yields."""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

# Shorter texts than this hardly ever hold a mark.
_PROSE_LENGTH, _PROSE_SPACES = 200, 25


class File(NamedTuple):
    name: str
    data: bytes
    room: int  # the most bytes that it may unpack to
    column: str | None = None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()


class Unread(NamedTuple):
    """Something that was skipped, or is unsure."""

    sentence: str


class OnAMiss(str):
    """An `Unread` sentence that a payload settles, such as one about OCR's mistakes."""

    __slots__ = ()


class Member(NamedTuple):
    """A file inside the file, which gets a record of its own."""

    name: str
    data: bytes = b""
    error: str | None = None


class Picture(NamedTuple):
    """Its text belongs to the file around it. `label` can start a sentence."""

    label: str
    data: bytes
    may_be_decoration: bool = True


Part = str | Unread | Member | Picture
Reader = Callable[[File], Iterator[Part]]


def is_prose(text: str) -> bool:
    """Whether a field could hold a mark by itself, unlike a name, an address or a hash."""
    return len(text) >= _PROSE_LENGTH and (text.count(" ") >= _PROSE_SPACES or not text.isascii())
