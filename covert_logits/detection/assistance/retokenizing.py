"""A text in the assistant's tokenizer, which may differ from the key's."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...arrays import Indices, TokenIds
from ...format.units import UnitRule
from ...format.vocabulary import Vocabulary
from ..readings import TokenizedView
from .alignment import spelling


class Tokens(NamedTuple):
    ids: TokenIds
    vocabulary: Vocabulary
    ends: Indices | None  # None where these are the key's own tokens


def retokenized(view: TokenizedView, theirs: Vocabulary) -> Tokens:
    if is_same(view.vocabulary, theirs):
        return Tokens(np.minimum(view.ids, len(theirs) - 1), theirs, None)
    text, _ = spelling(view.ids, view.vocabulary)
    return Tokens(theirs.encode(text), theirs, theirs.offsets(text).reshape(-1, 2)[:, 1])


@lru_cache(maxsize=16)
def is_same(ours: Vocabulary, theirs: Vocabulary) -> bool:
    return not ours.differences(under_rule(theirs, ours.rule))


@lru_cache(maxsize=8)
def under_rule(vocabulary: Vocabulary, rule: UnitRule) -> Vocabulary:
    return vocabulary if vocabulary.rule == rule else Vocabulary(vocabulary.tokenizer_json, rule)
