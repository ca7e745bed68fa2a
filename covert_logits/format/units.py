"""Tokens as units: a hash of what a token says, without whitespace, Markdown marks or case."""

import string
import zlib
from dataclasses import dataclass

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


@dataclass(frozen=True)
class UnitRule:
    ignored: bytes

    def unit_of(self, token: bytes) -> int:
        """The CRC-32 of nothing is 0, so a token that says nothing is SILENT."""
        return zlib.crc32(token.translate(_LOWER_CASE, self.ignored))
