"""A tiktoken split pattern (Rust's syntax) in the syntax of `tokenizers` (Oniguruma's)."""

import re

from ..errors import CovertLogitsError

_PIECE = re.compile(
    r"\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\."  # an escape
    r"|\{\d+(?:,\d*)?\}[+?]?"  # a counted repeat
    r"|\(\?(?:i?:|<?[=!]|>)|\(\?"  # a group's start
    r"|\[:|\[\^?\]?|--|~~|.",
    re.DOTALL,
)
# Flags, word characters, POSIX classes and lazy counts mean different things to the two engines.
_DIFFERENT = re.compile(r"\(\?|\\[wWbB<>]|\[:|\{\d+\}\?")
_ANCHORS = {"^": r"\A", "$": r"\z"}  # Oniguruma's also match at each line break


def translated(pattern: str) -> str:
    pieces: list[str] = []
    open_brackets: list[int] = []
    class_depth = last_atom = 0
    for piece in _PIECE.findall(pattern):
        if _DIFFERENT.fullmatch(piece) or (class_depth and piece in ("--", "~~")):
            raise CovertLogitsError(
                f"its split pattern uses `{piece}`, which can't be converted exactly; "
                "pass a tokenizer.json instead"
            )
        if piece[:2] in (r"\p", r"\P") and len(piece) == 3:
            piece = f"{piece[:2]}{{{piece[2]}}}"
        if piece[0] == "[" or (piece[0] == "(" and not class_depth):
            open_brackets.append(len(pieces))
            class_depth += piece[0] == "["
        elif open_brackets and piece == ("]" if class_depth else ")"):
            last_atom = open_brackets.pop()
            class_depth -= piece == "]"
        elif not class_depth and piece[0] == "{" and piece[-1] == "+":
            # In Rust `x{1,3}+` is possessive; Oniguruma would repeat it, and join all digits.
            pieces.insert(last_atom, "(?>")
            piece = piece[:-1] + ")"
        elif not class_depth:
            last_atom, piece = len(pieces), _ANCHORS.get(piece, piece)
        pieces.append(piece)
    return "".join(pieces)
