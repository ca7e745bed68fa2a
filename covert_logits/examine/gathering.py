"""One item from the parts that a file's reader yields."""

from dataclasses import replace

from ..detection.readings import MAX_LENGTH
from ..errors import InputError
from ..reading.parts import OnAMiss, Unread
from .documents import NO_TEXT
from .item import Item

_MOST_SENTENCES = 20
_BETWEEN_TEXTS = "\n\n"


class Gathering:
    def __init__(self, whole: Item) -> None:
        self.failure: str | None = None  # why the reader stopped early
        self._whole, self._unread = whole, list(whole.unread)
        self._texts: list[str] = []
        self._incomplete_members: dict[str, None] = {}
        self._length, self._members = -len(_BETWEEN_TEXTS), 0

    @property
    def has_text(self) -> bool:
        return bool(self._texts)

    def add(self, part: str | Unread) -> None:
        if isinstance(part, Unread):
            self._unread.append(part.sentence)
        elif part.strip():
            self._length += len(_BETWEEN_TEXTS) + len(part)
            if self._length > MAX_LENGTH:
                raise InputError(
                    f"The text is longer than {MAX_LENGTH:,} characters; split it into parts."
                )
            self._texts.append(part)

    def note(self, member: Item) -> None:
        self._members += 1
        if member.error or member.skipped:
            self._incomplete_members[member.source.removeprefix(f"{self._whole.source}/")] = None

    def item(self, *, may_be_empty: bool) -> Item | None:
        """None if there is nothing to say beside what the members' items say."""
        if self._texts:
            rest = [f"The rest was not read. {self.failure}"] if self.failure else []
            inner = [
                f"{name}, inside it, was not read in full." for name in self._incomplete_members
            ]
            unread = _shortened([*rest, *self._unread, *inner])
            content = _BETWEEN_TEXTS.join(self._texts)
            return replace(self._whole, content=content, unread=unread, members=self._members)
        unread = _shortened(self._unread)
        reason = self.failure or " ".join(unread)
        if not reason and (may_be_empty or self._members):
            return None
        return replace(self._whole, content="", error=reason or NO_TEXT, unread=unread)


def _shortened(sentences: list[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(sentences))
    if (more := len(distinct) - _MOST_SENTENCES) <= 1:
        return distinct
    kind = OnAMiss if all(isinstance(one, OnAMiss) for one in distinct[_MOST_SENTENCES:]) else str
    return *distinct[:_MOST_SENTENCES], kind(f"{more} more parts were skipped or are unsure.")
