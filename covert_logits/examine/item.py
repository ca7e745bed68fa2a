"""One thing to test, and its screening for keys."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np

from ..detection.readings import TextOrIds
from ..errors import InputError
from ..format.key import Key
from ..reading.parts import OnAMiss
from .key_material import HOLDS_KEY, holds_key

WITHHELD_NAME = "(name withheld)"


@dataclass(frozen=True)
class Item:
    """A document or a table's row, or the reason why it can't be read. `items` reads them."""

    source: str
    _: KW_ONLY
    row: int | None = None
    content: str | list[int] = ""
    sha256: str | None = None
    error: str | None = None
    unread: tuple[str, ...] = ()  # a sentence for each part that was skipped, or is unsure
    members: int = 0  # inputs inside it, which have items of their own
    # The ids of the keys that it was screened with. It isn't an argument, so `replace` resets it.
    screened_with: frozenset[str] | None = field(
        default=None, init=False, repr=False, compare=False
    )

    @property
    def skipped(self) -> tuple[str, ...]:
        """What is left of `unread` once a payload is found."""
        return tuple(sentence for sentence in self.unread if not isinstance(sentence, OnAMiss))

    @classmethod
    def of_content(cls, source: str, content: TextOrIds, row: int | None = None) -> Self:
        """A text or token ids that are already in memory. `source` names them in the record."""
        if isinstance(content, bytes | bytearray):
            raise InputError("Pass a str or token ids, not bytes; `items` reads files.")
        held = content if isinstance(content, str | list) else np.asarray(content).tolist()
        text = (
            held if isinstance(held, str) else json.dumps(held, separators=(",", ":"), default=int)
        )
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        return cls(source, row=row, content=held, sha256=digest)


def screened(item: Item, keys: Sequence[Key] = ()) -> Item:
    """The item itself or, if a key stands anywhere in it, an error that quotes nothing.

    The secrets of `keys` are also recognised with nothing around them.
    """
    if item.screened_with is not None and all(key.key_id in item.screened_with for key in keys):
        return item
    if holds_key(item.source, keys):
        return Item(WITHHELD_NAME, row=item.row, error=HOLDS_KEY)
    shown = item.content, item.error, *item.unread
    if any(isinstance(part, str) and holds_key(part, keys) for part in shown):
        return Item(item.source, row=item.row, error=HOLDS_KEY)
    return passed(item, keys)


def passed(item: Item, keys: Sequence[Key]) -> Item:
    """Note that all of the item has been screened, so that `screened` needn't do it again."""
    object.__setattr__(item, "screened_with", frozenset(key.key_id for key in keys))
    return item
