"""A row past the limits is one error, and is never held whole."""

import csv
import tracemalloc

import pytest

from covert_logits.examine import tables
from covert_logits.examine.inputs import items

LIMIT, HUGE = 8000, 20_000_000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(tables, "MAX_LINE", LIMIT)
    monkeypatch.setattr(tables, "MAX_LENGTH", LIMIT // 8)
    monkeypatch.setattr(tables, "MAX_HEADER", LIMIT // 8)
    field_size = csv.field_size_limit()
    yield
    csv.field_size_limit(field_size)


def read(path, text):
    path.write_text(text, newline="")
    return [(item.row, item.error or item.content) for item in items([str(path)])]


TOO_LONG = "The row is longer than 8,000 characters; split its text."


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("length", [LIMIT, LIMIT + 1, 30 * LIMIT])
def test_the_rows_after_a_long_one_keep_their_numbers(tmp_path, end, length):
    lines = ["text", "one", "x" * length, "four"]
    assert read(tmp_path / "a.csv", end.join(lines)) == [(2, "one"), (3, TOO_LONG), (4, "four")]
    found = read(tmp_path / "a.jsonl", end.join(f'"{line}"' for line in lines))
    assert found[2:] == [(3, TOO_LONG), (4, "four")]


@pytest.mark.parametrize(
    ("text", "row", "message"),
    [
        ("x" * 2 * LIMIT, None, TOO_LONG),
        ("x," * 1000 + "\ntext\none", None, "Line 1 is too long for a header"),
        ("text\n" + "," * 2000, 2, "over 1,000 cells"),
        ("tokens\n" + "1 " * 2000, 2, "over 1,000 ids"),
        ("id,text\n" + '"a long\ncell of text",' * 500, 2, TOO_LONG),
    ],
    ids=["no header", "header", "cells", "ids", "many lines"],
)
def test_each_way_to_be_huge_has_its_error(tmp_path, text, row, message):
    found_row, error = read(tmp_path / "a.csv", text)[0]
    assert found_row == row
    assert message in error


@pytest.mark.parametrize("above", ["", "text\n"])
def test_memory_does_not_grow_with_the_line(tmp_path, above):
    read(path := tmp_path / "a.csv", "text\nso that the encoding's models are loaded")
    path.write_text(above + "word," * (HUGE // 5))
    tracemalloc.start()
    try:
        errors = [item.error for item in items([str(path)])]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert errors == [TOO_LONG]
    assert peak < HUGE / 2
