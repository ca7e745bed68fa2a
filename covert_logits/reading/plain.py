"""Plain text, and the escaped strings that logs and scripts quote."""

import json
import re
from collections.abc import Iterator

from .encodings import decoded
from .parts import File, Part, is_prose

_QUOTED = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"?')  # a cut log may end inside one
_ESCAPE = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))++')


def read(file: File) -> Iterator[Part]:
    text = yield from decoded(file.data)
    yield from with_unescaped(text)


def with_unescaped(text: str) -> Iterator[str]:
    """The text as given comes first, so that offsets into it hold."""
    yield text
    if "\\u" in text or "\\n" in text:
        yield from quoted_prose(text, only_escaped=True)


def quoted_prose(text: str, *, only_escaped: bool = False) -> Iterator[str]:
    for match in _QUOTED.finditer(text):
        string, escapes = _ESCAPE.subn(_unescaped, match[1])
        if (escapes or not only_escaped) and is_prose(string):
            yield string


def _unescaped(match: re.Match[str]) -> str:
    return str(json.loads(f'"{match[0]}"'))
