"""Files that stand in base64 inside a text."""

import binascii
import re
from contextlib import suppress

from .parts import Member, Picture, is_prose
from .signatures import binary_format

_BASE64 = re.compile(r"(?:data:[^,]{0,200};base64,)?([\w+/\r\n-]{200,}+={0,2})\s*", re.ASCII)
_URL_SAFE = str.maketrans("-_", "+/")


def embedded_file(text: str, name: str) -> Member | Picture | None:
    """None for anything else in base64, such as a signature or a vector."""
    if not (match := _BASE64.fullmatch(text)):
        return None
    with suppress(ValueError):
        data = binascii.a2b_base64(match[1].translate(_URL_SAFE) + "==")
        if binary_format(data) or text.startswith("data:") or is_prose(data.decode()):
            return member_or_picture(name, data)
    return None


def member_or_picture(name: str, data: bytes) -> Member | Picture:
    is_picture = binary_format(data) == "picture"
    return Picture(f"The picture {name}", data) if is_picture else Member(name, data)
