"""Paths as a stream of things to test, and the short lists that options name."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np

from ..detection.assistance.protocol import Prompt
from ..detection.readings import TextOrIds
from ..errors import CovertLogitsError, InputError
from ..format.key import Key
from ..format.payloads import parse_payload
from . import documents, tables
from .key_material import HOLDS_KEY, holds_key, without_keys
from .screened_cells import screened_cells

TEXT_COLUMNS = ("text", "content", "response", "token_ids", "input_ids", "tokens")
STDIN = "-"
WITHHELD_NAME = "(name withheld)"

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Item:
    """A document or a table's row, or the reason why it can't be read. `items` reads them."""

    source: str
    _: KW_ONLY
    row: int | None = None
    content: str | list[int] = ""
    sha256: str | None = None
    error: str | None = None
    unread: tuple[str, ...] = ()  # a sentence for each part that was skipped, or is unsure

    @classmethod
    def of_content(cls, source: str, content: TextOrIds, row: int | None = None) -> Self:
        """A text or token ids that are already in memory. `source` names them in the record."""
        if isinstance(content, bytes | bytearray):
            raise InputError("Pass a str or token ids, not bytes; `items` reads files.")
        held = content if isinstance(content, str | list) else np.asarray(content).tolist()
        text = (
            held if isinstance(held, str) else json.dumps(held, separators=(",", ":"), default=int)
        )
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        return cls(source, row=row, content=held, sha256=digest)


def screened(item: Item, keys: Sequence[Key] = ()) -> Item:
    """The item itself or, if a key stands anywhere in it, an error that quotes nothing.

    The secrets of `keys` are also recognised with nothing around them.
    """
    if holds_key(item.source, keys):
        return Item(WITHHELD_NAME, row=item.row, error=HOLDS_KEY)
    if any(isinstance(part, str) and holds_key(part, keys) for part in (item.content, item.error)):
        return Item(item.source, row=item.row, error=HOLDS_KEY)
    return item


def files_in(paths: Paths, own: Iterable[str | os.PathLike[str]] = ()) -> list[str]:
    """A folder stands for the files below it, in a fixed order, without hidden ones.

    Nor does it stand for the command's `own` files, such as its keys and its report.
    """
    files: list[str] = []
    left_out = set(map(_identity, own)) - {None}

    def keep_unlisted(error: OSError) -> None:
        files.append(error.filename)  # so that the folder gets an error record, not silence

    for path in map(str, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a long name)
            files.append(path)
            continue
        for folder, folders, names in os.walk(path, onerror=keep_unlisted):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found = (str(Path(folder, name)) for name in sorted(names) if not name.startswith("."))
            files += (file for file in found if not left_out or _identity(file) not in left_out)
    if not files:
        raise InputError("There are no files to read.")
    return files


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None


def items(paths: Paths, column: str | None = None, keys: Sequence[Key] = ()) -> Iterator[Item]:
    """Yield an item for each document, and for each row of each table.

    Args:
        paths: Files or folders; "-" is standard input.
        column: A table's column of text or token ids, if its name isn't a usual one.
        keys: An input that holds a key comes as an error. These are also known by their secrets.
    """
    for file in files_in(paths):
        if holds_key(file, keys):
            yield Item(WITHHELD_NAME, error=HOLDS_KEY)
            continue
        try:
            if Path(file).suffix.lower() in tables.READERS:
                yield from _rows(file, [column] if column else list(TEXT_COLUMNS), keys)
            else:
                yield _document(file, keys)
        except (CovertLogitsError, OSError, UnicodeError) as error:
            yield screened(Item(file, error=str(getattr(error, "strerror", None) or error)), keys)


def read_text(path: str) -> str:
    return str(_document(path, ()).content).replace("\r\n", "\n").strip()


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
        if Path(path).suffix.lower() in tables.READERS:
            cells = list(screened_cells(Path(path), wanted, keys))
        else:
            lines = str(_document(path, keys).content).splitlines()
            cells = [tables.Cell(row, line.strip()) for row, line in enumerate(lines, start=1)]
    except InputError as error:
        raise InputError(f"{path}: {without_keys(str(error), keys)}") from None
    for cell in cells:
        if cell.error:
            raise InputError(f"{path}, line {cell.row}: {cell.error}")
    values = [(cell.row, cell.value) for cell in cells if cell.value not in (None, "")]
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def _document(file: str, keys: Sequence[Key]) -> Item:
    with nullcontext(sys.stdin.buffer) if file == STDIN else Path(file).open("rb") as stream:
        data = documents.read_bytes(stream)
    # The bytes show a binary key, which decoding would garble; the text shows one in a PDF.
    if holds_key(data, keys) or holds_key(text := documents.text_of(data, Path(file).suffix), keys):
        raise InputError(HOLDS_KEY)
    return Item(file, content=text, sha256=hashlib.sha256(data).hexdigest())


def _rows(file: str, wanted: list[str], keys: Sequence[Key]) -> Iterator[Item]:
    cell = None
    for cell in screened_cells(Path(file), wanted, keys):
        try:
            if cell.error:
                raise InputError(cell.error)
            content = tables.as_content(cell.value)
        except InputError as error:
            yield Item(file, row=cell.row, error=str(error))
            continue
        yield Item.of_content(file, content, cell.row)
    if cell is None:
        raise InputError("The table has no rows.")
