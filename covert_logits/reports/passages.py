"""A finding's text, cut into what is shaded and what can't be told."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..examine.key_material import HOLDS_KEY, holds_key
from .record import Finding, Record, ShadedFields, SpanFields

SHADED, UNSURE = "Supported", "Can't tell"
LEGEND = {
    SHADED: (
        "The stretch's own evidence ties it to the mark. A few words could still have been changed."
    ),
    UNSURE: "Too little evidence of its own. It may be original, edited or inserted.",
}
_NOTHING_SHADED = (
    "No stretch has enough evidence of its own to be shaded. That is usual for predictable text, "
    "and doesn't weaken the verdict, which rests on all of it together."
)


class Passage(NamedTuple):
    text: str
    shaded: bool
    payload: int | None = None  # only where the text has several to tell apart
    origin: int = 0  # its payload's place in the record


class ShownText(NamedTuple):
    passages: list[Passage]
    has_shading: bool  # whether the rule was applied to them, even if nothing passed
    notes: list[str]


def shown_text(finding: Finding) -> ShownText:
    record, content, _ = finding
    if isinstance(content, str) and holds_key(content):  # a caller can make its own findings
        return ShownText([], False, [HOLDS_KEY])
    notes = list(_notes(record, content))
    if not isinstance(content, str) or not content:
        return ShownText([], False, notes)
    return ShownText(list(_cut(content, record)), "shaded" in record, notes)


def _notes(record: Record, content: str | list[int]) -> Iterator[str]:
    is_text = isinstance(content, str)
    unit = "positions" if not content else "characters" if is_text else "tokens"
    if spans := record.get("spans"):
        yield f"The mark lies within about {unit} {_ranges(spans)}."
    if record.get("shaded") == []:
        yield _NOTHING_SHADED
    elif "shaded" in record and not (is_text and content):
        yield f"{SHADED}: {unit} {_ranges(record['shaded'])}. {UNSURE}: the rest."


def _ranges(stretches: Iterable[SpanFields | ShadedFields]) -> str:
    return ", ".join(f"{one['start']} to {one['end']}" for one in stretches)


def _cut(text: str, record: Record) -> Iterator[Passage]:
    payloads = [(one["key_id"], one["payload"]) for one in record.get("payloads", ())]
    done = 0
    for stretch in record.get("shaded", ()):
        start, end, payload = stretch["start"], stretch["end"], stretch["payload"]
        if start > done:
            yield Passage(text[done:start], False)
        origin = 0 if payload is None else payloads.index((stretch["key_id"], payload))
        yield Passage(text[start:end], True, payload if len(payloads) > 1 else None, origin)
        done = end
    if done < len(text):
        yield Passage(text[done:], False)
