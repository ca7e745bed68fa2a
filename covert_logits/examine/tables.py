"""Streaming one column of JSON Lines, CSV or Parquet."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..detection.readings import MAX_LENGTH
from ..errors import InputError
from ..extras import needs
from .documents import encoding_of

MAX_LINE = 8 * MAX_LENGTH  # room for escapes, or for ids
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


def _json_lines(path: Path, wanted: Sequence[str]) -> Iterator[Cell]:
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), start=1):
            try:
                if len(line) == MAX_LINE:
                    while not line.endswith("\n") and (line := file.readline(MAX_LINE)):
                        pass
                    raise InputError(f"The line is longer than {MAX_LINE:,} characters.")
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
        top = [line.lstrip("\ufeff") for line in islice(file, HEADER_ROWS)]
        skipped, delimiter, header, name = _csv_header(top, wanted)
        rows = csv.reader(chain(top[skipped:], file), delimiter=delimiter, strict=True)
        while True:
            number = skipped + rows.line_num + 1
            try:
                cells = next(rows)
            except StopIteration:
                return
            except csv.Error as error:
                yield Cell(number, error=f"Lines {number} to {skipped + rows.line_num}: {error}.")
                continue
            if any(cell.strip() for cell in cells) and cells != header:
                yield _csv_cell(number, cells, header, name, delimiter)


def _csv_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str, list[str], str]:
    """The header is the first line that names the column; titles may stand above it."""
    for number, line in enumerate(lines, start=1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(csv.reader([line], delimiter=delimiter), [])
            if name := find_column(header, wanted):
                return number, delimiter, header, name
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
        return Cell(number, [int(digits[:19]) for digits in re.findall(r"\d+", value)])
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
