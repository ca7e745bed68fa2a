"""What a text says once escapes, base64, hex and gzip are taken off, wherever in it they stand."""

import binascii
import html
import re
import string
import zlib
from collections.abc import Iterator
from contextlib import suppress

from ..detection.repairs.invisible import TERMINAL_CODE

_DEPTH = 3
_SHORTEST_RUN = 20  # digits in a row; prose seldom has so many
_MOST_INFLATED = 1 << 16
_BASE64 = (string.ascii_letters + string.digits + "+/-_").encode()
_HEX = string.hexdigits.encode()
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# As in JSON and source code, URLs, and quoted-printable mail.
# A pattern that opens with a set of characters is searched for several times as fast.
_ESCAPE = re.compile(rb"[\\%=](?:(?:(?<=\\)(?:x|u00)|(?<!\\))([0-9A-Fa-f]{2})|(?<=\\)([\\nrt']))")
_ESCAPED_LETTERS = {b"\\": b"\\", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"'": b"'"}
_TERMINAL_CODE = re.compile(TERMINAL_CODE.encode())
_ENTITY = re.compile(rb"&#?\w{1,8};")
_SMALL_NUMBER = re.compile(rb"\b[12]?\d\d?\b")
# As xxd and hexdump print it: an offset, the bytes, and the bytes again as text.
_DUMP_LINE = re.compile(rb"(?m)^[0-9a-f]{6,8}:? +((?:[0-9a-f]{2} {0,2}){1,16}).*")


def all_but(kept: bytes) -> bytes:
    return bytes(set(range(256)) - set(kept))


class _Alphabet:
    def __init__(self, digits: bytes, spacing: bytes) -> None:
        self.others, self._spacing = all_but(digits), spacing
        self._as_ones = bytes(byte in digits for byte in range(256))

    def has_run_in(self, data: bytes) -> bool:
        return b"\1" * _SHORTEST_RUN in data.translate(self._as_ones, self._spacing)


_BASE64_DIGITS = _Alphabet(_BASE64, b"\0\r\n")
_HEX_DIGITS = _Alphabet(_HEX, b"\0\r\n :,x")
_DECIMAL_DIGITS = _Alphabet(string.digits.encode(), b"\r\n ,")


def decodings(data: bytes, depth: int = _DEPTH) -> Iterator[bytes]:
    """The data, then its decodings. Most of them are noise."""
    yield data
    if depth:
        for inner in _decoded_once(data):
            yield from decodings(inner, depth - 1)


def _decoded_once(data: bytes) -> Iterator[bytes]:
    if (plain := _unescaped(data)) != data:
        yield plain
    # All digits are decoded as one run, from each alignment, so cuts and line breaks don't matter.
    if _BASE64_DIGITS.has_run_in(data):
        digits = data.translate(_URL_SAFE, _BASE64_DIGITS.others)
        for skipped in range(4):
            yield binascii.a2b_base64(digits[skipped:] + b"A" * ((skipped - len(digits)) % 4))
    if _HEX_DIGITS.has_run_in(data):
        bare = data.replace(b"0x", b"")
        for form in dict.fromkeys((bare, _DUMP_LINE.sub(rb"\1", bare))):
            digits = form.translate(None, _HEX_DIGITS.others)
            for skipped in range(2):
                yield binascii.a2b_hex(digits[skipped:] + b"0" * ((len(digits) - skipped) % 2))
    if _DECIMAL_DIGITS.has_run_in(data):
        yield bytes(int(number[0]) % 256 for number in _SMALL_NUMBER.finditer(data))
    if (start := data.find(b"\x1f\x8b\x08")) >= 0:
        with suppress(zlib.error):
            yield zlib.decompressobj(wbits=31).decompress(data[start:], _MOST_INFLATED)


def _unescaped(data: bytes) -> bytes:
    if b"\x1b" in data:
        data = _TERMINAL_CODE.sub(b"", data)
    if b"&" in data:
        data = _ENTITY.sub(lambda match: html.unescape(match[0].decode()).encode(), data)
    if b"\\" in data or b"%" in data or b"=" in data:
        data = _ESCAPE.sub(_escaped_byte, data)
    return data


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    return binascii.a2b_hex(match[1]) if match[1] else _ESCAPED_LETTERS[match[2]]
