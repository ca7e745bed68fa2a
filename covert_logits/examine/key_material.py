"""Recognising a key in an input, so that it is never shown."""

import re
import string
import unicodedata
from collections.abc import Sequence

from ..format.key import Key
from ..format.key_file import FORMAT
from .decodings import all_but, decodings

HOLDS_KEY = "The input holds a secret key or part of one, so it isn't read or shown. Take it out."

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_LAYOUT = all_but((string.ascii_letters + string.digits + "-:").encode())
_NAME = FORMAT.encode()
# These match a text in lower case without its layout, so quoting, wrapping and UTF-16 hide nothing.
# Each starts with a literal, which is quick to search for.
_SIGNS = [
    re.compile(pattern)
    for pattern in (
        rb"format:?" + _NAME,
        rb"secret:?[0-9a-f]{32}",  # fewer digits leave over 128 bits unknown
        rb"keyid:?[0-9a-f]{32}secret",
        rb"--(?:begin|end)[a-z0-9]{0,20}privatekey",
    )
]
_EXPORT = re.compile(rb"(?i)" + _NAME + rb":[\s>]*+[\w+/=.:-]{12}|" + _NAME + rb":[\w+/=.:-]")
_ED25519_PRIVATE_KEY = bytes.fromhex("06032b657004220420")  # in DER, just before the key's bytes
_CHUNK = 256  # normalising takes quadratic time in a run of combining marks


def holds_key(content: str | bytes, keys: Sequence[Key] = ()) -> bool:
    """Whether a key of this package or a PEM private key stands in `content`, even in part.

    A secret with nothing around it looks like any hash, so only those of `keys` are known then.
    """
    pieces = [piece for key in keys for piece in key.secret_pieces]
    for data in decodings(_as_bytes(content)):
        if _ED25519_PRIVATE_KEY in data or any(piece in data for piece in pieces):
            return True
        bare = data.translate(_LOWER_CASE, _LAYOUT)
        if any(sign.search(bare) for sign in _SIGNS):
            return True
        if _NAME + b":" in bare and not _is_only_named(data, bare):
            return True
    return False


def without_keys(message: str, keys: Sequence[Key] = ()) -> str:
    return HOLDS_KEY if holds_key(message, keys) else message


def _is_only_named(data: bytes, bare: bytes) -> bool:
    """Prose may name an export's prefix, with a space or a quote after it."""
    return not _EXPORT.search(data) and data.lower().count(_NAME + b":") == bare.count(_NAME + b":")


def _as_bytes(content: str | bytes) -> bytes:
    if isinstance(content, bytes):
        return content
    if content.isascii():
        return content.encode()
    chunks = (content[start : start + _CHUNK] for start in range(0, len(content), _CHUNK))
    return b"".join(unicodedata.normalize("NFKD", one).encode("ascii", "ignore") for one in chunks)
