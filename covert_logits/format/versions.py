"""The rules of each format version. Writers and readers get them from the key, and from here."""

from collections.abc import Sequence
from typing import NamedTuple

from .contexts import ContextRule
from .units import UnitRule

LATEST = 1
_UNIT_RULES = {1: UnitRule(ignored=b" \t\n\r\x0b\x0c*_#>`|~-")}


class Rules(NamedTuple):
    units: UnitRule
    contexts: ContextRule


def rules_of(version: int, context_widths: Sequence[int]) -> Rules:
    return Rules(_UNIT_RULES[version], ContextRule(context_widths))
