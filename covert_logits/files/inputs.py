"""Paths as a stream of things to test, and the short lists that options name."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..errors import CovertLogitsError, InputError
from . import documents, tables

TEXT_COLUMNS = ("text", "content", "response", "token_ids", "input_ids", "tokens")
STDIN = "-"
_DECIMAL = re.compile(r"\d{1,99}(\.\d{1,99})?(e\+?\d\d?)?")


class Item(NamedTuple):
    """A document or a table's row, or the reason why it can't be read."""

    source: str
    row: int | None = None
    content: str | list[int] = ""
    sha256: str | None = None
    error: str | None = None


def files_in(paths: Iterable[str]) -> Iterator[str]:
    """A folder stands for the files below it, in a fixed order, without hidden ones."""
    for path in paths:
        if path == STDIN or not Path(path).is_dir():
            yield path
            continue
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (
                str(Path(folder, name)) for name in sorted(names) if not name.startswith(".")
            )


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
    payloads = []
    for row, value in _values(path, ["payload"]):
        text = str(value).strip().lower()
        # Spreadsheets write 12.0 or 1.2e+01. That is exact unless digits were dropped, as in 1e+01.
        number = Decimal(text) if _DECIMAL.fullmatch(text) else None
        if number is not None and number == int(number) and int(number.as_tuple().exponent) <= 0:
            payloads.append(int(number))
        elif re.fullmatch("0x[0-9a-f]+", text):
            payloads.append(int(text, 16))
        elif text != "payload":
            raise InputError(
                f"{path}, line {row}: {text[:40]!r} is not a whole decimal or 0x number."
            )
    return payloads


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
        text = content if isinstance(content, str) else json.dumps(content, separators=(",", ":"))
        yield Item(
            file, cell.row, content, hashlib.sha256(text.encode(errors="replace")).hexdigest()
        )
    if cell is None:
        raise InputError("The table has no rows.")
