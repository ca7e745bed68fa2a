"""An input as token ids: as given, and with each repair."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

from numpy.typing import ArrayLike

from ..arrays import TokenIds
from ..errors import InputError
from ..format.vocabulary import Vocabulary
from .repairs.rewriting import View
from .repairs.views import views

MAX_LENGTH = 10_000_000  # characters or token ids

TextOrIds = str | Sequence[int] | ArrayLike


class TokenizedView(NamedTuple):
    view: View | None  # None where the input was token ids
    ids: TokenIds
    vocabulary: Vocabulary


def tokenized_views(text: TextOrIds, vocabulary: Vocabulary) -> list[TokenizedView]:
    """The input as given comes first."""
    if not isinstance(text, Sized) or isinstance(text, bytes | bytearray):
        raise InputError(f"Pass a str or a sequence of token ids, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The text is longer than {MAX_LENGTH:,}; split it into parts.")
    if not isinstance(text, str):
        return [TokenizedView(None, vocabulary.checked_ids(text), vocabulary)]
    found = views(text, vocabulary)
    return [TokenizedView(view, vocabulary.encode(view.text), vocabulary) for view in found]
