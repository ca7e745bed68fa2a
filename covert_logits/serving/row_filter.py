"""Which of a ledger's rows a search covers."""

from datetime import UTC, date, datetime, time
from typing import NamedTuple, Self

from ..errors import InputError


class RowFilter(NamedTuple):
    """Times are as the ledger writes them, and both ends count. Make one with `of`."""

    since: str | None = None
    until: str | None = None
    caller: str | None = None
    model: str | None = None

    @classmethod
    def of(
        cls,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        caller: str | None = None,
        model: str | None = None,
    ) -> Self:
        """A time is a date or a time in ISO 8601, and in UTC unless it names its zone."""
        first, last = _moment(since, "since", time.min), _moment(until, "until", time.max)
        if first and last and first > last:
            raise InputError(f"`since` ({first}) is later than `until` ({last}).")
        return cls(first, last, caller, model)

    def as_sql(self) -> tuple[str, list[str]]:
        """Conditions to append to a WHERE clause, and their values."""
        tests = " AND time >= ?", " AND time <= ?", " AND caller = ?", " AND model = ?"
        given = {test: value for test, value in zip(tests, self, strict=True) if value is not None}
        return "".join(given), list(given.values())


ALL_ROWS = RowFilter()


def ledger_time(moment: datetime) -> str:
    """These sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")


def _moment(given: str | date | None, name: str, time_of_day: time) -> str | None:
    if given is None:
        return None
    try:
        text = given.strip().upper() if isinstance(given, str) else given.isoformat()
        whole_day = len(text) <= len("2027-01-31")
        moment = datetime.fromisoformat(text)
        moment = datetime.combine(moment, time_of_day) if whole_day else moment
        return ledger_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InputError(
            f"`{name}` takes a time like 2027-01-31 or 2027-01-31T14:00+01:00."
        ) from None
