"""Lookahead in assisted generation: verification gives the true distributions along the draft.

That is exact only if no draft depends on a keyed score, so the drafter never gets the pick.
"""

import copy
import functools
import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList

from covert_logits.lookahead.agreement import checked_rule
from covert_logits.lookahead.rule import LookaheadRule

from ..lookahead import MAX_DEPTH
from .loop_processor import LoopProcessor
from .overrides import Method, wrap_method
from .scope import Scope, current

# A draft is accepted if it is the pick, so the likeliest token is the best one. The warpers are
# among the drafter's processors already; other values here would only draw a warning.
_GREEDY = {
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "min_p": None,
    "top_h": None,
    "penalty_alpha": None,
}


def install() -> None:
    wrap_method(GenerationMixin, "_get_candidate_generator", _draft_without_key)


class DraftsProcessor(LoopProcessor):
    """The loop processes a draft's rows one by one, and draws only after the last.

    So the picks wait for that row, and are then written over the loop's earlier ones.
    """

    def __init__(self, scope: Scope, config: Any, prompt_length: int) -> None:
        super().__init__(scope, config, prompt_length)
        self._rule: LookaheadRule | None = None
        self._drafter: Any = None
        self._num_drafts = 0
        self._loop_rows: list[Tensor] = []

    def watch(self, drafter: Any) -> None:
        """Learn from the drafter how many rows each verification has."""
        draft = drafter.get_candidates

        def counted(input_ids: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, None]:
            with_drafts, _ = draft(input_ids, *args, **kwargs)
            self._num_drafts = with_drafts.shape[1] - input_ids.shape[1]
            return with_drafts, None  # without the drafter's logits, the loop compares tokens

        self._drafter, drafter.get_candidates = drafter, counted

    def note_row(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """As the first processor, this gets a view of where the loop puts the last one's result."""
        self._loop_rows.append(scores)
        return scores

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        earlier = self._loop_rows[:-1]
        if len(earlier) < self._num_drafts:
            return scores
        self._num_drafts, self._loop_rows = 0, []
        final, length = torch.cat([*earlier, scores]), input_ids.shape[1] - len(earlier)
        picker, history = self._follow(input_ids[:, :length], scores)
        self._rule = self._rule or checked_rule(picker, final, MAX_DEPTH, with_tree=False)
        picks = self._rule.pick_along(final, self._slots, input_ids[0, length:], history)
        for index in range(len(final)):
            self._note(length + index, picks[index : index + 1], final[index : index + 1])
        forced = picker.force(final, picks)
        for row, result in zip(earlier, forced, strict=False):
            row.copy_(result)
        return forced[-1:]

    def close(self) -> None:
        super().close()
        if self._drafter is not None:  # a cycle would keep the drafter's cache after the call
            del self._drafter.get_candidates
        self._rule = self._drafter = None


def _draft_without_key(build: Method) -> Method:
    signature = inspect.signature(build)

    @functools.wraps(build)
    def built(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if not (isinstance(scope, Scope) and isinstance(scope.processor, DraftsProcessor)):
            return build(self, *args, **kwargs)
        ours, bound = scope.processor, signature.bind(self, *args, **kwargs)
        given = bound.arguments
        others = (p for p in given["logits_processor"] if p not in (ours, ours.note_row))
        given["logits_processor"] = LogitsProcessorList(others)
        given["generation_config"] = copy.copy(given["generation_config"])
        vars(given["generation_config"]).update(_GREEDY)
        ours.watch(drafter := build(*bound.args, **bound.kwargs))
        return drafter

    return built
