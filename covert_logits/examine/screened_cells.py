"""A table's cells, without the keys in them."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from ..errors import InputError
from ..format.key import Key
from . import tables
from .key_material import HOLDS_KEY, holds_key

_TABLE_START_BYTES = 4096
_ENCODED_LINE = re.compile(r"[\s\"',>]*+([\w+/=-]++)[\s\"',]*+", re.ASCII)
_LONGER_THAN_A_WORD = 16


def screened_cells(path: Path, wanted: list[str], keys: Sequence[Key]) -> Iterator[tables.Cell]:
    """A cell that holds a key, or continues one, comes as an error."""
    shortest_continuation = None
    for cell in _cells_unless_key_file(path, wanted, keys):
        if isinstance(cell.value, list) and all(type(item) is int for item in cell.value):
            yield cell  # token ids are never shown
            continue
        text = cell.error or str(cell.value)
        # A key that is pasted into a sheet takes a row for each line, and only some name it.
        line = shortest_continuation and _ENCODED_LINE.fullmatch(text)
        if shortest_continuation and line and len(line[1]) >= shortest_continuation:
            shortest_continuation = 1
        elif holds_key(f"{wanted[0]}: {text}", keys):  # the column may be a key file's "secret"
            shortest_continuation = _LONGER_THAN_A_WORD
        else:
            shortest_continuation = None
        yield tables.Cell(cell.row, error=HOLDS_KEY) if shortest_continuation else cell


def _cells_unless_key_file(
    path: Path, wanted: list[str], keys: Sequence[Key]
) -> Iterator[tables.Cell]:
    """A key file under a table's name gets one error that says so, not one for each line."""
    cells = tables.READERS[path.suffix.lower()](path, wanted)
    try:
        first = list(islice(cells, 1))
    except InputError:
        _require_keyless_start(path, keys)
        raise
    if first and first[0].error:
        _require_keyless_start(path, keys)
    return chain(first, cells)


def _require_keyless_start(path: Path, keys: Sequence[Key]) -> None:
    with path.open("rb") as file:
        if holds_key(file.read(_TABLE_START_BYTES), keys):
            raise InputError(HOLDS_KEY) from None
