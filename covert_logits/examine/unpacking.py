"""From one input to its items: itself, its rows, and the files inside it, all screened for keys."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO

from ..errors import InputError
from ..format.key import Key
from ..reading import archives, json_text, limits, ocr
from ..reading.hidden_text import RowsInPieces, hidden_in
from ..reading.isolation import isolated, reason_for
from ..reading.kinds import ARCHIVES, kind_of, parts_of
from ..reading.parts import File, Member, Part, Picture, Unread
from ..reading.signatures import HEAD_BYTES, binary_format
from . import tables
from .cells import Cell, Wanted
from .gathering import Gathering
from .item import WITHHELD_NAME, Item, passed, screened
from .key_material import HOLDS_KEY, holds_key
from .screened_cells import screened_cells

_LONGEST_NAME = 200
_INDENTED_JSON = re.compile(rb"\s*[\[{]\r?\n\s*[{\"]")  # one value, under a table's name
_NO_CONTENT = "The cell holds neither text nor token ids."


class Unpacking:
    """Reads one input. All that is nested in it shares one allowance of bytes."""

    def __init__(self, column: str | None, keys: Sequence[Key]) -> None:
        self._column, self._keys = column, keys
        self._room = 0

    def items(
        self, source: str, open_it: Callable[[], AbstractContextManager[IO[bytes]]], depth: int = 0
    ) -> Iterator[Item]:
        if holds_key(source, self._keys):
            yield Item(WITHHELD_NAME, error=HOLDS_KEY)
            return
        try:
            with open_it() as stream:
                yield from self._of_stream(source, stream, depth)
        except Exception as error:  # one bad entry never stops a scan
            yield screened(Item(source, error=reason_for(error)), self._keys)

    def _of_stream(self, source: str, stream: IO[bytes], depth: int) -> Iterator[Item]:
        if not stream.seekable() or stream.tell():
            stream = io.BytesIO(limits.read_bytes(stream))
        if depth == 0:
            self._room = limits.room_for(stream.seek(0, io.SEEK_END))
            stream.seek(0)
        binary = binary_format(head := tables.start_of(stream, HEAD_BYTES))
        inner = archives.unpacked_name(source)
        table = tables.READERS.get(".parquet" if binary == "parquet" else _suffix(inner))
        if table and binary in (None, "parquet") and not _INDENTED_JSON.match(head):
            yield from self._rows(source, table, stream, depth)
        elif table and archives.is_compression(binary) and depth == 0:  # of any size
            rows = archives.unpacked(stream, binary, self._room)
            yield from self._rows(f"{source}/{inner}", table, rows, depth)
        else:
            yield from self._document(source, limits.read_bytes(stream), depth)

    def _document(self, source: str, data: bytes, depth: int) -> Iterator[Item]:
        file = File(source, data, self._room, self._column)
        kind = kind_of(file)
        # The bytes show a binary key, which decoding would garble. An archive's are its members'.
        has_members_only = kind in ARCHIVES and (kind == "mbox" or binary_format(data))
        if not has_members_only and holds_key(data, self._keys):
            raise InputError(HOLDS_KEY)
        whole = Item(source, sha256=hashlib.sha256(data).hexdigest())
        yield from self._gathered(whole, parts_of(file, kind), depth)

    def _rows(
        self, source: str, read: tables.Reader, stream: IO[bytes], depth: int
    ) -> Iterator[Item]:
        cell, wanted = None, Wanted([self._column]) if self._column else Wanted()
        pieces = RowsInPieces()
        for cell in screened_cells(read, stream, wanted, self._keys):
            pieces.add(cell.value)
            for item in self._row(source, cell, depth):
                is_the_cell = item.content is cell.value and not item.unread
                yield (passed if is_the_cell else screened)(item, self._keys)
        if cell is None:
            raise InputError("The table has no rows.")
        for text in pieces.texts():
            yield screened(Item.of_content(f"{source}/its short rows, joined", text), self._keys)

    def _row(self, source: str, cell: Cell, depth: int) -> Iterable[Item]:
        row, value, error, unread = cell
        if not error and isinstance(value, str) and not value.strip():
            error = "The cell is empty."
        if error or not isinstance(value, str | list | dict) or not value:
            return [Item(source, row=row, error=error or _NO_CONTENT, unread=unread)]
        if isinstance(value, str):
            item = Item.of_content(source, value, row)
            item = replace(item, unread=unread) if unread else item
            if not json_text.may_be_json(value):
                return [item]
            return self._gathered(item, json_text.parts_of_text(value), depth)
        if isinstance(value, list) and all(type(entry) is int for entry in value):
            return [replace(Item.of_content(source, value, row), unread=unread)]
        compact = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
        item = replace(Item.of_content(source, compact, row), unread=unread)
        return self._gathered(item, json_text.parts_of_value(value), depth)

    def _gathered(self, whole: Item, parts: Iterable[Part], depth: int) -> Iterator[Item]:
        """An item with the text among the parts, and the items of the members among them."""
        found, waiting = Gathering(whole), list[Item]()
        try:
            for part in self._with_pictures_read(parts):
                if not isinstance(part, Member):
                    for own in (part, *hidden_in(part)) if isinstance(part, str) else [part]:
                        found.add(own)
                    continue
                for item in self._member(whole, part, depth + 1):
                    found.note(item)
                    if found.has_text:
                        waiting.append(item)
                    else:  # an archive's items needn't be held
                        yield item
        except (InputError, RecursionError) as error:
            found.failure = reason_for(error)
        if outer := found.item(may_be_empty=depth > 0 and whole.row is None):
            yield screened(outer, self._keys)
        yield from waiting

    def _member(self, whole: Item, member: Member, depth: int) -> Iterator[Item]:
        self._spend(max(len(member.data), limits.MEMBER_BYTES))
        place = whole.source if whole.row is None else f"{whole.source}/row {whole.row}"
        if holds_key(member.name, self._keys):  # before it is cut short
            return iter([Item(WITHHELD_NAME, error=HOLDS_KEY)])
        source = f"{place}/{member.name.removeprefix('./')[-_LONGEST_NAME:]}"
        too_deep = f"It is nested over {limits.MAX_DEPTH} deep; unpack it first."
        if error := member.error or (depth > limits.MAX_DEPTH and too_deep):
            return iter([screened(Item(source, error=error), self._keys)])
        return self.items(source, partial(io.BytesIO, member.data), depth)

    def _with_pictures_read(self, parts: Iterable[Part]) -> Iterator[str | Unread | Member]:
        seen = set()  # a logo is on every page
        for part in parts:
            if not isinstance(part, Picture):
                yield part
            elif (digest := hashlib.sha256(part.data).digest()) not in seen:
                seen.add(digest)
                self._spend(limits.PICTURE_BYTES)
                try:
                    yield from isolated(ocr.read, part, ocr.chosen_languages())
                except InputError as error:
                    yield Unread(f"{part.label} was not read. {error}")

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise InputError(limits.NO_ROOM)


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
