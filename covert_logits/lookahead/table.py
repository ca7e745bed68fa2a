"""The scores that lookahead has replaced, for each slot. A full table only ends the gain."""

from typing import Generic, NamedTuple

import numpy as np

from ..arrays import Indices, Reals
from ..detection.plain import FACTORS, token_traits
from ..format.vocabulary import Vocabulary
from ..pick.state import IntsT, RealsT
from .weights import WORTH_POWER

BUCKETS_PER_LEVEL, WAYS = 2048, 16
# Columns of `Table.worth`.
ALONE, AFTER_LETTER, ENDS_IN_LETTER = range(3)


class Table(NamedTuple, Generic[IntsT, RealsT]):
    """A pair's context gives its bucket, and `fold(context, unit)` its key. 0 is a free way."""

    keys: IntsT  # [slots, buckets, WAYS]
    scores: RealsT  # likewise
    worth: RealsT  # [tokens + 1, 3]: to put the score where the detector looks for it


HostTable = Table[Indices, Reals]


def worth_of(vocabulary: Vocabulary) -> Reals:
    traits, within_word = token_traits(vocabulary), FACTORS[vocabulary.rule.version].within_word
    after_letter = traits.weights * np.where(traits.starts_with_letter, within_word, 1)
    columns = traits.weights**WORTH_POWER, after_letter**WORTH_POWER, traits.ends_with_letter
    return np.stack(columns, axis=1).astype(np.float32)
