"""Read what a `generate` returned, and find in it the answers that were drawn under the mark."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from covert_logits.format.vocabulary import Vocabulary

from .answers import Answer

Returned = list[int] | str


def sequences_of(output: Any) -> Any:
    """The part of an output that holds the text."""
    if isinstance(output, Mapping):
        return output.get("sequences")
    if isinstance(output, tuple) and output:  # text, then speech or other extras
        return sequences_of(output[0])
    return getattr(output, "sequences", output)


def answers_in(
    output: Any, passes: Sequence[Sequence[Answer]], vocabulary: Vocabulary, *, in_order: bool
) -> list[Answer] | None:
    """An answer for each row of `output`, or None if a row holds text that no pass drew.

    A model's own `generate` may retry, rank or trim. With `in_order`, rows must keep their places.
    """
    rows = _rows(sequences_of(output))
    if not rows or not passes or (in_order and len(rows) != len(passes[-1])):
        return None
    drawn = [answer for answers in passes for answer in answers if answer.ids]
    found = []
    for index, row in enumerate(rows):
        candidates = [*passes[-1][index : index + 1], *([] if in_order else drawn)]
        matches = (_as_returned(answer, row, vocabulary) for answer in candidates)
        if (match := next(filter(None, matches), None)) is None:
            return None
        found.append(match)
    return found


def _rows(sequences: Any) -> list[Returned]:
    if isinstance(sequences, str):
        return [sequences]
    if not isinstance(sequences, Tensor | list):
        return []
    rows: list[Any] = [row.tolist() if isinstance(row, Tensor) else row for row in sequences]
    if all(isinstance(row, int) for row in rows):
        return [rows] if rows else []
    return rows if all(map(_is_text, rows)) else []


def _is_text(row: object) -> bool:
    if isinstance(row, list):
        return all(isinstance(token, int) for token in row)
    return isinstance(row, str)


def _as_returned(answer: Answer, row: Returned, vocabulary: Vocabulary) -> Answer | None:
    if isinstance(row, list) and _ends_with(row, answer.ids):
        return answer
    text = row if isinstance(row, str) else vocabulary.decode([t for t in row if t >= 0])
    drawn = vocabulary.decode(answer.ids).strip()
    if text.strip() in drawn:
        return answer.shown_as(text, vocabulary)
    return answer if drawn and text.rstrip().endswith(drawn) else None


def _ends_with(row: list[int], ids: list[int]) -> bool:
    """Whether nothing follows `ids` in `row` but an end token and padding."""
    padding_starts = len(row)
    while padding_starts and row[padding_starts - 1] == row[-1]:
        padding_starts -= 1
    ends = range(max(len(ids), padding_starts - 1), len(row) + 1)
    return any(row[end - len(ids) : end] == ids for end in ends)
