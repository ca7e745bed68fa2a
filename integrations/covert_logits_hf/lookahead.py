"""Lookahead in `generate`: which predictor, how far, and at which steps."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from covert_logits import CannotMarkError, CovertLogitsError, Key
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.schedule import UNKNOWN, Schedule, Trace, confidence_of, solve
from covert_logits.lookahead.tree import WIDTH, Tree, likeliest, offers_choice
from covert_logits.pick.torch_picker import TorchPicker
from covert_logits.planning.prompts import PROMPTS

from .checks import require_vocabulary, tokenizer_file
from .predictors import ModelPredictor, MtpPredictor, Predictor, Tap
from .sampling import Sampling, encode_prompts, sample
from .trained_predictor import TrainedPredictor

MAX_DEPTH, MAX_WIDTH = 8, 16
TRACE_PROMPTS, TRACE_STEPS = 8, 64


@dataclass(frozen=True, eq=False)
class Lookahead:
    """Make one with a `from_` method. `width` candidates are each followed for `depth` tokens.

    `budget`, between 0 and 1, is the share of that compute to spend. A schedule then picks each
    step's depth and width; it is estimated from a short trace at the first call.
    """

    model: Any = field(repr=False)
    predictor: Callable[[Any, Tap, Sampling], Predictor] = field(repr=False)
    depth: int
    width: int
    budget: float | None = None
    schedules: dict[Sampling, Schedule] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not (1 <= self.depth <= MAX_DEPTH and 1 <= self.width <= MAX_WIDTH):
            raise CovertLogitsError(f"depth must be 1 to {MAX_DEPTH}, and width 1 to {MAX_WIDTH}.")
        if self.budget is not None and not 0 < self.budget <= 1:
            raise CovertLogitsError(f"budget must be above 0 and at most 1, not {self.budget}.")

    @classmethod
    def from_model(
        cls, model: Any, *, depth: int = 2, width: int = WIDTH, budget: float | None = None
    ) -> "Lookahead":
        """Look ahead with one forward pass for each level.

        Args:
            model: The generating model, or a smaller one with the same tokenizer. It needs a
                dynamic cache with full attention, and `sdpa` or `eager`.
            depth: Tokens to follow each candidate for, 1 to 8.
            width: Candidates to follow, 1 to 16.
            budget: The share of that compute to spend, above 0 and at most 1.
        """
        if model.config._attn_implementation not in ("sdpa", "eager"):
            raise CannotMarkError(
                "Lookahead by a model needs attn_implementation='sdpa' or 'eager'."
            )
        return cls(model, partial(_model_predictor, model), depth, width, budget)

    @classmethod
    def from_mtp(
        cls, model: Any, *, depth: int = 1, width: int = WIDTH, budget: float | None = None
    ) -> "Lookahead":
        """Load the multi-token-prediction layers of the checkpoint that `model` came from.

        The other arguments are those of `from_model`. Raises `CannotMarkError` if it has none.
        """
        from transformers.modeling_layers import MtpLayer, MtpModel

        if not getattr(model.config.get_text_config(), "num_mtp_layers", None):
            raise CannotMarkError("This checkpoint has no MTP layers; use `Lookahead.from_model`.")
        mtp = MtpModel.from_pretrained(model, device_map={"": model.device}).eval()
        if type(mtp.layers[0]) is not MtpLayer or mtp.has_per_layer_rope:
            raise CannotMarkError("This kind of MTP layer isn't supported; use `from_heads`.")
        return cls(model, partial(_mtp_predictor, model, mtp), depth, width, budget)

    @classmethod
    def from_heads(
        cls,
        model: Any,
        path: str | os.PathLike[str],
        *,
        width: int = WIDTH,
        budget: float | None = None,
    ) -> "Lookahead":
        """Look one token ahead with the heads at `path`, from `covert-logits train-heads`.

        `width` and `budget` are those of `from_model`. Heads for another model are refused.
        """
        head = Head.load(path)
        _require_own_head(head, model)
        return cls(model, partial(_trained_predictor, head), 1, width, budget)

    def begin(self, model: Any, key: Key, sampling: Sampling) -> "LookaheadRun":
        """Start predicting for one batch."""
        if model.config.is_encoder_decoder:
            raise CannotMarkError("Lookahead needs a decoder-only model; leave it out.")
        require_vocabulary(self.model, key.vocabulary)
        if self.budget is not None and sampling not in self.schedules:
            self.schedules[sampling] = solve(self._trace(model, key, sampling), self.budget)
        return LookaheadRun(self, model, sampling)

    def _trace(self, model: Any, key: Key, sampling: Sampling) -> Trace:
        inputs = _trace_inputs(model, key, PROMPTS[:TRACE_PROMPTS])
        run = LookaheadRun(replace(self, schedules={}), model, sampling)
        rows = torch.arange(TRACE_PROMPTS, device=model.device)
        generator, columns = torch.Generator(model.device).manual_seed(0), []

        def choose(input_ids: Tensor, tokens: Tensor, chances: Tensor) -> Tensor:
            run.predictor.observe(input_ids)
            top = tokens[:, : self.width], chances[:, : self.width]
            tree = Tree(*top, *run.predictor.predict(rows, top[0], self.depth))
            columns.append((entropy_bits(chances), top[1], tree.path_probabilities()))
            return tokens.gather(1, torch.multinomial(chances, 1, generator=generator))[:, 0]

        try:
            for _ in sample(model, inputs, TRACE_STEPS, sampling, choose):
                pass
        finally:
            run.close()
        return Trace(
            *(torch.stack(part, dim=1).numpy(force=True) for part in zip(*columns, strict=True))
        )


class LookaheadRun:
    def __init__(self, lookahead: Lookahead, model: Any, sampling: Sampling) -> None:
        self._size = lookahead.depth, lookahead.width
        self._schedule = lookahead.schedules.get(sampling)
        self._tap = Tap(model)
        try:
            self.predictor = lookahead.predictor(model, self._tap, sampling)
        except BaseException:
            self.close()
            raise
        self._rule: LookaheadRule | None = None
        self._step = 0

    def pick(self, picker: TorchPicker, input_ids: Tensor, scores: Tensor, slots: Tensor) -> Tensor:
        if self._rule is None:
            if not hasattr(self._tap, "hidden"):
                raise CannotMarkError("This model's decoder runs no hooks; leave lookahead out.")
            self._rule = LookaheadRule(picker, self._size[0])
            self._confidence = np.full(len(slots), UNKNOWN)
        self.predictor.observe(input_ids)
        candidates, chances = likeliest(scores, self._size[1])
        sizes = np.tile(self._size, (len(slots), 1))
        if self._schedule is not None:
            entropy = entropy_bits(scores.float().softmax(1)).numpy(force=True)
            sizes = self._schedule.choose(entropy, self._confidence, self._step)
        wanted = offers_choice(chances) & (picker.state.marked != 0)
        sizes = sizes * wanted.numpy(force=True)[:, None]
        tree = self._tree(candidates, chances, sizes) if sizes.any() else None
        self._step += 1
        self._confidence[:] = UNKNOWN
        if tree is not None and self._schedule is not None:
            known = confidence_of(tree.probabilities.numpy(force=True))
            self._confidence = np.where(sizes[:, 0] > 0, known, UNKNOWN)
        return self._rule.pick(scores, slots, tree)

    def close(self) -> None:
        self._tap.close()

    def _tree(self, candidates: Tensor, chances: Tensor, sizes: Any) -> Tree:
        """Rows are predicted in groups of one depth, so that none pays for another's."""
        most_depth, most_width = sizes.max(0)
        allowed = torch.as_tensor(np.arange(most_width) < sizes[:, 1:], device=chances.device)
        chances = chances[:, :most_width] * allowed[:, : chances.shape[1]]
        width = int((chances > 0).sum(1).max())
        candidates, chances = candidates[:, :width], chances[:, :width]
        parts: list[Tensor] = []
        for depth in np.unique(sizes[sizes[:, 0] > 0, 0]).tolist():
            rows = torch.as_tensor(np.flatnonzero(sizes[:, 0] == depth), device=chances.device)
            found = self.predictor.predict(rows, candidates[rows], depth)
            parts = parts or [
                x.new_zeros((*candidates.shape, most_depth, x.shape[3])) for x in found
            ]
            for whole, part in zip(parts, found, strict=True):
                whole[rows] = pad(part, (0, 0, 0, most_depth - depth))
        return Tree(candidates, chances, *parts)


def entropy_bits(probabilities: Tensor) -> Tensor:
    bits: Tensor = torch.special.entr(probabilities).sum(1) / np.log(2)
    return bits


def _model_predictor(model: Any, generating: Any, tap: Tap, sampling: Sampling) -> Predictor:
    is_draft = generating.get_decoder() is not model.get_decoder()
    return ModelPredictor(model, tap, sampling, is_draft=is_draft)


def _mtp_predictor(
    model: Any, mtp: Any, generating: Any, tap: Tap, sampling: Sampling
) -> Predictor:
    if generating.get_decoder() is not model.get_decoder():
        raise CannotMarkError("These MTP layers belong to another model.")
    return MtpPredictor(mtp, tap, sampling)


def _trained_predictor(head: Head, generating: Any, tap: Tap, sampling: Sampling) -> Predictor:
    _require_own_head(head, generating)
    return TrainedPredictor(head.to(generating.device, generating.dtype), tap, sampling)


def _require_own_head(head: Head, model: Any) -> None:
    layer, name = model.get_output_embeddings(), model.config.name_or_path
    head.require_model(lambda x: layer(x.to(layer.weight)), layer.weight.shape[1], name)


def _trace_inputs(model: Any, key: Key, prompts: Sequence[str]) -> Any:
    """With the model's chat template where its tokenizer can be found."""
    if tokenizer_file(model.config.name_or_path):
        tokenizer = AutoTokenizer.from_pretrained(model.config.name_or_path)
    else:
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=key.vocabulary.tokenizer)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    return encode_prompts(tokenizer, prompts, model.device)
