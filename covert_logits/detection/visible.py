"""Which of an answer's tokens reach its reader."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..format.vocabulary import Vocabulary

# Enough of a prompt's end to hold the opening of reasoning, however it is tokenized.
PROMPT_END = 16

_TIMESTAMP = re.compile(rb"<\|\d+\.\d+\|>")
_REASONING = {
    b"<think>": b"</think>",
    b"<thinking>": b"</thinking>",
    b"<seed:think>": b"</seed:think>",
    b"[THINK]": b"[/THINK]",
    b"<|START_THINKING|>": b"<|END_THINKING|>",
    "◁think▷".encode(): "◁/think▷".encode(),
    b"<|channel>thought": b"<channel|>",
    b"<|channel|>analysis": b"<|channel|>final<|message|>",
}
_DELIMITER = re.compile(b"|".join(map(re.escape, [*_REASONING, *_REASONING.values()])))


def visible_ids(vocabulary: Vocabulary, ids: Sequence[int], prompt: Sequence[int]) -> list[int]:
    """`ids` without timestamps and reasoning. A chat template may open reasoning in `prompt`."""
    ids = [token for token in ids if not _TIMESTAMP.fullmatch(_spelling(vocabulary, token))]
    pieces = [_spelling(vocabulary, token) for token in ids]
    before = b"".join(_spelling(vocabulary, token) for token in prompt[-PROMPT_END:])
    text = b"".join(pieces)
    hidden = list(_reasoning(text, is_open=before.rstrip().endswith(tuple(_REASONING))))
    return [
        token
        for token, piece, end in zip(ids, pieces, accumulate(map(len, pieces)), strict=True)
        if not any(start < end and end - len(piece) < stop for start, stop in hidden)
    ]


def _spelling(vocabulary: Vocabulary, token: int) -> bytes:
    """Special tokens have no text, but may be delimiters."""
    if not 0 <= token < len(vocabulary):
        return b""
    return vocabulary.tokens[token] or str(vocabulary.tokenizer.id_to_token(token) or "").encode()


def _reasoning(text: bytes, *, is_open: bool) -> Iterator[tuple[int, int]]:
    """Spans, with their delimiters. Reasoning that was cut off runs to the end."""
    start = 0 if is_open else None
    for count, found in enumerate(_DELIMITER.finditer(text)):
        if found[0] in _REASONING:
            start = found.start() if start is None else start
        elif start is not None or count == 0:  # a prefilled answer began inside its reasoning
            yield start or 0, found.end()
            start = None
    if start is not None:
        yield start, len(text)
