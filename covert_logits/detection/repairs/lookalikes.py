"""Letters swapped for their look-alikes in another alphabet, from Unicode's confusables data."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache

ALPHABETS = ("LATIN", "CYRILLIC", "GREEK")


def restorer(text: str) -> Callable[[str], str] | None:
    """A function that respells a word in the text's own alphabet, or None if none is mixed in."""
    present = {_alphabet(letter) for letter in set(text) if letter.isalpha()}
    if len(present) < 2 or present.isdisjoint(ALPHABETS):
        return None
    letters = Counter(filter(str.isalpha, text))
    # Swapped letters can outnumber the true ones, but the true ones often have no twin.
    home = min(
        ALPHABETS,
        key=lambda name: sum(n for letter, n in letters.items() if not _twin(letter, name)),
    )

    def restore(word: str) -> str:
        twins = [_twin(letter, home) for letter in word]
        return "".join(twins) if all(twins) else word

    return restore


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
