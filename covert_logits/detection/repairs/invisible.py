"""Characters that show nothing, apart from those that an emoji or a script is spelled with."""

import re

from .rewriting import View
from .unicode_patterns import unicode_pattern

_INVISIBLE = unicode_pattern(
    r"[[\p{Default_Ignorable_Code_Point}\p{Control}\p{Format}]"
    r"--[\p{White_Space}\p{Prepended_Concatenation_Mark}]]"
)

# ECMA-48: a control sequence, a command string such as a title or a link, or a short escape.
TERMINAL_CODE = (
    r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]++[0-~]|[78=>M])"
)
_TERMINAL_CODE = re.compile(rf"{TERMINAL_CODE}|(?<=(.))\x08\1|_\x08")  # or bold and underline
_CURSOR_FORWARD = re.compile(r"\x1b\[\d*C")

# Each matches the invisible part of a sequence of Unicode's emoji standard, UTS #51.
_OF_EMOJI = (
    r"(?<=[\p{Emoji}--\p{ASCII}])[\ufe0e\ufe0f]"
    r"|(?<=\p{Emoji})\ufe0f(?=\u20e3)"
    r"|(?<=\p{Extended_Pictographic}[\p{Emoji_Modifier}\ufe0f]?)\u200d(?=\p{Extended_Pictographic})"
    r"|(?<=\U0001f3f4)[\U000e0030-\U000e007a]{3,7}\U000e007f"
)
# Letters that join, as in Arabic, or form clusters, as in the scripts of India.
_SHAPED = (
    r"[[\p{L}\p{M}]&&[\P{Joining_Type=U}\P{Indic_Syllabic_Category=Other}\p{Hebrew}]"
    r"--[\p{Default_Ignorable_Code_Point}\p{Script_Extensions=Latin}]]"
)
_OF_SCRIPTS = (
    rf"(?<={_SHAPED})\p{{Join_Control}}(?=[\p{{L}}\p{{M}}])"
    r"|(?<=\p{Canonical_Combining_Class=Virama})\p{Join_Control}"
    rf"|(?<=[\p{{Han}}\p{{Sm}}{_SHAPED}--\p{{ASCII}}])[\p{{Variation_Selector}}--[\ufe0e\ufe0f]]"
    r"|(?<=\p{Mongolian})\u180e(?=\p{Mongolian})"
)
_SPELLING = unicode_pattern(f"(?:{_OF_EMOJI}|{_OF_SCRIPTS})*")
_EMOJI_SPELLING = unicode_pattern(f"(?:{_OF_EMOJI})*")
# Persian, which needs the most, has about one joiner in 50 characters.
_MOST_PER_CHARACTER, _FEW = 1 / 10, 8


def without_terminal_codes(view: View, characters: str) -> View:
    if "\x1b" not in characters and "\x08" not in characters:
        return view
    return view.rewrite(_TERMINAL_CODE, lambda code: " " if _CURSOR_FORWARD.match(code[0]) else "")


def without_invisible(view: View, characters: str) -> list[View]:
    """The text with its scripts' joiners and selectors; then, if they are suspect, without them.

    `characters` are the text's distinct ones.
    """
    if not (invisible := "".join(sorted(_INVISIBLE.findall(characters)))):
        return [view]
    runs = re.compile(f"[{invisible}][{invisible}]*")  # `re` skips ahead to a class, but not to a +
    careful = _keeping(view, runs, _SPELLING)
    # Whatever put invisible characters where none belong may have put the others there too.
    strays = len(view.text) - len(careful.text)
    allowed = 0 if strays > _FEW else _FEW + _MOST_PER_CHARACTER * len(view.text)
    if len(runs.findall(careful.text)) > allowed:
        thorough = _keeping(careful, runs, _EMOJI_SPELLING)
        if len(careful.text) - len(thorough.text) > allowed:
            return [careful, thorough]
    return [careful]


def _keeping(view: View, runs: re.Pattern[str], spelling: re.Pattern[str]) -> View:
    def kept(run: re.Match[str]) -> str:
        found = spelling.match(view.text, run.start())
        return found[0] if found else ""

    return view.rewrite(runs, kept)
