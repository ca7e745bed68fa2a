"""Streaming one column of JSON Lines, CSV or Parquet."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice, starmap
from pathlib import Path
from typing import IO, Self, TextIO

from ..detection.readings import MAX_LENGTH
from ..errors import InputError
from ..reading import parquet
from ..reading.columns import plain_name
from ..reading.encodings import encoding_of
from ..reading.isolation import isolated
from ..reading.json_text import with_repeats
from ..reading.limits import read_bytes
from ..reading.parts import is_prose
from .cells import Cell, Wanted, cells_of

MAX_LINE = 8 * MAX_LENGTH  # room for escapes, or for ids
MAX_HEADER = 1 << 20
HEADER_ROWS = 50
_ENCODING_SAMPLE = 1 << 20
_DELIMITERS = ",;\t|"
_ID_LIST = re.compile(r"\s*+\[?\s*+(?:\d++[\s,;]*+)++\]?\s*+", re.ASCII)
_JSON = json.JSONDecoder(object_pairs_hook=with_repeats)
_UNDECODED = re.compile("[\udc80-\udcff]")


Reader = Callable[[IO[bytes], Wanted], Iterator[Cell]]


def start_of(file: IO[bytes], size: int) -> bytes:
    start = file.read(size)
    file.seek(0)
    return start


class _Lines:
    """A file's lines, with a limit on each row, which in CSV can take many lines.

    Unlike a generator, it can go on after it has raised an error.
    """

    def __init__(self, file: TextIO) -> None:
        self.count, self.delimiter, self._file = 0, "", file
        self._length = self._delimiters = 0
        self._cut_at_return = False

    def start_row(self) -> int:
        """Return the number of its first line."""
        self._length = self._delimiters = 0
        return self.count + 1

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._file.readline(MAX_LINE - self._length + 1)
        if self._cut_at_return and line == "\n":  # the other half of a skipped line's end
            line = self._file.readline(MAX_LINE - self._length + 1)
        self._cut_at_return = False
        if not line:
            raise StopIteration
        self.count += 1
        self._length += len(line)
        if self._length > MAX_LINE:
            while line and line[-1] not in "\r\n":
                line = self._file.readline(1 << 16)
            self._cut_at_return = line.endswith("\r")
            raise InputError(f"The row is longer than {MAX_LINE:,} characters; split its text.")
        # Each cell costs many times its length in memory.
        self._delimiters += line.count(self.delimiter) if self.delimiter else 0
        if self._delimiters > MAX_LENGTH:
            raise InputError(f"The row has over {MAX_LENGTH:,} cells or ids; split it.")
        return line


def _json_lines(file: IO[bytes], wanted: Wanted) -> Iterator[Cell]:
    return cells_of(_json_records(file), wanted)


def _json_records(file: IO[bytes]) -> Iterator[Cell]:
    encoding = json.detect_encoding(start_of(file, 4))
    with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
        lines = _Lines(text)
        while True:
            number = lines.start_row()
            try:
                if (line := next(lines, None)) is None:
                    return
                if line.strip():
                    yield Cell(number, _json_value(line))
            except InputError as error:
                yield Cell(number, error=str(error))


def _json_value(line: str) -> object:
    if _UNDECODED.search(line):
        raise InputError("The line isn't UTF-8, as JSON must be.")
    try:
        return _JSON.decode(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The line isn't valid JSON: {error}.") from None


def _csv(file: IO[bytes], wanted: Wanted) -> Iterator[Cell]:
    start = start_of(file, _ENCODING_SAMPLE)
    if len(start) == _ENCODING_SAMPLE and 0 not in start:  # it may end inside a character
        start = start.rpartition(b"\n")[0] or start
    encoding = encoding_of(start)
    # In UTF-8, a row with a stray byte gets an error of its own.
    doubt = () if encoding.is_sure or encoding.name == "utf-8" else (encoding.doubt,)
    csv.field_size_limit(MAX_LINE)
    with io.TextIOWrapper(file, encoding.name, "surrogateescape", newline="") as text:
        lines = _Lines(text)
        titles, delimiter, header, name = _csv_header(lines, wanted)
        if wanted.is_usual and is_prose(titles):
            yield Cell(1, titles)
        lines.delimiter = delimiter
        rows = csv.reader(lines, delimiter=delimiter, strict=True)
        while True:
            number = lines.start_row()
            try:
                cells = next(rows)
            except StopIteration:
                return
            except csv.Error as error:
                yield Cell(number, error=f"Lines {number} to {lines.count}: {error}.")
                continue
            except InputError as error:
                yield Cell(number, error=str(error))
                continue
            if any(cell.strip() for cell in cells) and cells != header:
                cell = _csv_cell(number, cells, header, name, delimiter)
                if not cell.error:
                    cell = wanted.cell_at(cell, name, zip(header, cells, strict=False))
                is_doubtful = doubt and not str(cell.value).isascii()
                yield cell._replace(unread=cell.unread + doubt) if is_doubtful else cell


def _csv_header(lines: _Lines, wanted: Wanted) -> tuple[str, str, list[str], str]:
    """The header is the first line that names the column; titles may stand above it."""
    titles = ""
    for line in islice(lines, HEADER_ROWS):
        if len(line) > MAX_HEADER:
            raise InputError(f"Line {lines.count} is too long for a header, and none is above it.")
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(csv.reader([line.lstrip("\ufeff")], delimiter=delimiter), [])
            if name := wanted.column_in(header):
                return titles, delimiter, header, name
        titles += line
    raise InputError(wanted.absence)


def _csv_cell(number: int, cells: list[str], header: list[str], name: str, delimiter: str) -> Cell:
    if len(header) == 1:  # nothing shows the file's delimiter, so this one needn't be quoted
        cells = [delimiter.join(cells)]
    if any(cells[len(header) :]) or len(cells) <= header.index(name):
        return Cell(number, error=f"The row has {len(cells)} cells, but the header {len(header)}.")
    value = cells[header.index(name)]
    if _UNDECODED.search(value):
        return Cell(
            number, error="The row isn't in the encoding of the file's start; save as UTF-8."
        )
    # CSV has no lists. Numbers in a column of text are text, unless they stand in brackets.
    listed = "token" in name.lower() or plain_name(name).endswith("ids") or "[" in value[:2]
    if listed and _ID_LIST.fullmatch(value):
        ids = [int(match[0][:19]) for match in islice(re.finditer(r"\d+", value), MAX_LENGTH + 1)]
        if len(ids) > MAX_LENGTH:
            return Cell(number, error=f"The cell has over {MAX_LENGTH:,} ids; split it.")
        return Cell(number, ids)
    return Cell(number, value)


def _parquet(file: IO[bytes], wanted: Wanted) -> Iterator[Cell]:
    path = Path(str(getattr(file, "name", ""))).resolve()  # a file on disk is streamed from there
    source = str(path) if path.is_file() else read_bytes(file)
    batches = isolated(parquet.batches, source, None if wanted.is_usual else wanted.names)
    records = (record for batch in batches for record in batch)
    return cells_of(starmap(Cell, enumerate(records, start=1)), wanted)


READERS: dict[str, Reader] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}
