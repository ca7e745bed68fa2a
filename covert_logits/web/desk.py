"""What a worker does with its own `Examiner`: read uploads, and search their texts."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ..detection.assistance.protocol import Prompt, as_messages
from ..errors import AssistError, CovertLogitsError, InputError
from ..examine.examiner import Examiner
from ..examine.inputs import Item, items_of_bytes, screened
from ..examine.key_material import HOLDS_KEY, holds_key, without_keys
from ..planning.prompts import PROMPTS
from ..reports.record import Finding
from ..serving.ledger import LedgerError
from .caps import MOST_CHARACTERS, MOST_TEXTS, READER_MEMORY
from .confinement import memory_capped

REFRESH_SECONDS = 2
_TOO_MUCH = (
    f"The rest wasn't read: a request may hold {MOST_TEXTS:,} texts and {MOST_CHARACTERS:,} "
    "characters. Split it, or use `covert-logits scan`."
)


class SetupError(CovertLogitsError):
    """The service's own files can't be read, which is no fault of a request."""


class Upload(NamedTuple):
    name: str
    data: bytes

    def failed(self, error: str) -> Item:
        return Item(self.name, sha256=hashlib.sha256(self.data).hexdigest(), error=error)


class Desk:
    def __init__(self, make_examiner: Callable[[], Examiner], column: str | None) -> None:
        self._make_examiner, self._column = make_examiner, column
        self._examiner: Examiner | None = None
        self._refreshed = 0.0

    def warm_up(self) -> None:
        """Load the compiled code, and any model."""
        self.search([Item.of_content("warm-up", " ".join(PROMPTS)[:2000])], None)

    def read(self, upload: Upload, texts_left: int, characters_left: int) -> list[Item]:
        found: list[Item] = []
        with self._current() as examiner, memory_capped(READER_MEMORY):
            for item in items_of_bytes(*upload, self._column, examiner.search.keys):
                characters_left -= len(item.content)
                if len(found) >= texts_left or characters_left < 0:
                    return [*found, upload.failed(_TOO_MUCH)]
                found.append(item)
        return found or [upload.failed("The input holds no text.")]

    def search(self, items: list[Item], prompt: Prompt | None) -> list[Finding]:
        with self._current() as examiner:
            search = examiner.search
            if prompt is not None:
                if holds_key(repr(as_messages(prompt)), search.keys):
                    raise InputError(HOLDS_KEY)
                search = replace(search, prompt=prompt)
            try:
                found = search.each([screened(item, search.keys) for item in items])
            except AssistError as error:
                raise AssistError(without_keys(str(error), search.keys)) from None
            return [one._replace(record=examiner.complete(one.record)) for one in found]

    @contextmanager
    def _current(self) -> Iterator[Examiner]:
        try:
            if self._examiner is None:
                self._examiner, self._refreshed = self._built(), time.monotonic()
            elif time.monotonic() - self._refreshed > REFRESH_SECONDS:
                self._examiner.refresh()
                self._refreshed = time.monotonic()
            yield self._examiner
        except LedgerError:
            self._examiner = None  # the next task connects afresh
            raise

    def _built(self) -> Examiner:
        try:
            return self._make_examiner()
        except (LedgerError, AssistError):
            raise
        except (CovertLogitsError, OSError) as error:
            raise SetupError(without_keys(str(error))) from None
