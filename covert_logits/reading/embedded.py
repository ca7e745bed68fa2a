"""Files that stand in base64 inside a text."""

import binascii
import codecs
import re
from contextlib import suppress

from .parts import Member, Picture, is_prose
from .signatures import binary_format

_BASE64 = re.compile(r"(?:data:[^,]{0,200};base64,)?([\w+/\r\n-]{200,}+={0,2})\s*", re.ASCII)
_CONTROL = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f]")
MAIL_SOURCE = re.compile(r"(?is)[\w-]++: .*?\ncontent-transfer-encoding:")
_URL_SAFE = str.maketrans("-_", "+/")


def embedded_file(text: str, name: str) -> Member | Picture | None:
    """None for anything else in base64, such as a signature or a vector."""
    if not (match := _BASE64.fullmatch(text)):
        return None
    with suppress(ValueError):
        data = binascii.a2b_base64(match[1].translate(_URL_SAFE) + "==")
        if binary_format(data) or text.startswith("data:") or _is_text(data):
            return member_or_picture(name, data)
    return None


def _is_text(data: bytes) -> bool:
    """In any encoding. Random bytes hold control codes, and tokens and hashes hold no spaces."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return is_prose(data.decode("utf-16"))
    if _CONTROL.search(data):
        return False
    return bool(MAIL_SOURCE.match(data.decode("latin-1"))) or is_prose(data.decode(errors="ignore"))


def member_or_picture(name: str, data: bytes) -> Member | Picture:
    is_picture = binary_format(data) == "picture"
    return Picture(f"The picture {name}", data) if is_picture else Member(name, data)
