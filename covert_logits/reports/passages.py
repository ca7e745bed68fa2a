"""A finding's text, cut into what is shaded and what can't be told."""

from collections.abc import Iterator
from typing import NamedTuple

from ..examine.key_material import HOLDS_KEY, holds_key
from .record import Finding, ShadedFields

SHADED, UNSURE = "Supported", "Can't tell"
LEGEND = {
    SHADED: (
        "The stretch's own evidence ties it to the mark. A few words could still have been changed."
    ),
    UNSURE: "Too little evidence of its own. It may be original, edited or inserted.",
}


class Passage(NamedTuple):
    text: str
    shaded: bool
    payload: int | None = None  # only where the text has several to tell apart
    origin: int = 0  # its payload's place in the record


class ShownText(NamedTuple):
    passages: list[Passage]
    has_shading: bool  # whether a rule was applied, even if nothing passed
    note: str


def shown_text(finding: Finding) -> ShownText:
    record, content, _ = finding
    stretches = record.get("shaded", []) if record.get("spans") else None
    if isinstance(content, str) and holds_key(content):  # a caller can make its own findings
        return ShownText([], False, HOLDS_KEY)
    if not isinstance(content, str) or not content:
        return ShownText([], False, _offsets(stretches, "Tokens" if content else "Positions"))
    places = {
        (one["key_id"], one["payload"]): i for i, one in enumerate(record.get("payloads", ()))
    }
    note = "No stretch has enough evidence of its own to be shaded." if stretches == [] else ""
    return ShownText(list(_cut(content, stretches or [], places)), stretches is not None, note)


def _offsets(stretches: list[ShadedFields] | None, unit: str) -> str:
    if not stretches:
        return ""
    ranges = ", ".join(f"{one['start']} to {one['end']}" for one in stretches)
    return f"{unit} {ranges} are supported by their own evidence. For the rest, we can't tell."


def _cut(
    text: str, stretches: list[ShadedFields], places: dict[tuple[str, int], int]
) -> Iterator[Passage]:
    done = 0
    for stretch in stretches:
        start, end, payload = max(stretch["start"], done), stretch["end"], stretch["payload"]
        if start >= end:
            continue
        if start > done:
            yield Passage(text[done:start], False)
        origin = 0 if payload is None else places.get((stretch["key_id"], payload), 0)
        yield Passage(text[start:end], True, payload if len(places) > 1 else None, origin)
        done = end
    if done < len(text):
        yield Passage(text[done:], False)
