"""Lookahead in `generate`: which predictor, how far, and at which steps."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from covert_logits import CannotMarkError, CovertLogitsError, Key
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.head_predictor import CHOICES
from covert_logits.lookahead.schedule import Costs, Schedule, Trace, solve
from covert_logits.lookahead.tree import WIDTH
from covert_logits.planning.prompts import PROMPTS

from .checks import require_vocabulary, tokenizer_file
from .lookahead_run import LookaheadRun, entropy_of
from .mtp_predictor import MtpPredictor
from .predictors import Predictor, Tap
from .sampling import Sampling, encode_prompts, sample
from .trained_predictor import TrainedPredictor

MAX_DEPTH, MAX_WIDTH = 8, 16
MODEL_WIDTH = 12  # a further token in a pass costs little, and one that is missing costs a pass
TRACE_PROMPTS, TRACE_STEPS = 8, 64


@dataclass(frozen=True, eq=False)
class Lookahead:
    """Make one with a `from_` method. `width` candidates are each followed for `depth` tokens.

    `budget`, between 0 and 1, is the share of their extra time to spend. A schedule then picks each
    step's depth and width; it is estimated from a short trace at the first call.
    """

    model: Any = field(repr=False)
    # None if `model` itself predicts.
    predictor: Callable[[Any, Tap, Sampling], Predictor] | None = field(repr=False)
    depth: int
    width: int
    budget: float | None = None
    predicted_by: str = ""  # in words
    schedules: dict[Sampling, Schedule] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name, size, most in ("depth", self.depth, MAX_DEPTH), ("width", self.width, MAX_WIDTH):
            if not 1 <= size <= most:
                raise CovertLogitsError(f"{name} must be 1 to {most}, not {size}.")
        if self.budget is not None and not 0 < self.budget <= 1:
            raise CovertLogitsError(f"budget must be above 0 and at most 1, not {self.budget}.")

    @classmethod
    def from_model(
        cls, model: Any, *, depth: int = 2, width: int = MODEL_WIDTH, budget: float | None = None
    ) -> "Lookahead":
        """Look ahead with forward passes. The generating model doesn't run those tokens again.

        Args:
            model: The generating model, or a smaller one with the same tokenizer. It needs a
                dynamic cache.
            depth: Tokens to follow each candidate for, 1 to 8. An unsure branch ends sooner.
            width: Candidates to follow, 1 to 16.
            budget: The share of their extra time to spend, above 0 and at most 1.
        """
        return cls(model, None, depth, width, budget, model.config.name_or_path or "the model")

    @classmethod
    def from_mtp(
        cls,
        model: Any,
        *,
        depth: int | None = None,
        width: int = WIDTH,
        budget: float | None = None,
    ) -> "Lookahead":
        """Load the multi-token-prediction layers of the checkpoint that `model` came from.

        Each level of `depth` takes the next layer, and by default all are used. The other
        arguments are those of `from_model`. Raises `CannotMarkError` if it has none.
        """
        from transformers.modeling_layers import MtpLayer, MtpModel

        if not getattr(model.config.get_text_config(), "num_mtp_layers", None):
            raise CannotMarkError("This checkpoint has no MTP layers; use `Lookahead.from_model`.")
        mtp = MtpModel.from_pretrained(model, device_map={"": model.device}).eval()
        if type(mtp.layers[0]) is not MtpLayer or mtp.has_per_layer_rope:
            raise CannotMarkError("This kind of MTP layer isn't supported; use `from_heads`.")
        depth = min(len(mtp.layers), MAX_DEPTH) if depth is None else depth
        return cls(model, partial(_mtp_predictor, model, mtp, depth), depth, width, budget, "MTP")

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
        return cls(
            model, partial(_trained_predictor, head), 1, width, budget, _heads_in_words(path)
        )

    def begin(
        self, model: Any, key: Key, sampling: Sampling, pad_token: int | None = None
    ) -> LookaheadRun:
        """Start predicting for one batch, whose finished rows go on with `pad_token`."""
        self.require_fit(model, key)
        if self.budget is not None and self.budget < 1 and sampling not in self.schedules:
            trace, costs = self._trace(model, key, sampling)
            self.schedules[sampling] = solve(trace, self.budget, costs)
        return LookaheadRun(self, model, sampling, pad_token)

    def __str__(self) -> str:
        return _in_words(
            f"{self.predicted_by}, depth {self.depth}, width {self.width}", self.budget
        )

    def require_fit(self, model: Any, key: Key) -> None:
        if model.config.is_encoder_decoder:
            raise CannotMarkError("Lookahead needs a decoder-only model; leave it out.")
        require_vocabulary(self.model, key.vocabulary)

    def _trace(self, model: Any, key: Key, sampling: Sampling) -> tuple[Trace, Costs]:
        inputs = _trace_inputs(model, key, PROMPTS[:TRACE_PROMPTS])
        shape = TRACE_PROMPTS, TRACE_STEPS, self.width, self.depth, CHOICES
        trace = Trace(np.zeros(shape[:2]), np.zeros(shape[:3]), np.zeros(shape))
        run = LookaheadRun(replace(self, schedules={}), model, sampling)
        generator = torch.Generator(model.device).manual_seed(0)

        def choose(input_ids: Tensor, tokens: Tensor, chances: Tensor) -> Tensor:
            step = input_ids.shape[1] - inputs["input_ids"].shape[1]
            trace.entropy[:, step] = entropy_of(chances)
            run.predictor.observe(input_ids)
            top = tokens[:, : self.width], chances[:, : self.width]
            if (tree := run.tree(*top, run.sizes(chances))) is not None:
                _, width, depth, choices = tree.tokens.shape
                own, paths = tree.candidate_probabilities.cpu(), tree.path_probabilities().cpu()
                trace.candidate_probabilities[:, step, :width] = own.numpy()
                trace.path_probabilities[:, step, :width, :depth, :choices] = paths.numpy()
            return tokens.gather(1, torch.multinomial(chances, 1, generator=generator))[:, 0]

        try:
            for _ in sample(run.model, inputs, TRACE_STEPS, sampling, choose, with_states=False):
                pass
            return trace, run.costs
        finally:
            run.close()


@dataclass(frozen=True)
class LookaheadOptions:
    """The command line's lookahead, for a model that may be loaded later, or in another process."""

    depth: int
    heads: str | None
    budget: float | None

    @classmethod
    def of(cls, args: Any) -> "LookaheadOptions | None":
        if args.depth or args.heads:
            return cls(1 if args.heads else args.depth, args.heads, args.budget)
        if args.budget is not None:
            raise CovertLogitsError("--budget needs --depth or --heads.")
        return None

    def for_model(self, model: Any) -> Lookahead:
        if self.heads:
            return Lookahead.from_heads(model, self.heads, budget=self.budget)
        return Lookahead.from_model(model, depth=self.depth, budget=self.budget)

    def __str__(self) -> str:
        predictor = _heads_in_words(self.heads) if self.heads else f"depth {self.depth}"
        return _in_words(predictor, self.budget)


def _in_words(predictor: str, budget: float | None) -> str:
    return predictor if budget is None else f"{predictor}, budget {budget}"


def _heads_in_words(path: str | os.PathLike[str]) -> str:
    """For records, which must tell two files of one name apart."""
    with Path(path).open("rb") as file:
        return f"heads with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _mtp_predictor(
    model: Any, mtp: Any, depth: int, generating: Any, tap: Tap, sampling: Sampling
) -> Predictor:
    if generating.get_decoder() is not model.get_decoder():
        raise CannotMarkError("These MTP layers belong to another model.")
    return MtpPredictor(mtp, tap, sampling, depth)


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
