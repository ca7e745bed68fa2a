"""What to test in each of a table's records: a column, the whole record, or a stream of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..reading import streams
from ..reading.columns import MISSING, column_for, find_column, plain_name, steps_of, value_at
from ..reading.json_text import parts_of_value
from ..reading.parts import OnAMiss, is_prose

USUAL_COLUMNS = ("text", "content", "response", "token_ids", "input_ids", "tokens")
# What a model was given. It may quote a leak, which matters if the answer holds none.
_PROMPT_COLUMNS = {"prompt", "question", "instruction", "input", "system", "request", "query"}
_MOST_EVENTS = 200_000  # held at once


class Cell(NamedTuple):
    row: int  # the line on which it starts; in Parquet, the row's number from 1
    value: object = None
    error: str | None = None
    unread: tuple[str, ...] = ()


class Wanted(NamedTuple):
    """Names of columns, or paths into records."""

    names: Sequence[str] = USUAL_COLUMNS

    @property
    def is_usual(self) -> bool:
        """Whether nobody chose a column, so that a result speaks for the whole row."""
        return self.names is USUAL_COLUMNS

    @property
    def label(self) -> str:
        return steps_of(self.names[0])[-1]

    @property
    def absence(self) -> str:
        hint = "; pass --column" if len(self.names) > 1 else ""
        return f"No column is named {' or '.join(self.names)}{hint}."

    def column_in(self, names: Iterable[str]) -> str | None:
        return (column_for if len(self.names) == 1 else find_column)(names, self.names)

    def cell_at(self, cell: Cell, name: str, fields: Iterable[tuple[str, object]]) -> Cell:
        """`cell` holds the value of the column `name`, which is one of `fields`."""
        if self.is_usual:
            others = [key for key, value in fields if key != name and _holds_prose(value)]
            if not others:
                return cell
            sentence = f"The text in {', '.join(others)} was not read; pass --column to choose."
            only_prompts = _PROMPT_COLUMNS.issuperset(map(plain_name, others))
            return cell._replace(unread=(OnAMiss(sentence) if only_prompts else sentence,))
        if len(self.names) > 1:
            return cell
        value = value_at({name: cell.value}, self.names[0])
        return Cell(cell.row, error=self.absence) if value is MISSING else Cell(cell.row, value)


def cells_of(records: Iterable[Cell], wanted: Wanted) -> Iterator[Cell]:
    """The events of a saved stream make one cell, which follows the table's other rows."""
    events: dict[str, tuple[int, list[object]]] = {}
    held = 0
    for record in records:
        try:
            response = streams.response_of(record.value, events) if wanted.is_usual else None
            if response is None:
                yield _chosen(record, wanted)
                continue
        except (InputError, RecursionError) as error:
            yield Cell(record.row, error=str(error))
            continue
        events.setdefault(response, (record.row, []))[1].append(record.value)
        if (held := held + 1) == _MOST_EVENTS:
            yield from (Cell(*stream) for stream in events.values())
            events, held = {}, 0
    yield from (Cell(*stream) for stream in events.values())


def _chosen(record: Cell, wanted: Wanted) -> Cell:
    if not isinstance(fields := record.value, dict):
        return record
    if (name := wanted.column_in(fields)) is None:
        return record if wanted.is_usual else Cell(record.row, error=wanted.absence)
    return wanted.cell_at(Cell(record.row, fields[name]), name, fields.items())


def _holds_prose(value: object) -> bool:
    parts = parts_of_value(value) if isinstance(value, dict | list) else [value]
    return any(isinstance(part, str) and is_prose(part) for part in parts)
