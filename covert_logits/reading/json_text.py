"""The strings in JSON of any shape, with saved streams put together again.

Strings at the same path belong together: a chat's messages, a cell's lines, a stream's pieces.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from . import streams
from .columns import MISSING, value_at
from .embedded import MAIL_SOURCE, embedded_file
from .encodings import decoded
from .limits import LONGEST_ANSWER
from .parts import File, Member, Part, Unread, is_prose
from .plain import parts_of_plain, quoted_prose, unreadable_in

_SPACE = re.compile(r"[\s,\x1e]*")
_JSON_START = re.compile(r'[\[{][\s\[{]*+"')
_EVENT_LINE = re.compile(r"(?m)^data: ?[^\r\n]")
_OBJECT_START = re.compile(r'\{\s*"')
_FRAMING = re.compile(r"(?:event|id|retry): ?\S*\s*|data: ?\[DONE\]\s*|\s*")
_LINE_END = re.compile(r"\r\n?|\n")
_CLOSING_TAG = re.compile(r"</(?:p|div|span|li|td)>|<br ?/?>")
_FEWEST_EVENTS, _FEWEST_IDS, _MOSTLY = 3, 32, 0.6


def with_repeats(fields: list[tuple[str, object]]) -> dict[str, object]:
    """A JSON object, in which the earlier values of a repeated name get names of their own."""
    if len(record := dict(fields)) == len(fields):
        return record
    earlier = ((place, *field) for place, field in enumerate(fields, start=1))
    return record | {f"{name} ({i})": v for i, name, v in earlier if v is not record[name]}


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=with_repeats)


def may_log_a_stream(data: bytes) -> bool:
    return b'{"' in data and data.count(b'data: {"') + data.count(b'"delta"') >= _FEWEST_EVENTS


def may_be_json(text: str) -> bool:
    return bool(_JSON_START.match(text.lstrip()) or text.startswith(("data:", "event:")))


def read(file: File) -> Iterator[Part]:
    text = yield from decoded(file.data)
    if file.suffix == ".json" and text.strip() and _values(text) is None:
        yield Unread("It isn't valid JSON, so text that is split over its strings may be missed.")
    yield from parts_of_text(text, file.column)


def parts_of_text(text: str, column: str | None = None) -> Iterator[Part]:
    """Of JSON, a saved stream, or a log with either in its lines. Other text comes as it is."""
    strings = Strings()
    if (values := _values(text)) is None:
        rest = strings.add_log(text)
        if strings.has_stream:
            yield from strings.parts()
        yield from parts_of_plain(rest if strings.has_stream else text)
        return
    document = values[0] if len(values) == 1 else values
    if column and (chosen := value_at(document, column)) is not MISSING:
        strings.add(chosen)
    else:
        strings.add(document)
        if not strings.has_stream and _may_be_an_answer(text):
            yield text
    yield from strings.parts()


def parts_of_value(value: object) -> Iterator[Part]:
    strings = Strings()
    strings.add(value)
    return strings.parts()


class Strings:
    """Gathers strings by their path. A path is kept as a hash, so that depth costs nothing."""

    def __init__(self) -> None:
        self._by_path: dict[int, list[str]] = {}
        self._streamed: set[int] = set()
        self._others: list[Part] = []

    def add(self, value: object, path: int = 0, is_streamed: bool = False) -> None:
        pending = [(value, path, "", is_streamed)]
        while pending:
            value, path, name, is_streamed = pending.pop()
            if isinstance(value, str):
                self._add_string(value, path, name, is_streamed)
            elif isinstance(value, dict):
                if strand := streams.strand_of(value, name):
                    path = hash((path, strand))
                is_streamed = is_streamed or streams.is_piece(value)
                for key, inner in reversed(value.items()):
                    pending.append((inner, hash((path, key)), str(key), is_streamed))
                    if is_prose(str(key)):
                        pending.append((key, path, name, False))
            elif isinstance(value, list) and streams.is_terminal_output(value):
                pending.append((value[-1], path, name, True))
            elif isinstance(value, list | tuple):
                if _are_token_ids(name, value):
                    sentence = f"The token ids in {name} were not read; ids need a table's column."
                    self._others.append(Unread(sentence))
                pending += ((inner, path, name, is_streamed) for inner in reversed(value))

    def add_log(self, text: str, path: int = 0) -> str:
        """Take the events out of a log's lines, and return the rest."""
        rest = []
        for line in _LINE_END.split(text):
            if (start := _OBJECT_START.search(line)) and (found := _values(line[start.start() :])):
                before = line[: start.start()]
                self.add(found, path, is_streamed=before.rstrip().endswith("data:"))
                rest.append(before if is_prose(before) else "")
            elif _FRAMING.fullmatch(line):
                rest.append("")
            elif _EVENT_LINE.match(line) and not start:
                self.add(line.removeprefix("data:").removeprefix(" "), path, is_streamed=True)
            else:
                rest.append(line)
        return re.sub(r"\n{3,}", "\n\n", "\n".join(rest))

    @property
    def has_stream(self) -> bool:
        return bool(self._streamed)

    def parts(self) -> Iterator[Part]:
        for path, group in self._by_path.items():
            yield (text := _joined(group, path in self._streamed))
            yield from unreadable_in(text)
            if _CLOSING_TAG.search(text):
                from .markup import parts_of_page

                yield from parts_of_page(text)
        yield from self._others

    def _add_string(self, text: str, path: int, name: str, is_streamed: bool) -> None:
        if not is_streamed and _JSON_START.match(text.lstrip()) and (values := _values(text)):
            self.add(values, path)
            if is_prose(text) and _may_be_an_answer(text):
                self._others.append(text)
        elif len(_EVENT_LINE.findall(text)) >= _FEWEST_EVENTS:
            self._others.append(self.add_log(text, hash((path, "data"))))
        elif file := embedded_file(text, f"embedded {len(self._others) + 1}"):
            self._others.append(file)
        elif MAIL_SOURCE.match(text):
            name = f"embedded {len(self._others) + 1}.eml"
            self._others.append(Member(name, text.encode(errors="replace")))
        elif text and not (is_streamed and name in streams.LABELS):
            self._by_path.setdefault(path, []).append(text)
            if is_streamed:
                self._streamed.add(path)


def _values(text: str) -> list[object] | None:
    """One value, or several in a row."""
    values, at = [], 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            return None
        values.append(value)
    return values


def _may_be_an_answer(source: str) -> bool:
    """A model that writes JSON marks its names and short values too."""
    if len(source) > LONGEST_ANSWER:
        return False
    return sum(map(len, quoted_prose(source))) < _MOSTLY * len(source)


def _are_token_ids(name: str, values: list[object] | tuple[object, ...]) -> bool:
    is_named = name.lower().endswith(("token_ids", "input_ids", "output_ids", "tokens"))
    return is_named and len(values) >= _FEWEST_IDS and all(type(one) is int for one in values)


def _joined(strings: list[str], is_streamed: bool) -> str:
    if len(set(strings)) == 1:
        return strings[0]
    # Tokens and lines carry their own spaces, except in scripts that have none.
    spaced = sum(a[-1].isspace() or b[0].isspace() for a, b in pairwise(strings))
    unspaced = sum(len(string) <= 3 and not string.isascii() for string in strings)
    if is_streamed or 3 * (spaced + unspaced) >= len(strings):
        return "".join(strings)
    return ("\n\n" if any(" " in string for string in strings) else " ").join(strings)
