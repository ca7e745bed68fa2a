"""Tokens as units: a hash of what a token says, without whitespace, marks or case."""

import re
import string
import zlib
from dataclasses import dataclass
from functools import cached_property

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


@dataclass(frozen=True)
class UnitRule:
    version: int
    ignored: str  # characters
    markup_brackets: tuple[str, ...]  # pairs, such as "<>"

    def said(self, token: bytes) -> bytes:
        single, longer = self._ignored_bytes
        if longer and not token.isascii():
            token = longer.sub(b"", token)
        return token.translate(_LOWER_CASE, single)

    def unit_of(self, token: bytes) -> int:
        """The CRC-32 of nothing is 0, so a token that says nothing is SILENT."""
        return zlib.crc32(self.said(token))

    def is_markup(self, added_token: str) -> bool:
        """Such a token is silent, since transcripts, parsers and renderers drop it."""
        return len(added_token) > 2 and added_token[0] + added_token[-1] in self.markup_brackets

    @cached_property
    def _ignored_bytes(self) -> tuple[bytes, re.Pattern[bytes] | None]:
        longer = b"|".join(one.encode() for one in self.ignored if not one.isascii())
        return self.ignored.encode("ascii", "ignore"), re.compile(longer) if longer else None
