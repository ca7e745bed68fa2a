"""Who is asking, and what they may see."""

from enum import StrEnum
from typing import NamedTuple, cast

from ..reports.record import Finding, Record

# A list of what is shown, so that a field which records gain later is withheld.
_SHOWN_TO_CHECKERS = Record.__required_keys__ | {"error", "unread", "members"}


class Role(StrEnum):
    INVESTIGATOR = "investigator"
    CHECKER = "checker"


class User(NamedTuple):
    name: str
    role: Role


def seen_by(role: Role, finding: Finding) -> Finding:
    if role is Role.INVESTIGATOR:
        return finding
    shown = {name: value for name, value in finding.record.items() if name in _SHOWN_TO_CHECKERS}
    return Finding(cast(Record, shown), "", ())
