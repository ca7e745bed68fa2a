"""Streaming one column of JSON Lines, CSV or Parquet."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from ..detection.readings import MAX_LENGTH
from ..errors import InputError
from ..extras import needs
from .documents import encoding_of

MAX_LINE = 8 * MAX_LENGTH  # room for escapes, or for ids
MAX_HEADER = 1 << 20
HEADER_ROWS = 50
_DELIMITERS = ",;\t|"
_ID_LIST = re.compile(r"\s*+\[?\s*+(?:\d++[\s,;]*+)++\]?\s*+", re.ASCII)
_UNDECODED = re.compile("[\udc80-\udcff]")


class Cell(NamedTuple):
    row: int  # the line on which it starts; in Parquet, the row's number from 1
    value: object = None
    error: str | None = None


def find_column(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """Names match in any case, with spaces or hyphens for underscores."""
    matches = [name for name in names if _plain_name(name) in map(_plain_name, wanted)]
    exact = [name for name in matches if len(wanted) == 1 and name == wanted[0]]
    if len(exact or matches) > 1:
        raise InputError(f"Several columns could be meant ({', '.join(matches)}); pass --column.")
    return next(iter(exact or matches), None)


def _plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _no_column(wanted: Sequence[str]) -> InputError:
    hint = "; pass --column" if len(wanted) > 1 else ""
    return InputError(f"No column is named {' or '.join(wanted)}{hint}.")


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


def _json_lines(path: Path, wanted: Sequence[str]) -> Iterator[Cell]:
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        lines = _Lines(file)
        while True:
            number = lines.start_row()
            try:
                if (line := next(lines, None)) is None:
                    return
                if line.strip():
                    yield Cell(number, _json_value(line, wanted))
            except InputError as error:
                yield Cell(number, error=str(error))


def _json_value(line: str, wanted: Sequence[str]) -> object:
    if _UNDECODED.search(line):
        raise InputError("The line isn't UTF-8, as JSON must be.")
    try:
        record = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The line isn't valid JSON: {error}.") from None
    if not isinstance(record, dict):
        return record
    if (name := find_column(record, wanted)) is None:
        raise _no_column(wanted)
    return record[name]


def _csv(path: Path, wanted: Sequence[str]) -> Iterator[Cell]:
    with path.open("rb") as start:
        # A start that is all ASCII says nothing of the rest, which is most likely UTF-8.
        encoding = encoding_of(start.read(1 << 20)).replace("ascii", "utf-8")
    csv.field_size_limit(MAX_LINE)
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        lines = _Lines(file)
        delimiter, header, name = _csv_header(lines, wanted)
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
                yield _csv_cell(number, cells, header, name, delimiter)


def _csv_header(lines: _Lines, wanted: Sequence[str]) -> tuple[str, list[str], str]:
    """The header is the first line that names the column; titles may stand above it."""
    for line in islice(lines, HEADER_ROWS):
        if len(line) > MAX_HEADER:
            raise InputError(f"Line {lines.count} is too long for a header, and none is above it.")
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(csv.reader([line.lstrip("\ufeff")], delimiter=delimiter), [])
            if name := find_column(header, wanted):
                return delimiter, header, name
    raise _no_column(wanted)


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
    listed = "token" in name.lower() or _plain_name(name).endswith("ids") or "[" in value[:2]
    if listed and _ID_LIST.fullmatch(value):
        ids = [int(match[0][:19]) for match in islice(re.finditer(r"\d+", value), MAX_LENGTH + 1)]
        if len(ids) > MAX_LENGTH:
            return Cell(number, error=f"The cell has over {MAX_LENGTH:,} ids; split it.")
        return Cell(number, ids)
    return Cell(number, value)


def _parquet(path: Path, wanted: Sequence[str]) -> Iterator[Cell]:
    with needs("documents"):
        import pyarrow
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if (name := find_column(file.schema_arrow.names, wanted)) is None:
                raise _no_column(wanted)
            batches = file.iter_batches(64, columns=[name], use_threads=False)
            values = (value for batch in batches for value in batch[0].to_pylist())
            yield from (Cell(number, value) for number, value in enumerate(values, start=1))
    except pyarrow.ArrowException as error:
        raise InputError(f"The Parquet file can't be read: {error}") from error


READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Cell]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}


def as_content(value: object) -> str | list[int]:
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, list) and value and all(type(item) is int for item in value):
        return value
    raise InputError("The cell holds neither text nor token ids.")
