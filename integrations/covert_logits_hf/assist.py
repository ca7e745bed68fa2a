"""A model in this process as the detector's assistant."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import AutoTokenizer

from covert_logits import AssistError, Key
from covert_logits.detection.assistance.protocol import (
    STAND_IN,
    ChatMessages,
    Passage,
    Predictions,
    as_plain_text,
)
from covert_logits.detection.assistance.sampling import StatedSettings
from covert_logits.errors import CovertLogitsError
from covert_logits.format.units import UnitRule
from covert_logits.format.vocabulary import Vocabulary
from covert_logits.lookahead.branches import HostTree

from . import models
from .lookahead import Lookahead, LookaheadOptions
from .replay import trees_along
from .sampling import Sampling

TOP = 32
BATCH_LOGITS = 1 << 27  # half a gigabyte in float32
_ROWS_AT_ONCE = 256
_REPLAYED_ROWS, _REPLAYED_TOKENS = 16, 8192  # at once; each row holds its branches' logits
_Result = TypeVar("_Result")


class ModelAssist:
    """For `Detector(key, assist=...)`: any causal model, with any tokenizer.

    The model that generated the text reads best, but a small unrelated one helps too.

    Args:
        model: A hub name or a folder, which is loaded at first use and on a GPU if there is one;
            or a loaded model, which stays where it is.
        tokenizer: A loaded model's, if it isn't stored with the model and isn't the key's.
        temperature: The sampler's, if you know it.
        top_p: Likewise.
        lookahead: The `Lookahead` that the text was made with, if any. It is run again along the
            text, which takes about as long as writing did, and finds the evidence that it moved.
    """

    holds_a_model = True

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        temperature: float | None = None,
        top_p: float | None = None,
        lookahead: Lookahead | LookaheadOptions | None = None,
    ) -> None:
        if not isinstance(lookahead, Lookahead | LookaheadOptions | None):
            raise AssistError("`lookahead` takes a Lookahead, like `Lookahead.from_model(model)`.")
        self.settings = StatedSettings(temperature, top_p, str(lookahead) if lookahead else None)
        self._given_lookahead = lookahead
        self._source, self._given_tokenizer = model, tokenizer
        self._named = isinstance(model, str | os.PathLike)
        self.name = str(model) if self._named else model.config.name_or_path or type(model).__name__
        self._vocabularies: dict[UnitRule, Vocabulary] = {}
        if not self._named and model.config.is_encoder_decoder:
            raise AssistError("ModelAssist needs a decoder-only model.")

    @property
    def max_length(self) -> int:
        return getattr(self._config, "max_position_embeddings", None) or 1 << 20

    def vocabulary(self, of_keys: Sequence[Vocabulary]) -> Vocabulary:
        tokenizer, first = self._loaded[1], of_keys[0]
        if tokenizer is None:
            first.require_size(self._config.vocab_size, f"The model {self.name}'s ids")
            return first
        if first.rule not in self._vocabularies:
            self._vocabularies[first.rule] = Vocabulary.of(tokenizer, first.rule)
        return self._vocabularies[first.rule]

    def opening(self, messages: ChatMessages | None) -> list[int]:
        tokenizer, start = self._loaded[1], [self._config.bos_token_id or 0]
        if tokenizer is None and messages:
            raise AssistError(f"A prompt needs {self.name}'s tokenizer; pass it as `tokenizer`.")
        if tokenizer is None or not (messages or tokenizer.chat_template):
            return start
        if not tokenizer.chat_template:
            return list(tokenizer(as_plain_text(messages or [])).input_ids) or start
        try:
            text = tokenizer.apply_chat_template(
                messages or STAND_IN, add_generation_prompt=True, tokenize=False
            )
        except Exception as error:  # a template raises what it likes
            raise AssistError(f"{self.name}'s chat template refuses the prompt: {error}") from None
        return list(tokenizer(text, add_special_tokens=False).input_ids)

    def predict(self, passages: Sequence[Passage]) -> list[Predictions]:
        size = self._config.vocab_size
        return _in_batches(self._forward, passages, lambda length: BATCH_LOGITS // (length * size))

    def trees(
        self, passages: Sequence[Passage], key: Key, temperature: float, top_p: float
    ) -> list[HostTree]:
        model, sampling = self._loaded[0], Sampling(temperature, top_p=top_p)
        try:
            replay = partial(trees_along, model, self._lookahead, key, sampling=sampling)
            return _in_batches(
                replay, passages, lambda length: min(_REPLAYED_ROWS, _REPLAYED_TOKENS // length)
            )
        except CovertLogitsError as error:
            raise AssistError(f"The lookahead can't be replayed. {error}") from None

    @torch.no_grad()
    def _forward(self, batch: list[Passage]) -> list[Predictions]:
        """Padding goes on the right, where a causal model never sees it."""
        model = self._loaded[0]
        rows = [torch.tensor(context + ids) for context, ids in batch]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
        tokens = tokens.clamp(max=self._config.vocab_size - 1)
        skipped = min(len(context) for context, _ in batch) - 1
        kept = tokens.shape[1] - 1 - skipped
        logits = model(tokens[:, :-1], logits_to_keep=kept, use_cache=False).logits[:, -kept:]
        found = []
        for row, own, (context, ids) in zip(logits, tokens, batch, strict=True):
            start = len(context) - 1 - skipped
            rows_logits, actual = row[start : start + len(ids)], own[len(context) :][: len(ids)]
            parts = map(_likeliest, rows_logits.split(_ROWS_AT_ONCE), actual.split(_ROWS_AT_ONCE))
            found.append(
                Predictions(*(torch.cat(x).cpu().numpy() for x in zip(*parts, strict=True)))
            )
        return found

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        """The model and its tokenizer, which is None where the key's has to stand in."""
        if self._named:
            try:
                return models.load(self.name, decoder_only=True)
            except CovertLogitsError as error:
                raise AssistError(str(error)) from None
        return self._source, self._given_tokenizer or _stored_tokenizer(self._source)

    @cached_property
    def _lookahead(self) -> Lookahead:
        given = self._given_lookahead
        assert given is not None
        return given if isinstance(given, Lookahead) else given.for_model(self._loaded[0])

    @property
    def _config(self) -> Any:
        return self._loaded[0].config.get_text_config()

    def __getstate__(self) -> dict[str, Any]:
        """A scan's workers load a named model themselves."""
        loaded = "_loaded", "_lookahead"
        return {name: value for name, value in vars(self).items() if name not in loaded}


def _in_batches(
    run: Callable[[list[Passage]], list[_Result]],
    passages: Sequence[Passage],
    rows_for: Callable[[int], int],
) -> list[_Result]:
    """Passages of like length share a batch, which has room for `rows_for(the longest)`."""
    lengths = [len(context) + len(ids) for context, ids in passages]
    waiting = sorted(range(len(passages)), key=lambda i: -lengths[i])
    found: dict[int, _Result] = {}
    while waiting:
        longest = lengths[waiting[0]]
        batch = [i for i in waiting[: max(1, rows_for(longest))] if lengths[i] >= 0.8 * longest]
        found.update(zip(batch, run([passages[i] for i in batch]), strict=True))
        waiting = waiting[len(batch) :]
    return [found[i] for i in range(len(passages))]


def _likeliest(logits: Tensor, actual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    log_p = logits.float().log_softmax(1)
    values, ids = log_p.topk(min(TOP, log_p.shape[1]))
    floor = -1e4  # a model may rule tokens out with minus infinity
    return log_p.gather(1, actual[:, None])[:, 0].clamp(min=floor), ids, values.clamp(min=floor)


def _stored_tokenizer(model: Any) -> Any:
    if not model.config.name_or_path:
        return None
    with suppress(OSError, ValueError):
        tokenizer = AutoTokenizer.from_pretrained(model.config.name_or_path)
        # Without its files, transformers may build an empty one.
        if 2 * len(tokenizer) > model.config.get_text_config().vocab_size:
            return tokenizer
    return None
