"""Several inputs at a glance."""

from collections import Counter
from typing import NamedTuple

from .description import MARKED_VERDICTS, UNREAD_HEADING, describe
from .phrases import counted, odds
from .record import Record

COLUMNS = ("Input", "Verdict", "Result")


class SummaryRow(NamedTuple):
    title: str
    verdict: str
    result: str


class Summary:
    """Counts every record, and keeps a row for the first `most_rows`, or for all."""

    def __init__(self, most_rows: int | None = None) -> None:
        self.rows: list[SummaryRow] = []
        self.verdicts: Counter[str] = Counter()
        self.unread = 0
        self._most_rows, self._summed_alpha = most_rows, 0.0

    def add(self, record: Record) -> None:
        self.verdicts[record["verdict"]] += 1
        self.unread += bool(record.get("unread"))
        self._summed_alpha += 0.0 if record["verdict"] == "error" else record["alpha"]
        if self._most_rows is None or len(self.rows) < self._most_rows:
            self.rows.append(_row(record))

    @property
    def is_needed(self) -> bool:
        return self.verdicts.total() > 1

    @property
    def sentences(self) -> list[str]:
        total = self.verdicts.total()
        sentences = [f"{counted(total, 'input')}: {tally(self.verdicts)}."]
        if self.unread:
            sentences.append(unread_in(self.unread))
        if len(self.rows) < total:
            sentences.append(f"The table has the first {len(self.rows):,}.")
        if self.verdicts.keys() & MARKED_VERDICTS:
            tested, bound = total - self.verdicts["error"], odds(min(1.0, self._summed_alpha))
            sentences.append(
                f"The chance of any wrong match among the {tested:,} checked is at most 1 in "
                f"{bound}. A match shows where wording was first generated, not who leaked it."
            )
        return sentences


def tally(verdicts: Counter[str]) -> str:
    return ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())


def unread_in(inputs: int) -> str:
    return f"{counted(inputs, 'input')} had parts that were skipped or unsure."


def _row(record: Record) -> SummaryRow:
    found = describe(record)
    parts = [origin.brief for origin in found.origins]
    if found.verdict == "error":
        parts.append("couldn't be checked")
    if record.get("members") and found.verdict not in MARKED_VERDICTS:
        parts.append("for its own text only; see the files inside it")
    if found.unread:
        parts.append(f"{UNREAD_HEADING.lower()}: {counted(len(found.unread), 'part')}")
    return SummaryRow(found.title, found.verdict, "; ".join(parts))
