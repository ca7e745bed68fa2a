"""A table's cells, without the keys in them."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO

from ..errors import InputError
from ..format.key import Key
from . import tables
from .cells import Cell, Wanted
from .key_material import HOLDS_KEY, holds_key

_TABLE_START_BYTES = 4096
_ENCODED_LINE = re.compile(r"[\s\"',>]*+([\w+/=-]++)[\s\"',]*+", re.ASCII)
_LONGER_THAN_A_WORD = 16


def screened_cells(
    read: tables.Reader, file: IO[bytes], wanted: Wanted, keys: Sequence[Key]
) -> Iterator[Cell]:
    """A cell that holds a key, or continues one, comes as an error."""
    shortest_continuation = None
    for cell in _cells_unless_key_file(read, file, wanted, keys):
        if isinstance(cell.value, list) and all(type(item) is int for item in cell.value):
            yield cell  # token ids are never shown
            continue
        text = cell.error or str(cell.value)
        # A key that is pasted into a sheet takes a row for each line, and only some name it.
        line = shortest_continuation and _ENCODED_LINE.fullmatch(text)
        if shortest_continuation and line and len(line[1]) >= shortest_continuation:
            shortest_continuation = 1
        elif holds_key(f"{wanted.label}: {text}", keys):  # it may be a key file's "secret"
            shortest_continuation = _LONGER_THAN_A_WORD
        else:
            shortest_continuation = None
        yield Cell(cell.row, error=HOLDS_KEY) if shortest_continuation else cell


def _cells_unless_key_file(
    read: tables.Reader, file: IO[bytes], wanted: Wanted, keys: Sequence[Key]
) -> Iterator[Cell]:
    """A key file under a table's name gets one error that says so, not one for each line."""
    start = tables.start_of(file, _TABLE_START_BYTES)
    cells = read(file, wanted)
    try:
        first = list(islice(cells, 1))
    except InputError:
        _require_keyless(start, keys)
        raise
    if first and first[0].error:
        _require_keyless(start, keys)
    return chain(first, cells)


def _require_keyless(start: bytes, keys: Sequence[Key]) -> None:
    if holds_key(start, keys):
        raise InputError(HOLDS_KEY) from None
