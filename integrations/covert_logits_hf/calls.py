"""One call by the user: which row gets which payload, and the answers so far.

A call may run several batches: a pipeline runs one for each `batch_size` prompts.
"""

from collections.abc import Sequence
from threading import RLock

import torch

from covert_logits import Key, PayloadError
from covert_logits.format.key import MAKE_ANOTHER_KEY
from covert_logits.format.message import ResponseMark

from .answers import Answer
from .batch import Row

Payloads = int | tuple[int | None, ...]


class Call:
    """A call of `generate`, which takes all its prompts at once."""

    def __init__(self, key: Key, payloads: Payloads, seed: int | None) -> None:
        self.key, self.payloads, self._seed = key, payloads, seed
        # A streamer's reader sees the text end just before the generating thread delivers it.
        self.running = RLock()
        self._answers: list[Answer] = []
        self._rows_so_far = 0
        self._given: set[int] = set()

    def answers(self) -> list[Answer]:
        with self.running:
            return list(self._answers)

    def deliver(self, answers: Sequence[Answer]) -> None:
        self._answers += answers

    def draw_seed(self) -> int:
        """The call's one seed. A call that is refused before this leaves torch's state alone."""
        if self._seed is None:
            self._seed = int(torch.randint(2**62, ()))
        return self._seed

    def next_rows(self, rows: int, copies: int = 1) -> list[Row]:
        """A batch with `copies` rows for each prompt.

        Rows are numbered through the call, or each batch would repeat the first one's randomness.
        """
        if isinstance(self.payloads, tuple):
            payloads = self._listed_for(self.payloads, rows, copies)
        else:
            payloads = [self.payloads] * rows
        if self.key.unique_payloads:
            self._require_new(payloads)
        first, seed = self._rows_so_far, self.draw_seed()
        self._rows_so_far += rows
        return [
            Row(None if payload is None else ResponseMark.seeded(self.key, payload, seed, row))
            for row, payload in enumerate(payloads, start=first)
        ]

    def _require_new(self, payloads: Sequence[int | None]) -> None:
        for payload in payloads:
            if payload in self._given:
                raise PayloadError(
                    f"Two sequences would get the payload {payload}. {MAKE_ANOTHER_KEY}"
                )
            if payload is not None:
                self._given.add(payload)

    def _listed_for(self, listed: Sequence[int | None], rows: int, copies: int) -> list[int | None]:
        if self._rows_so_far:
            raise PayloadError(
                "This model generates in several passes, so a list of payloads can't be matched "
                "to its prompts. Pass one integer."
            )
        if len(listed) not in (rows, rows // copies):
            raise miscount(len(listed), f"a batch of {rows // copies}")
        return [payload for payload in listed for _ in range(rows // len(listed))]


class PipelineCall(Call):
    """A call of a pipeline, which takes its prompts a batch at a time."""

    def __init__(self, key: Key, payloads: Payloads, seed: int | None) -> None:
        super().__init__(key, payloads, seed)
        self.copies = 1
        self._prompts_done = 0
        self.begin_batch()

    def begin_batch(self, ends: Sequence[bool] | None = None, *, is_last: bool = False) -> None:
        """Where prompts come in chunks, `ends` tells for each whether it is its prompt's last."""
        self._ends, self._is_last, self._is_served = ends, is_last, False

    def require_prompts(self, prompts: int | None = None) -> None:
        """Check the payloads against all prompts: by default, those that have been served."""
        prompts = self._prompts_done if prompts is None else prompts
        if isinstance(self.payloads, tuple) and len(self.payloads) != prompts:
            raise miscount(len(self.payloads), f"a call with {prompts}")

    def next_rows(self, rows: int, copies: int = 1) -> list[Row]:
        self.copies = copies
        return super().next_rows(rows, copies)

    def _listed_for(self, listed: Sequence[int | None], rows: int, copies: int) -> list[int | None]:
        ends = [True] * (rows // copies) if self._ends is None else self._ends
        if self._is_served or len(ends) * copies != rows:
            raise PayloadError(
                "This pipeline's rows can't be matched to its prompts, so it can't take a list of "
                "payloads. Pass one integer."
            )
        if self._is_last:
            self.require_prompts(self._prompts_done + len(ends))
        payloads: list[int | None] = []
        for is_end in ends:
            if self._prompts_done == len(listed):
                raise miscount(len(listed), f"a call with over {len(listed)}")
            payloads += [listed[self._prompts_done]] * copies
            self._prompts_done += is_end
        self._is_served = True
        return payloads


def miscount(payloads: int, prompts: str) -> PayloadError:
    return PayloadError(
        f"Got {payloads} payloads for {prompts} prompts. Pass one integer, or one for each prompt."
    )
