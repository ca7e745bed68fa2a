"""Versions of a text with ordinary damage undone. The text as given is always the first."""

import math
import re
import unicodedata

from ...format.vocabulary import Vocabulary
from .equivalents import composed, disguises, folded
from .invisible import without_invisible, without_terminal_codes
from .lookalikes import restored
from .rewriting import View
from .unicode_patterns import unicode_pattern
from .wrapping import OTHER_LINE_END, unwrapped

__all__ = ["View", "views"]

_PLAIN_BYTES = bytes(range(0x20, 0x7F)) + b"\n"
# The wide space is at home in Japanese, so it counts among the compatibility forms.
_ODD_SPACE = unicode_pattern(r"[\p{Space_Separator}--[ \p{Decomposition_Type=Wide}]]")
_TAB = re.compile("\t")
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
_SPACED_WORD = re.compile(r" ?[^\W\d_]+")


def views(text: str, vocabulary: Vocabulary) -> list[View]:
    """Repairs add up, from those that rarely harm a model's own output to those that may."""
    found = [view := View(text)]
    # Most repairs are ruled out by a look at the few distinct characters that aren't plain ASCII.
    unusual = _unusual_characters(text)
    if not unusual:
        found.append(view := unwrapped(view))
    else:
        for visible in without_invisible(without_terminal_codes(view, unusual), unusual):
            found.append(view := unwrapped(_restore_characters(visible, unusual)))
        found.append(view := _plain_typography(view, unusual))
    if view.text.islower() or view.text.isupper():
        found.append(_recase(view, vocabulary))
    distinct: dict[str, View] = {}
    for view in found:
        distinct.setdefault(view.text, view)
    return list(distinct.values())


def _unusual_characters(text: str) -> str:
    rest = text.encode(errors="surrogatepass").translate(None, _PLAIN_BYTES)
    return "".join(set(rest.decode(errors="surrogatepass")))


def _restore_characters(view: View, unusual: str) -> View:
    if OTHER_LINE_END.search(unusual):
        view = view.rewrite(OTHER_LINE_END, "\n")
    if view.text.isascii():
        return view
    return restored(composed(folded(view, disguises(view.text, unusual))))


def _plain_typography(view: View, unusual: str) -> View:
    if _ODD_SPACE.search(unusual):
        view = view.rewrite(_ODD_SPACE, " ")
    count = view.text.count
    # Code and tables have a few tabs to a line; more than that, and they stand for spaces.
    if "\t" in unusual and count("\t") > count(" ") + 12 * (count("\n") + 1):
        view = view.rewrite(_TAB, " ")
    if _TYPESET.search(unusual):
        view = view.rewrite(_TYPESET, lambda match: _TYPOGRAPHY[match[0]])
    return view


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
