"""The two objects that users hand to `generate`. They say what to embed, for any number of calls.

Each call gets a `Call`, which hands out payloads, and each of its batches a `BatchProcessor`.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from transformers import LogitsProcessor
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from covert_logits import CannotMarkError, CovertLogitsError, Key, Receipt
from covert_logits.format.message import ResponseMark

from .answers import Answer, receipts_for
from .calls import Call, Payloads
from .lookahead import Lookahead
from .own_loop import OwnLoopProcessor

Payload = int | Sequence[int | None] | None


class BaseWatermark:
    """What `Watermark` and `CovertLogitsProcessor` share: they differ in how they are passed."""

    def __init__(
        self,
        key: Key,
        payload: Payload = None,
        *,
        seed: int | None = None,
        lookahead: Lookahead | None = None,
    ) -> None:
        """Describe a mark.

        Args:
            key: From `Key.load` or `Key.generate`, for the model's tokenizer.
            payload: One integer, or one for each prompt, with None for a row to leave unmarked.
                Leave it out if the key has no payload bits.
            seed: The same seed, payload and row give the same text. By default each call draws
                one from torch's generator.
            lookahead: More evidence a token, for more compute.

        Raises:
            PayloadError: A payload doesn't fit the key.
        """
        if not isinstance(key, Key):
            raise CovertLogitsError("`key` must be a Key; `Key.load(path)` reads one.")
        if isinstance(payload, torch.Tensor | np.ndarray):
            payload = payload.tolist()
        self.key, self.seed, self.lookahead = key, seed, lookahead
        self.payload: Payloads
        if isinstance(payload, Sequence) and not isinstance(payload, str | bytes):
            self.payload = tuple(None if p is None else key.checked_payload(p) for p in payload)
        else:
            self.payload = key.checked_payload(payload)
        self.latest_call: Call | OwnLoopProcessor | None = None

    @property
    def receipts(self) -> list[Receipt]:
        """One for each answer of the latest call of `generate` or a pipeline, in their order."""
        return receipts_for(self.key, self._answers(), lookahead=self.lookahead is not None)

    @property
    def response_marks(self) -> list[ResponseMark | None]:
        """What each answer of the latest call carries; for one in chunks, what its first does."""
        return [answer.marks[0] for answer in self._answers()]

    def writes_same_as(self, other: "BaseWatermark") -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> tuple[object, ...]:
        return self.key, self.payload, self.seed, self.lookahead

    def _answers(self) -> list[Answer]:
        if self.latest_call is None:
            raise CovertLogitsError("There are no receipts before this object's first call.")
        return self.latest_call.answers()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"latest_call": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # `generate` copies its config at each call, and a lookahead holds a whole model.
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(key_id={self.key.key_id!r})"


class CovertLogitsProcessor(BaseWatermark, LogitsProcessor):
    """For `generate(logits_processor=[...])`. It runs last, wherever it stands in the list.

    It takes the arguments of `Watermark`, and has its `receipts`.
    """

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        raise CannotMarkError(
            "CovertLogitsProcessor can't learn the sampling settings here. Put it directly in "
            "`model.generate(logits_processor=[...])`; in a loop of your own, apply "
            "`Watermark(key, payload).construct_processor()` to the final scores."
        )

    def validate(self) -> None:
        """transformers calls this on a `watermarking_config`."""
        raise CannotMarkError("Pass a Watermark as `watermarking_config`; this is a processor.")


# `GenerationConfig` serialises a member only if it is a dataclass.
@dataclass(init=False, repr=False, eq=False)
class Watermark(BaseWatermark, BaseWatermarkingConfig):
    """For `generate(watermarking_config=...)`.

    `Watermark(key, payload, seed=None, lookahead=None)`. After a call, `receipts` says of each
    answer whether it will decode.
    """

    def validate(self) -> None:
        """The constructor has checked everything."""

    def construct_processor(
        self, vocab_size: int | None = None, device: Any = None
    ) -> OwnLoopProcessor:
        """Return a processor for one batch, in a sampling loop of your own.

        Call it with `(input_ids, final_scores)` at every step, with the whole history, and sample
        from its result. The arguments are those of transformers' own watermarks, and aren't needed.
        """
        if self.lookahead is not None:
            raise CannotMarkError("Lookahead works only inside `model.generate`.")
        self.latest_call = processor = OwnLoopProcessor(Call(self.key, self.payload, self.seed))
        return processor

    def to_dict(self) -> dict[str, Any]:
        # On reloading, transformers fails on this name rather than use its green-list watermark.
        return {"covert_logits_watermark_must_be_passed_to_generate_again": self.key.key_id}

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Watermark) and self.writes_same_as(other)

    def __hash__(self) -> int:
        return hash(self._identity())
