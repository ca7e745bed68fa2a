"""Letters swapped for their look-alikes in another alphabet, from Unicode's confusables data."""

import re
import unicodedata
from collections import Counter
from functools import cache

from .rewriting import View

ALPHABETS = ("LATIN", "CYRILLIC", "GREEK")
_LETTER = r"[^\W\d_]"


def restored(view: View) -> View:
    """If alphabets are mixed, with each word respelled in the text's own, where it can be."""
    characters = set(view.text)
    present = {_alphabet(letter) for letter in characters if letter.isalpha()}
    if len(present) < 2 or present.isdisjoint(ALPHABETS):
        return view
    letters = [(letter, n) for letter, n in Counter(view.text).items() if letter.isalpha()]
    # Swapped letters can outnumber the true ones, but the true ones often have no twin.
    home = min(ALPHABETS, key=lambda name: sum(n for one, n in letters if not _twin(one, name)))
    swapped = [
        one
        for one in sorted(characters)
        if re.match(_LETTER, one) and _twin(one, home) not in ("", one)
    ]
    if not swapped:
        return view

    def restore(word: re.Match[str]) -> str:
        twins = [_twin(letter, home) for letter in word[0]]
        return "".join(twins) if all(twins) else word[0]

    holds_one = f"(?={_LETTER}*?[{''.join(swapped)}])"
    return view.rewrite(re.compile(f"(?<!{_LETTER}){holds_one}{_LETTER}+"), restore)


def _alphabet(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


@cache
def _twin(letter: str, alphabet: str) -> str:
    """The letter of `alphabet` that looks like this one, or the empty string."""
    if _alphabet(letter) == alphabet:
        return letter
    from confusable_homoglyphs.confusables import confusables_data  # 50 ms that most texts skip

    # The data links each letter to a prototype, and each prototype to all of its letters.
    near = [entry["c"] for entry in confusables_data.get(letter, ())]
    near += [entry["c"] for other in near for entry in confusables_data.get(other, ())]
    twins = [other for other in near if len(other) == 1 and _alphabet(other) == alphabet]
    return str(min(twins, key=lambda twin: (twin.isupper() != letter.isupper(), twin), default=""))
