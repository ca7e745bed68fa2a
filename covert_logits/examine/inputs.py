"""Paths as a stream of things to test, and the short lists that options name."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple, Self

from ..errors import CovertLogitsError, InputError
from ..format.payloads import parse_payload
from . import documents, tables

TEXT_COLUMNS = ("text", "content", "response", "token_ids", "input_ids", "tokens")
STDIN = "-"


class Item(NamedTuple):
    """A document or a table's row, or the reason why it can't be read."""

    source: str
    row: int | None = None
    content: str | list[int] = ""
    sha256: str | None = None
    error: str | None = None

    @classmethod
    def of_content(cls, source: str, content: str | list[int], row: int | None = None) -> Self:
        """A text or token ids that are already in memory. `source` names them in the record."""
        text = content if isinstance(content, str) else json.dumps(content, separators=(",", ":"))
        return cls(source, row, content, hashlib.sha256(text.encode(errors="replace")).hexdigest())


def files_in(paths: Iterable[str]) -> list[str]:
    """A folder stands for the files below it, in a fixed order, without hidden ones."""
    files = []
    for path in paths:
        if path == STDIN or not Path(path).is_dir():
            files.append(path)
            continue
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            files += (str(Path(folder, name)) for name in sorted(names) if not name.startswith("."))
    if not files:
        raise InputError("There are no files to read.")
    return files


def items(files: Iterable[str], column: str | None = None) -> Iterator[Item]:
    for file in files:
        try:
            if Path(file).suffix.lower() in tables.READERS:
                yield from _rows(file, [column] if column else list(TEXT_COLUMNS))
            else:
                yield _document(file)
        except (CovertLogitsError, OSError, UnicodeError) as error:
            yield Item(file, error=str(getattr(error, "strerror", None) or error))


def read_prompts(path: str, column: str | None = None) -> list[str]:
    """A table's prompt column, or a text file's lines."""
    return [str(value) for _, value in _values(path, [column] if column else ["prompt", "text"])]


def read_payloads(path: str) -> list[int]:
    """A table's payload column, or a text file's lines: decimal or 0x numbers."""
    texts = ((row, str(value).strip().lower()) for row, value in _values(path, ["payload"]))
    return [parse_payload(text, f"{path}, line {row}") for row, text in texts if text != "payload"]


def _values(path: str, wanted: list[str]) -> list[tuple[int, object]]:
    suffix = Path(path).suffix.lower()
    if suffix in tables.READERS:
        cells = list(tables.READERS[suffix](Path(path), wanted))
    else:
        lines = str(_document(path).content).splitlines()
        cells = [tables.Cell(row, line.strip()) for row, line in enumerate(lines, start=1)]
    for cell in cells:
        if cell.error:
            raise InputError(f"{path}, line {cell.row}: {cell.error}")
    values = [(cell.row, cell.value) for cell in cells if cell.value not in (None, "")]
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def _document(file: str) -> Item:
    with nullcontext(sys.stdin.buffer) if file == STDIN else Path(file).open("rb") as stream:
        data = documents.read_bytes(stream)
    text = documents.text_of(data, Path(file).suffix)
    return Item(file, None, text, hashlib.sha256(data).hexdigest())


def _rows(file: str, wanted: list[str]) -> Iterator[Item]:
    cell = None
    for cell in tables.READERS[Path(file).suffix.lower()](Path(file), wanted):
        try:
            if cell.error:
                raise InputError(cell.error)
            content = tables.as_content(cell.value)
        except InputError as error:
            yield Item(file, cell.row, error=str(error))
            continue
        yield Item.of_content(file, content, cell.row)
    if cell is None:
        raise InputError("The table has no rows.")
