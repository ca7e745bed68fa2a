"""A key as one short line, without its tokenizer. docs/format.md describes it."""

import base64
import hashlib
import json
import re
import zlib

PREFIX = "covert-logits-key:"
_CHECK_BYTES, _MAX_UNPACKED = 8, 1 << 20
_LINE = re.compile(rf"""[\s"']*{PREFIX}([\w\s-]*)[\s"']*""", re.ASCII)


def encode(fields: dict[str, object]) -> str:
    packed = zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 9)
    data = packed + hashlib.sha256(packed).digest()[:_CHECK_BYTES]
    return PREFIX + base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text: str) -> object:
    """The fields, or `ValueError`. Quotes around the line, and line breaks in it, don't matter."""
    found = _LINE.fullmatch(text)
    data = base64.urlsafe_b64decode("".join(found[1].split()) + "==") if found else b""
    packed, check = data[:-_CHECK_BYTES], data[-_CHECK_BYTES:]
    if hashlib.sha256(packed).digest()[:_CHECK_BYTES] != check:
        raise ValueError("It is cut or changed.")
    return json.loads(zlib.decompressobj().decompress(packed, _MAX_UNPACKED))
