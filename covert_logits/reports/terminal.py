"""A report's layout for a terminal."""

import textwrap
from collections.abc import Iterator

from .description import MARKED_VERDICTS, UNREAD_HEADING, Description, Fact, describe
from .passages import LEGEND, SHADED, UNSURE, Passage, shown_text
from .phrases import printable
from .record import Finding
from .summary import COLUMNS, Summary

MOST_SUMMARY_ROWS = 200  # a table can have millions of rows, and each was printed already
_LONGEST_PASSAGE, _WIDTH, _WIDEST_COLUMN = 1200, 100, 40
_SHADE, _PLAIN = "\x1b[30;43m", "\x1b[0m"


def report(finding: Finding, *, colour: bool) -> str:
    found = describe(finding.record)
    lines = [found.opening, *_unread(found), *map(_labelled, found.meaning)]
    for origin in found.origins:
        lines.append(origin.label)
        lines += [f"  ledger: {row}" for row in origin.rows]
        lines += [f"  {caution}" for caution in origin.cautions]
    lines += map(_labelled, found.details)
    if found.verdict in MARKED_VERDICTS:
        lines += _text(finding, colour)
    return "\n  ".join([f"{found.title}: {found.verdict}", *lines])


def problems(found: Description) -> list[str]:
    """The lines for standard error."""
    lines = [*filter(None, [found.error]), *_unread(found)]
    return [f"covert-logits: {found.title}: {line}" for line in lines]


def summary_table(summary: Summary) -> str:
    rows = [COLUMNS, *summary.rows]
    first, second = (min(_WIDEST_COLUMN, max(len(row[i]) for row in rows)) for i in (0, 1))
    # The verdict comes first, where no file's name can reach.
    lines = [f"{row[1]:{second}}  {row[0]:{first}}  {row[2]}".rstrip() for row in rows]
    return "\n".join([*lines, *summary.sentences])


def _unread(found: Description) -> list[str]:
    return [f"{UNREAD_HEADING.upper()}: {part}" for part in found.unread]


def _labelled(fact: Fact) -> str:
    return f"{fact.name.lower()}: {fact.text}"


def _text(finding: Finding, colour: bool) -> Iterator[str]:
    shown = shown_text(finding)
    yield from shown.notes
    if shown.has_shading:
        yield from (_labelled(Fact(*entry)) for entry in LEGEND.items())
        labels = list(map(_label, shown.passages))
        width = max(map(len, labels))
        for label, passage in zip(labels, shown.passages, strict=True):
            opening, closing = (_SHADE, _PLAIN) if colour and passage.shaded else ("", "")
            # Every line has our label in front, which no text can imitate as it could a bracket.
            for line in textwrap.wrap(_excerpt(passage), max(_WIDTH - width - 7, _WIDEST_COLUMN)):
                yield f"  {label:{width}} | {opening}{line}{closing}"


def _label(passage: Passage) -> str:
    label = (SHADED if passage.shaded else UNSURE).lower()
    return label if passage.payload is None else f"{label}, payload {passage.payload}"


def _excerpt(passage: Passage) -> str:
    text, half = passage.text, _LONGEST_PASSAGE // 2
    if len(text) > _LONGEST_PASSAGE:
        text = f"{text[:half]} [...] {text[-half:]}"
    return printable(text)
