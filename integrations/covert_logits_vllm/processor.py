"""The sampler's side: vLLM's own warpers, then the core's pick, for the whole batch at once."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor
from vllm.v1.worker.gpu.sample.states import SamplingStates

from covert_logits import CannotMarkError
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.slots import SlotLookahead
from covert_logits.pick.torch_picker import TorchPicker

from .config import settings_of
from .hooks import install_runner_hooks
from .stamp import mark_of, stamp_of
from .tokenizer import key_for


class CovertProcessor(LogitsProcessor):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        settings = settings_of(vllm_config)
        if settings is None:
            raise CannotMarkError("Use --covert-watermark, or `covert_logits_vllm.engine_options`.")
        slots = req_states.max_num_reqs
        self._key, self._requests = key_for(vllm_config.model_config, settings.key), req_states
        self._picker = TorchPicker(self._key, slots, req_states.device)
        self._warpers = SamplingStates(slots, req_states.vocab_size)
        self._max_drafts: int = vllm_config.num_speculative_tokens
        self._marked = np.zeros(slots, bool)
        self._generated = np.zeros(slots, np.int64)  # the host's bound, as of each slot's last step
        self.lookahead = None
        if settings.lookahead:
            head = Head.load(settings.lookahead).to(
                req_states.device, vllm_config.model_config.dtype
            )
            self.lookahead = SlotLookahead(head, self._picker)
            self._unchecked_model: str | None = vllm_config.model_config.model
            install_runner_hooks()
        self._picker.warm_up(req_states.vocab_size)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if stamp_of(sampling_params) is None:
            raise ValueError("This route bypasses covert-logits, so its output can't be marked.")

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """Also called after a preemption; the history then rebuilds the slot."""
        mark, warped = mark_of(sampling_params, self._key), copy.copy(sampling_params)
        if stamp := stamp_of(sampling_params):
            warped.top_k, warped.top_p, warped.min_p = stamp["cutoffs"]
        else:  # vLLM warps an unmarked row itself
            warped.temperature, warped.top_k, warped.top_p, warped.min_p = 1.0, 0, 1.0, 0.0
        self._warpers.add_request(req_idx, warped)
        self._picker.start(req_idx, mark)
        self._marked[req_idx], self._generated[req_idx] = mark is not None, 0
        if self.lookahead:
            self.lookahead.start(req_idx)
        return mark is not None

    def observe(self, model: Any, states: Tensor) -> None:
        """For lookahead: the last layer's states, for the logits rows of the coming step."""
        if self.lookahead and self._unchecked_model:  # the warm-up step
            head = self.lookahead.head
            head.require_model(model.compute_logits, states.shape[1], self._unchecked_model)
            self._unchecked_model = None
        self._states = states

    def apply_staged_writes(self) -> None:
        self._warpers.apply_staged_writes()

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        batch, rows = ctx.idx_mapping_np, ctx.expanded_idx_mapping
        if not self._marked[batch].any():
            return logits
        self._warpers.apply_temperature(logits, rows, batch)
        self._warpers.apply_min_p(logits, rows, batch)
        logits = self._warpers.apply_top_k_top_p(logits, rows, batch)

        requests, picker = self._requests, self._picker
        slots = rows.long().clamp(min=0)  # a padding row has none
        generated = np.maximum(
            ctx.seq_lens_upper_bound_np[: len(batch)] - requests.prompt_len.np[batch], 0
        )
        most_new = int((generated - self._generated[batch]).max()) + 2 * self._max_drafts
        self._generated[batch] = generated
        history = requests.all_token_ids.gpu, requests.prompt_len.gpu, requests.total_len.gpu
        picker.commit(ctx.idx_mapping.long(), *history, most_new)
        if self.lookahead:
            live = ctx.pos + 1 == requests.total_len.gpu[slots]  # not a chunk of a prefill
            temperatures = self._warpers.temperature.gpu[slots]
            picked = self.lookahead.pick(
                logits, self._states, slots, ctx.input_ids.long(), temperatures, live
            )
        else:
            picked = picker.pick(
                logits, slots, self._drafts(ctx) if len(slots) > len(batch) else None
            )
        return picker.force(logits, picked, in_place=True)

    def _drafts(self, ctx: Any) -> Tensor:
        """[rows, most drafts]: a request's row i has its first i drafts as history."""
        own, place = (
            ctx.expanded_local_pos[:, None],
            torch.arange(1, self._max_drafts + 1, device=ctx.pos.device),
        )
        source = torch.arange(len(own), device=own.device)[:, None] - own + place
        return torch.where(place <= own, ctx.input_ids[source.clamp(max=len(own) - 1)].long(), -1)
