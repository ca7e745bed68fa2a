"""Bytes as text, and whether their encoding is in doubt."""

import codecs
from collections.abc import Generator
from contextlib import suppress
from typing import NamedTuple

from ..errors import InputError
from .parts import Unread

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SHIFT_TO_JAPANESE = b"\x1b$B"


class Encoding(NamedTuple):
    name: str
    is_sure: bool = True

    @property
    def doubt(self) -> str:
        return f"The encoding is unsure: the text was read as {self.name}. Save it as UTF-8."


def decoded(data: bytes, declared: str | None = None) -> Generator[Unread, None, str]:
    """Return the text, and yield any doubt about it."""
    encoding = encoding_of(data, declared)
    if not encoding.is_sure:
        yield Unread(encoding.doubt)
    return data.decode(encoding.name, "replace").removeprefix("\ufeff")


def encoding_of(data: bytes, declared: str | None = None) -> Encoding:
    """`data` may be a file's start. Files often declare another encoding, and are UTF-8."""
    # UTF-16 and ISO 2022 can be valid UTF-8 as well.
    may_be_utf8 = _SHIFT_TO_JAPANESE not in data and 100 * data.count(0) <= len(data)
    if declared and declared.lower() in ("iso-8859-1", "latin1", "us-ascii"):
        declared = "cp1252"  # as in browsers
    for name in ("utf-8" if may_be_utf8 else None, declared):
        with suppress(ValueError, LookupError):
            if name and isinstance(codecs.getincrementaldecoder(name)().decode(data), str):
                return Encoding(name)
    if may_be_utf8 and _is_utf8_but_for_strays(data):
        return Encoding("utf-8", is_sure=False)
    return _guess(data)


def _is_utf8_but_for_strays(data: bytes) -> bool:
    valid = data.decode(errors="ignore")
    strays = len(data) - len(valid.encode())
    return len(valid) - len(valid.encode("ascii", "ignore")) > strays


def _guess(data: bytes) -> Encoding:
    """Firefox's detector picks a code page well, but knows neither UTF-16 nor binary data."""
    import chardetng_py
    import charset_normalizer

    choices = [*_UNICODE, codecs.lookup(chardetng_py.detect(data)).name]
    best = charset_normalizer.from_bytes(data, cp_isolation=choices).best()
    if best is None:
        raise InputError("The input is binary, or text in an unknown encoding; save it as UTF-8.")
    return Encoding(best.encoding, is_sure=best.bom or best.coherence > 0)
