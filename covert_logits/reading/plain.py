"""Plain text, and the escaped strings and encoded files that stand in it."""

import json
import re
from collections.abc import Iterator

from .embedded import embedded_file
from .encodings import decoded
from .parts import File, Part, Unread, is_prose

_QUOTED = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"?')  # a cut log may end inside one
_DATA_URL = re.compile(r"data:[\w/+.;=-]{1,100};base64,[\w+/=]++")
_ESCAPE = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))++')


def read(file: File) -> Iterator[Part]:
    text = yield from decoded(file.data)
    yield from parts_of_plain(text)


def parts_of_plain(text: str) -> Iterator[Part]:
    """The text as given comes first, so that offsets into it hold."""
    yield text
    if "\\u" in text or "\\n" in text:
        yield from quoted_prose(text, only_escaped=True)
    encoded = _DATA_URL.findall(text) if ";base64," in text else [text]
    files = (embedded_file(one, f"embedded {number}") for number, one in enumerate(encoded, 1))
    yield from filter(None, files)
    yield from unreadable_in(text)


def unreadable_in(text: str) -> Iterator[Unread]:
    if "-----BEGIN PGP MESSAGE-----" in text:
        yield Unread("Its encrypted part was not read.")
    if "Content-Transfer-Encoding: base64" in text:
        yield Unread("It quotes an encoded e-mail, which was not read; save that as an .eml file.")


def quoted_prose(text: str, *, only_escaped: bool = False) -> Iterator[str]:
    for match in _QUOTED.finditer(text):
        string = unescaped(match[1])
        if (string != match[1] or not only_escaped) and is_prose(string):
            yield string


def unescaped(string: str) -> str:
    return _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"'), string)
