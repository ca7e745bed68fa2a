"""A record as a few lines for a terminal."""

import re

from .record import MEANINGS, Record, ledger_in_words, search_in_words, title_of

AROUND, LONGEST_EXCERPT = 40, 1200
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Submitted text must not move the cursor or pose as a line of the result."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else "\ufffd", str(text))


def describe(record: Record, content: str | list[int], *, colour: bool) -> str:
    lines = [f"{title_of(record)}: {record['verdict']}"]
    for found in record["payloads"]:
        lines.append(
            f"  payload {found['payload']} ({found['payload_hex']}), key {found['key_id']}"
        )
    if not record["payloads"]:
        lines.append(f"  {MEANINGS[record['verdict']]}")
    if record["key_id"] and "p_value" in record:
        lines.append(
            f"  p-value {record['p_value']:.2g}, {record['evidence_bits']:.0f} bits of evidence"
        )
    if searched := search_in_words(record):
        lines.append(f"  searched: {searched}")
    lines += [f"  ledger: {line}" for line in ledger_in_words(record)]
    lines += [f"  next: {step}" for step in record.get("advice", ())]
    lines = list(map(printable, lines))
    for span in record.get("spans", ()):
        unit = "characters" if isinstance(content, str) else "tokens"
        payload = "" if span["payload"] is None else f", payload {span['payload']}"
        lines.append(f"  {unit} {span['start']} to {span['end']}{payload}")
        if isinstance(content, str):
            lines.append(f"    {_excerpt(content, span['start'], span['end'], colour)}")
    return "\n".join(lines)


def _excerpt(text: str, start: int, end: int, colour: bool) -> str:
    inside = text[start:end]
    if len(inside) > LONGEST_EXCERPT:
        inside = f"{inside[: LONGEST_EXCERPT // 2]} ... {inside[-LONGEST_EXCERPT // 2 :]}"
    opening, closing = ("\x1b[30;43m", "\x1b[0m") if colour else ("[[", "]]")
    before, after = text[max(0, start - AROUND) : start], text[end : end + AROUND]
    return f"{printable(before)}{opening}{printable(inside)}{closing}{printable(after)}"
