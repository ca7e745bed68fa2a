"""The rules of each format version, as data. Writers and readers get them from the key.

A key of version 2 states its rules in its file. One of version 1 states none, and has these.
"""

import string
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from .contexts import ContextRule
from .units import UnitRule

LATEST = 2
_WHITESPACE_AND_MARKDOWN = " \t\n\r\x0b\x0c*_#>`|~-"
# A quote is left out like a mark, since "'s" is one token where its typeset form is two.
_QUOTES = "'\"\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f"
# A long answer has used these as contexts within a few sentences, which the reader of an excerpt
# can't know. So they count as used from the start.
_COMMON = (
    *".,:;!?()\u3001\u3002\uff0c",
    *string.digits,
    *("a", "an", "and", "are", "as", "at", "be", "for", "i", "in", "is", "it", "of", "on"),
    *("or", "s", "that", "the", "to", "with", "you"),
)
DEFAULT_WIDTHS, SERVER_WIDTHS = (3, 6, 12), (1, 2, 3, 6, 12)


class RuleFields(TypedDict):
    ignored_characters: str
    markup_brackets: list[str]
    common_words: list[str]


class Rules(NamedTuple):
    units: UnitRule
    contexts: ContextRule


VERSION_1 = RuleFields(
    ignored_characters=_WHITESPACE_AND_MARKDOWN, markup_brackets=[], common_words=[]
)


def latest_fields(context_widths: Sequence[int]) -> RuleFields:
    return RuleFields(
        ignored_characters=_WHITESPACE_AND_MARKDOWN + "\u2581" + _QUOTES,
        markup_brackets=["<>", "[]"],
        common_words=list(_COMMON) if context_widths[0] == 1 and len(context_widths) > 1 else [],
    )


def rules_of(version: int, fields: RuleFields, context_widths: Sequence[int]) -> Rules:
    units = UnitRule(version, fields["ignored_characters"], tuple(fields["markup_brackets"]))
    common = [units.unit_of(word.encode()) for word in fields["common_words"]]
    return Rules(units, ContextRule(context_widths, common))
