"""What the user gets for a prompt, and its receipt."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from covert_logits import Detector, Key, Receipt
from covert_logits.detection.receipts import evidence_for, receipt_for
from covert_logits.detection.visible import visible_ids
from covert_logits.format.message import ResponseMark
from covert_logits.format.vocabulary import Vocabulary


@dataclass(eq=False)
class Answer:
    """One generated text.

    Attributes:
        marks: One, or one for each chunk that was generated apart. They share a payload.
        ids: Without the prompt, the end token and padding.
        prompt_end: The last tokens before `ids`.
    """

    marks: Sequence[ResponseMark | None]
    ids: list[int]
    prompt_end: Sequence[int] = ()
    receipt: Receipt | None = field(default=None, init=False)

    def shown_as(self, text: str, vocabulary: Vocabulary) -> Self:
        """The answer after transformers has parsed, cut or merged it into `text`."""
        if vocabulary.decode(self.ids).strip() == text.strip():
            return self
        return replace(self, ids=vocabulary.encode(text).tolist(), prompt_end=())


def receipts_for(key: Key, answers: Sequence[Answer], *, lookahead: bool) -> list[Receipt]:
    """Each is computed once, as a stream's reader asks again after every answer."""
    if missing := [answer for answer in answers if answer.receipt is None]:
        detector = Detector(key)
        for answer in missing:
            answer.receipt = _receipt(detector, key.vocabulary, answer, lookahead)
    return [answer.receipt for answer in answers if answer.receipt is not None]


def _receipt(
    detector: Detector, vocabulary: Vocabulary, answer: Answer, lookahead: bool
) -> Receipt:
    ids = visible_ids(vocabulary, answer.ids, answer.prompt_end)
    mark, marks = answer.marks[0], [mark for mark in answer.marks if mark is not None]
    if len(marks) > 1:
        text = vocabulary.decode(ids)
        mark = max(marks, key=lambda candidate: evidence_for(detector, text, candidate))
    return receipt_for(detector, ids, mark, lookahead=lookahead)
