"""Paths as a stream of things to test, and the short lists that options name."""

import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from ..detection.assistance.protocol import Prompt
from ..errors import InputError
from ..format.key import Key
from ..format.payloads import parse_payload
from ..reading.limits import read_bytes
from . import tables
from .cells import Cell, Wanted
from .documents import text_of
from .folders import STDIN, Paths, files_in, opened
from .item import WITHHELD_NAME, Item, screened
from .key_material import HOLDS_KEY, holds_key, without_keys
from .screened_cells import screened_cells
from .unpacking import Unpacking

__all__ = [
    "STDIN",
    "Item",
    "Paths",
    "files_in",
    "items",
    "items_of_bytes",
    "parse_prompt",
    "read_payloads",
    "read_prompts",
    "read_text",
    "screened",
]


def items(paths: Paths, column: str | None = None, keys: Sequence[Key] = ()) -> Iterator[Item]:
    """Yield an item for each document, each file inside one, and each row of each table.

    Args:
        paths: Files or folders; "-" is standard input.
        column: A table's column of text or token ids, or a path into nested records.
        keys: An input that holds a key comes as an error. These are also known by their secrets.
    """
    for file in files_in(paths):
        yield from Unpacking(column, keys).items(str(file), partial(_opened, file))


def items_of_bytes(
    name: str, data: bytes, column: str | None = None, keys: Sequence[Key] = ()
) -> Iterator[Item]:
    """Like `items`, for a file that is in memory. Nothing is written to disk."""
    return Unpacking(column, keys).items(name, partial(io.BytesIO, data))


def read_text(path: str) -> str:
    return _text(path, ()).replace("\r\n", "\n").strip()


def parse_prompt(text: str) -> Prompt:
    """A question; or in JSON, a list of messages, or a request with "messages" or "prompt"."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("[", "{", "```json", "//")) and re.search(
            "[\"']role[\"']", text
        ):
            raise InputError(f"The prompt looks like messages, but isn't JSON: {error}.") from None
        return text
    found = parsed.get("messages") or parsed.get("prompt") if isinstance(parsed, dict) else parsed
    are_messages = isinstance(found, list) and any(isinstance(one, dict) for one in found)
    return cast(Prompt, found) if are_messages or isinstance(found, str) else text


def read_prompts(path: str, column: str | None = None, keys: Sequence[Key] = ()) -> list[str]:
    """A table's prompt column, or a text file's lines."""
    wanted = [column] if column else ["prompt", "text"]
    return [str(value) for _, value in _values(path, wanted, keys)]


def read_payloads(path: str, keys: Sequence[Key] = ()) -> list[int]:
    """A table's payload column, or a text file's lines: decimal or 0x numbers."""
    texts = ((row, str(value).strip().lower()) for row, value in _values(path, ["payload"], keys))
    return [parse_payload(text, f"{path}, line {row}") for row, text in texts if text != "payload"]


def _values(path: str, wanted: list[str], keys: Sequence[Key]) -> list[tuple[int, object]]:
    if holds_key(path, keys):
        raise InputError(f"{WITHHELD_NAME}: {HOLDS_KEY}")
    try:
        if read := tables.READERS.get(Path(path).suffix.lower()):
            with opened(path) as file:
                cells = list(screened_cells(read, file, Wanted(wanted), keys))
        else:
            lines = _text(path, keys).splitlines()
            cells = [Cell(row, line.strip()) for row, line in enumerate(lines, start=1)]
    except InputError as error:
        raise InputError(f"{path}: {without_keys(str(error), keys)}") from None
    for cell in cells:
        if cell.error:
            raise InputError(f"{path}, line {cell.row}: {cell.error}")
    values = [(cell.row, cell.value) for cell in cells if cell.value not in (None, "")]
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def _opened(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STDIN else opened(path)


def _text(path: str, keys: Sequence[Key]) -> str:
    with _opened(path) as file:
        data = read_bytes(file)
    if holds_key(data, keys) or holds_key(text := text_of(data, Path(path).suffix), keys):
        raise InputError(HOLDS_KEY)
    return text
