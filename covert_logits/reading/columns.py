"""Finding a column by its name, or a value by its path into nested records."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from ..errors import InputError

MISSING = object()
_STEP = re.compile(r"[^.\[\]/]+")
_INDEX = re.compile(r"-?\d{1,9}")


def find_column(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """Names match in any case, with spaces or hyphens for underscores."""
    plain = set(map(plain_name, wanted))
    matches = [name for name in names if plain_name(name) in plain]
    exact = [name for name in matches if len(wanted) == 1 and name == wanted[0]]
    if len(exact or matches) > 1:
        raise InputError(f"Several columns could be meant ({', '.join(matches)}); pass --column.")
    return next(iter(exact or matches), None)


def column_for(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """The column that has a wanted name, or else the one that a wanted path starts in."""
    names = list(names)
    return find_column(names, wanted) or find_column(names, [steps_of(one)[0] for one in wanted])


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=8)
def steps_of(path: str) -> list[str]:
    """`choices[0].message` and `choices.0.message` are the same path."""
    return _STEP.findall(path.removeprefix("$.")) or [path]


def value_at(record: object, path: str) -> object:
    """The value at a path, a list if there are several, or `MISSING`.

    A list that the path gives no index for stands for all its entries.
    """
    if isinstance(record, dict) and (name := find_column(record, [path])):
        return record[name]  # a name may have dots in it
    found = [record]
    for step in steps_of(path):
        found = [inner for value in found for inner in _step(value, step)]
    return MISSING if not found else found[0] if len(found) == 1 else found


def _step(value: object, step: str) -> list[object]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        if step == "*":
            return list(value.values())
        return [value[name]] if (name := find_column(value, [step])) else []
    if not isinstance(value, list):
        return []
    if step == "*":
        return value
    if _INDEX.fullmatch(step):
        return [value[int(step)]] if -len(value) <= int(step) < len(value) else []
    return [inner for entry in value for inner in _step(entry, step)]
