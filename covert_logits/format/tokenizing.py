"""Running a tokenizer in bounded memory, and once for each word."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models

from ..arrays import Indices, TokenIds

# The library takes about 200 bytes for each character.
_PART, _MARGIN, _CUTS_TRIED = 1 << 16, 256, 16
_MOST_WORDS, _LONGEST_WORD = 1 << 19, 48
# A text is cut only before a space that follows something visible.
_WORD = re.compile(r"(?s).[^ ]*(?:(?<=\s) [^ ]*)*")
_SPANS_WORDS = re.compile(r"\S ")
_PROBE = (
    "It's 12345 6.  a\n b.\n\nC ,'s \t x ?! ( \u0301e\u0301 \u00a0 \u4e2d \u6587 \u2581 _ \r\n  . "
)


class _Part(NamedTuple):
    """text[start:stop], whose first `skipped` tokens belong to the part before."""

    start: int
    stop: int
    skipped: int


class Tokenizing:
    def __init__(self, tokenizer: Tokenizer, tokens: Sequence[bytes]) -> None:
        self._tokenizer, self._words = tokenizer, dict[str, bytes]()
        self._opens_word = np.array([token[:1] == b" " for token in tokens])
        self._encode = self._word_by_word if self._keeps_words_apart(tokens) else self._whole

    def ids(self, text: str) -> TokenIds:
        parts = self._parts(text)
        return np.concatenate([self._encode(text[a:b])[skipped:] for a, b, skipped in parts])

    def offsets(self, text: str, wanted: Indices | None) -> Indices:
        """They cost more than ids, so a part with no wanted token is only counted."""
        if wanted is None:
            return np.concatenate([self._offsets_in(text, part) for part in self._parts(text)])
        found = [np.empty((0, 2), np.int64)]
        for part in self._parts(text):
            count = sys.maxsize
            if part.stop < len(text):
                count = len(self._encode(text[part.start : part.stop])) - part.skipped
            if inside := wanted.searchsorted(count):
                found.append(self._offsets_in(text, part)[wanted[:inside]])
            if not len(wanted := wanted[inside:] - count):
                break
        return np.concatenate(found)

    def _offsets_in(self, text: str, part: _Part) -> Indices:
        encoding = self._tokenizer.encode(text[part.start : part.stop], add_special_tokens=False)
        return np.array(encoding.offsets[part.skipped :], np.int64).reshape(-1, 2) + part.start

    def _whole(self, text: str) -> TokenIds:
        (encoding,) = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, np.int64)

    def _word_by_word(self, text: str) -> TokenIds:
        if len(known := self._words) > _MOST_WORDS:
            known = self._words = {}  # another thread may still be reading the old one
        words = _WORD.findall(text)
        long: dict[str, bytes] = {}
        for word, ids in self._each(set(words).difference(known)):
            (known if len(word) <= _LONGEST_WORD else long)[word] = ids
        found: Iterable[bytes] = map(known.__getitem__, words)
        if long:
            found = (long[word] if word in long else known[word] for word in words)
        return np.frombuffer(b"".join(found), np.int32).astype(np.int64)

    def _each(self, words: set[str]) -> Iterator[tuple[str, bytes]]:
        """Each word's ids, packed. One text of many words takes less time than many texts."""
        simple = [word for word in words if word.rfind(" ") == 0 and not word[-1].isspace()]
        ids = self._whole("".join(simple)) if simple else np.empty(0, np.int64)
        starts = (4 * self._opens_word.take(ids, mode="clip").nonzero()[0]).tolist()
        if simple and len(starts) == len(simple) and starts[0] == 0:
            packed = ids.astype(np.int32).tobytes()
            pieces = (packed[start:stop] for start, stop in pairwise([*starts, len(packed)]))
            yield from zip(simple, pieces, strict=True)
            words = words.difference(simple)
        for word in words:
            yield word, self._whole(word).astype(np.int32).tobytes()

    def _keeps_words_apart(self, tokens: Sequence[bytes]) -> bool:
        """Whether a word's tokens are the same wherever it stands."""
        model, added = self._tokenizer.model, self._tokenizer.get_added_tokens_decoder().values()
        spaced = [token.decode(errors="ignore") for token in tokens if token.rfind(b" ") > 0]
        return (
            isinstance(model, models.BPE)
            and not model.dropout
            and not any(one.lstrip or one.rstrip for one in added)
            and not any(map(_SPANS_WORDS.search, [*spaced, *(one.content for one in added)]))
            and np.array_equal(self._word_by_word(_PROBE), self._whole(_PROBE))
        )

    def _parts(self, text: str) -> Iterator[_Part]:
        """Each starts a little early, since tokenizers treat a text's start apart."""
        start = skipped = 0
        while len(text) - start > 2 * _PART:
            cut, lead = self._seam(text, start + _PART)
            yield _Part(start, cut, skipped)
            start, skipped = cut - _MARGIN if lead else cut, lead
        yield _Part(start, len(text), skipped)

    def _seam(self, text: str, near: int) -> tuple[int, int]:
        """A place that no token spans, and how many tokens the margin before it has."""
        first = max(near, text.find(" ", near, near + _MARGIN))
        for cut in range(first, first + _CUTS_TRIED):
            before = self._whole(text[cut - _MARGIN : cut])
            across = self._whole(text[cut - _MARGIN : cut + _MARGIN])
            if np.array_equal(before, across[: len(before)]):
                return cut, len(before)
        return near, 0  # within one endless word, which carries no mark
