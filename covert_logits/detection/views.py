"""Versions of a text with ordinary damage undone. The text as given is always the first."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Indices
from ..format.vocabulary import Vocabulary
from .lookalikes import restorer

_QUOTE_MARKS = re.compile(r"^(?:[ \t]*>)+[ \t]?", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?")
_LOOKS_WRAPPED = re.compile(r"\n(?<=[^\n]{24}[\w, -]\n)[ \t]*[^\W\d]")
_WRAP = re.compile(r"\n(?<=[^\n]{24}\n)[ \t]*(?![-*+#]+ |\d+[.)] )(?=\S)")
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]+(?=\n)")
# Joiners belong to emoji and to some scripts, so they only go next to Latin and Cyrillic text.
_INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u2060-\u2064\ufeff]+"
    "|(?<![^\0-\u052f])[\u200c\u200d]+"
    "|(?<![\u200c\u200d])[\u200c\u200d]++(?![^\0-\u052f])"
)
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f]")
_NON_ASCII = re.compile("[\0-\x7f]?[^\0-\x7f]+")
_TYPOGRAPHY = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u2014\u2015", "--"),
    **{
        sign: unicodedata.normalize("NFKC", sign) for sign in "\u2026\ufb00\ufb01\ufb02\ufb03\ufb04"
    },
}
_TYPESET = re.compile(f"[{''.join(_TYPOGRAPHY)}]")
_WORD = re.compile(r"[^\W\d_]+")
_SPACED_WORD = re.compile(r" ?[^\W\d_]+")


class View(NamedTuple):
    text: str
    edits: tuple[Indices, ...] = ()  # for each rewrite, [2, points]: offsets after and before it

    def original(self, offsets: Indices) -> Indices:
        """Where offsets into this view's text lie in the text as given."""
        places = offsets.astype(np.float64)
        for after, before in reversed(self.edits):
            places = np.interp(places, after, before)
        return np.rint(places).astype(np.int64)

    def rewrite(
        self, pattern: re.Pattern[str], change: str | Callable[[re.Match[str]], str]
    ) -> "View":
        points, growth = [(0, 0)], 0

        def replace(match: re.Match[str]) -> str:
            nonlocal growth
            new = change if isinstance(change, str) else change(match)
            if len(new) != len(match[0]):
                points.append((match.start() + growth, match.start()))
                growth += len(new) - len(match[0])
                points.append((match.end() + growth, match.end()))
            return new

        text = pattern.sub(replace, self.text)
        if len(points) == 1:
            return View(text, self.edits)
        return View(text, (*self.edits, np.array([*points, (len(text), len(self.text))]).T))


def views(text: str, vocabulary: Vocabulary) -> list[View]:
    """Repairs add up, from those that rarely harm a model's own output to those that may."""
    found = [View(text)]
    view = found[0]
    if not text.isascii():
        view = _restore_letters(view)
    found.append(view := _unwrap(view))
    if not text.isascii():
        view = view.rewrite(_ODD_SPACE, " ").rewrite(_TYPESET, lambda m: _TYPOGRAPHY[m[0]])
        found.append(view)
    if text.islower() or text.isupper():
        found.append(_recase(view, vocabulary))
    distinct: dict[str, View] = {}
    for view in found:
        distinct.setdefault(view.text, view)
    return list(distinct.values())


def _restore_letters(view: View) -> View:
    view = view.rewrite(_INVISIBLE, "")
    if not unicodedata.is_normalized("NFC", view.text):
        view = view.rewrite(_NON_ASCII, lambda match: unicodedata.normalize("NFC", match[0]))
    if restore := restorer(view.text):
        view = view.rewrite(_WORD, lambda match: restore(match[0]))
    return view


def _unwrap(view: View) -> View:
    if "\r" in view.text:
        view = view.rewrite(_LINE_END, "\n")
    if ">" in view.text:
        view = view.rewrite(_QUOTE_MARKS, "")
    if not _LOOKS_WRAPPED.search(view.text):
        return view

    def joint(match: re.Match[str]) -> str:
        before, last = match.string[match.start() - 2], match.string[match.start() - 1]
        unspaced_script = unicodedata.east_asian_width(last) in "WF"
        return "" if unspaced_script or (last == "-" and before.isalnum()) else " "

    return view.rewrite(_TRAILING_SPACE, "").rewrite(_WRAP, joint)


def _recase(view: View, vocabulary: Vocabulary) -> View:
    """Give each word the case that the tokenizer finds natural: few tokens, and common ones."""
    words = {word.lower() for word in _SPACED_WORD.findall(view.text)}
    forms = [form for word in words for form in (word, word.title(), word.upper())]
    encodings = vocabulary.tokenizer.encode_batch_fast(forms, add_special_tokens=False)
    cost = {
        form: sum(math.log(token + 256) for token in encoding.ids)
        for form, encoding in zip(forms, encodings, strict=True)
    }

    def best_form(match: re.Match[str]) -> str:
        word, before = match[0].lower(), match.string[match.start() - 1 : match.start()]
        if before in ("", "\n") or (before in ".!?" and word[0] == " "):
            return word.title()
        if before in "'’" and word[0] != " ":  # tokenizers keep only a lower-case 's whole
            return word
        return min((word, word.title(), word.upper()), key=cost.__getitem__)

    return view.rewrite(_SPACED_WORD, best_form)
