"""Characters that Unicode calls equivalent to plainer ones: composed, or in compatibility forms."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from .rewriting import View
from .unicode_patterns import unicode_pattern

# Normalising sorts a run of marks in quadratic time. UAX #15 allows a cut after 30.
_UNCOMPOSED = unicode_pattern(r"(?s).?[\P{Canonical_Combining_Class=0}\P{NFC_Quick_Check=Y}]{1,30}")
_FORM = unicode_pattern(r"[\p{NFKC_Quick_Check=N}--\p{Decomposition_Type=Canonical}]")
_UNSPACED = r"\p{Han}\p{Script_Extensions=Hiragana}\p{Script_Extensions=Katakana}"
_UNSPACED_LETTERS = unicode_pattern(rf"[[{_UNSPACED}]&&\p{{L}}]+")
_WORD = unicode_pattern(rf"[[\p{{Alphabetic}}\p{{Nd}}]--[{_UNSPACED}]]{{3,}}|[{_UNSPACED}]")
_ENOUGH = 4  # fewer changes than this cost a mark little
_LONGEST_FOLD = 3  # longer ones are signs, such as units, and could swell a text 18 times


def composed(view: View) -> View:
    if unicodedata.is_normalized("NFC", view.text):
        return view
    return view.rewrite(_UNCOMPOSED, lambda match: unicodedata.normalize("NFC", match[0]))


def disguises(text: str, characters: str) -> set[str]:
    """The compatibility forms that stand in for ordinary characters. `characters` are the text's.

    Models write x², µm and Chinese commas themselves, so a form only counts if it is of a kind that
    spells words here, or that is punctuation out of place.
    """
    forms = _FORM.findall(characters)
    letters, signs = set(filter(_is_letter_form, forms)), set(filter(_is_sign_form, forms))
    kinds = set()
    if letters:
        words = [word for word in set(_WORD.findall(text)) if not letters.isdisjoint(word)]
        if len(words) >= _ENOUGH:
            kinds |= set(map(_kind, letters.intersection("".join(words))))
    if signs and _are_out_of_place(signs, text):
        kinds |= set(map(_kind, signs))
    # "compat" is Unicode's kind for all the rest, which includes a common vowel of Thai.
    related = kinds - {"<compat>"}
    suspects = letters | signs
    return {form for form in forms if _kind(form) in (kinds if form in suspects else related)}


def folded(view: View, forms: Iterable[str]) -> View:
    if not (listed := "".join(sorted(forms))):
        return view
    return view.rewrite(re.compile(f"[{listed}]"), lambda match: _plain(match[0]))


@lru_cache(maxsize=8192)
def _plain(form: str) -> str:
    plain = unicodedata.normalize("NFKC", form)
    return plain if len(plain) <= _LONGEST_FOLD else form


def _kind(form: str) -> str:
    return unicodedata.decomposition(form).partition(" ")[0]


def _is_letter_form(form: str) -> bool:
    plain = _plain(form)
    if _kind(form) == "<compat>":  # a Roman numeral for a letter, or a radical for an ideograph
        stands_in = plain.isascii() or unicodedata.category(form) == "So"
        return stands_in and len(plain) == 1 and plain.isalpha()
    return plain != form and plain.isalnum()


def _is_sign_form(form: str) -> bool:
    plain = _plain(form)
    if plain == " ":  # other spaces have a view of their own
        return _kind(form) == "<wide>"
    is_sign = len(plain) == 1 and plain.isascii() and not plain.isalpha()
    return is_sign and _kind(form) not in ("<super>", "<sub>", "<circle>", "<font>")


def _are_out_of_place(signs: set[str], text: str) -> bool:
    """Wide punctuation belongs with Chinese and Japanese letters, which then outnumber it."""
    count = sum(map(text.count, signs))
    if count < _ENOUGH:
        return False
    for letters in _UNSPACED_LETTERS.finditer(text):
        if (count := count - len(letters[0])) <= 0:
            return False
    return True
