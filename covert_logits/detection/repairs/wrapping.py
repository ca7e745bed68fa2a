"""Line breaks and quote marks that mail, terminals and page layout put into a text."""

import re
from collections import Counter
from itertools import pairwise

from .rewriting import View
from .unicode_patterns import unicode_pattern

# A carriage return alone, or Unicode's other mandatory breaks.
_BREAKS = r"\p{Line_Break=CR}\p{Line_Break=BK}\p{Line_Break=NL}"
OTHER_LINE_END = unicode_pattern(rf"\r\n|[{_BREAKS}]")
_QUOTE_MARKS = re.compile(r"^(?:[ \t]*>)+[ \t]?", re.MULTILINE)
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]+(?=\n)")
_LONG_LINE_RUNS_ON = re.compile(r"\n(?<=[^\n]{24}[\w, -]\n)[ \t]*[^\W\d]")
_SHORT_LINES = re.compile(r"\n(?:[^\n]{1,40}+\n){6,40}+")
_NEXT_LINE = r"[ \t]*(?![-*+#]+ |\d+[.)] )(?=\S)"
_BREAK_AFTER_LONG_LINE = re.compile(rf"\n(?<=[^\n]{{24}}\n){_NEXT_LINE}")
_BREAK_AFTER_ANY_LINE = re.compile(rf"\n(?<=[^\n]\n){_NEXT_LINE}")
_UNSPACED = unicode_pattern(r"[[\p{ea=Wide}\p{ea=Fullwidth}]--[\p{Hangul}\p{Emoji}]]")
_PAUSE = unicode_pattern(r"[\p{Terminal_Punctuation}--[:;]]")
_CLOSED_LINE = unicode_pattern(r"[\p{P}\p{S}] *\n")
_NOT_PROSE = unicode_pattern(r"[^\p{L}\p{M}\s\p{Terminal_Punctuation}]")


def unwrapped(view: View) -> View:
    if ">" in view.text:
        view = view.rewrite(_QUOTE_MARKS, "")
    blocks = (match[0] for match in _SHORT_LINES.finditer(view.text))
    narrow = any(map(_is_wrapped_prose, blocks))
    if not narrow and not _LONG_LINE_RUNS_ON.search(view.text):
        return view
    if width := _cutting_width(view.text):
        view = view.rewrite(re.compile(rf"(?m)^(.{{{width}}})\n(?!\n)"), lambda m: m[1])
    breaks = _BREAK_AFTER_ANY_LINE if narrow else _BREAK_AFTER_LONG_LINE
    return view.rewrite(_TRAILING_SPACE, "").rewrite(breaks, _joint)


def _is_wrapped_prose(block: str) -> bool:
    """Lists, verse and code have short lines too, but they end where their sense does."""
    lines = [line for line in map(str.strip, block.split("\n")) if line]
    starts = [line[0] for line in lines]
    capitals = 0 if block.isupper() else sum(map(str.isupper, starts))
    if 2 * (sum(map(str.isalpha, starts)) - capitals) <= len(lines):
        return False
    if not _PAUSE.search(block) or 2 * len(_CLOSED_LINE.findall(block)) > len(lines):
        return False
    if 10 * len(_NOT_PROSE.findall(block)) > len(block):
        return False
    # A word that is longer than the width stands alone on its line.
    width = max((len(line) for line in lines if len(line.split()) > 1), default=0)
    full = sum(len(line) + len(after.split()[0]) >= width for line, after in pairwise(lines))
    return full >= 0.8 * (len(lines) - 1)


def _cutting_width(text: str) -> int | None:
    """The width at which lines were cut with no regard for words, as a terminal does."""
    lines = [line for line, after in pairwise(text.split("\n")) if line and after]
    if len(lines) < 6:
        return None
    ((width, count),) = Counter(map(len, lines)).most_common(1)
    # Justified lines never end in a space, and padded ones nearly always do.
    at_spaces = sum(len(line) == width and line[-1] == " " for line in lines)
    return width if 3 * count > 2 * len(lines) and 0 < 2 * at_spaces < count else None


def _joint(match: re.Match[str]) -> str:
    end = match.string[max(match.start() - 2, 0) : match.start()]
    hyphenated = end[-1] == "-" and end[0].isalnum()
    return "" if hyphenated or (not end.isascii() and _UNSPACED.match(end[-1])) else " "
