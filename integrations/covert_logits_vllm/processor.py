"""The sampler's side. It is a logits processor only to be built and told of requests.

It changes no logits: `runner_hooks` lets it take the place of vLLM's draw.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from covert_logits import CannotMarkError
from covert_logits.arrays import Flags, Indices
from covert_logits.format.message import ResponseMark
from covert_logits.lookahead.agreement import require_rule_agreement
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.slots import HeadLookahead, SlotLookahead
from covert_logits.pick.agreement import Shapes, require_agreement
from covert_logits.pick.state import Drafts, History, Picks
from covert_logits.pick.torch_picker import TorchPicker
from covert_logits.serving.settings import DRAFTS

from .config import settings_of
from .runner_hooks import install_runner_hooks
from .stamp import mark_of, stamp_of
from .tokenizer import key_for


class CovertProcessor(LogitsProcessor):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        settings, model = settings_of(vllm_config), vllm_config.model_config
        if settings is None:
            raise CannotMarkError("Use --covert-watermark, or `covert_logits_vllm.engine_options`.")
        self._key, self._requests = key_for(model, settings.key), req_states
        slots, device = req_states.max_num_reqs, req_states.device
        self._most_drafts: int = vllm_config.num_speculative_tokens
        fused = device.type != "cpu"
        self._picker = TorchPicker(self._key, slots, device, fused=fused, always_picks=True)
        self._picker.backend.reserve(slots * (self._most_drafts + 1), req_states.vocab_size)
        self.lookahead: SlotLookahead | None = None
        if settings.lookahead == DRAFTS:
            self.lookahead = SlotLookahead(self._picker)
        elif settings.lookahead:
            head = Head.load(settings.lookahead).to(device, model.dtype)
            self.lookahead = HeadLookahead(self._picker, head)
        if fused:
            self._check_kernels(model)
        self._unchecked_model: str | None = model.model
        self._states: Tensor | None = None
        self._marked = np.zeros(slots, bool)
        self._staged: dict[int, ResponseMark | None] = {}
        # vLLM's own start-up steps are unmarked, and must still compile and profile ours.
        self.is_warming_up = True
        self.picks_made = 0
        install_runner_hooks()

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if stamp_of(sampling_params) is None:
            raise ValueError("This route bypasses covert-logits, so its output can't be marked.")

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """Also called after a preemption; the history then rebuilds the slot."""
        self._staged[req_idx] = mark = mark_of(sampling_params, self._key)
        self._marked[req_idx] = mark is not None
        self.is_warming_up &= stamp_of(sampling_params) is None
        return False  # or vLLM would copy the logits for us

    def apply_staged_writes(self) -> None:
        if self._staged:
            slots, self._staged = self._picker.start(self._staged), {}
            if self.lookahead:
                self.lookahead.start(slots, self._history())

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        return logits

    def marked(self, slots: Indices) -> Flags:
        return self._marked[slots]

    def observe(self, model: Any, hidden_states: Tensor, rows: Tensor) -> None:
        """For heads: the last layer's states, and which of them give the coming step's logits."""
        if isinstance(self.lookahead, HeadLookahead):
            if self._unchecked_model:
                head, size = self.lookahead.head, hidden_states.shape[1]
                head.require_model(model.compute_logits, size, self._unchecked_model)
                self._unchecked_model = None
            self._states = hidden_states[rows]

    def draw(
        self,
        logits: Tensor,
        slots: Tensor,
        positions: Tensor,
        temperatures: Tensor,
        out: Tensor | None,
    ) -> Tensor:
        """A token for each row of final logits. `out` has those of the unmarked rows, if any."""
        kept = None
        if out is not None:
            kept = Picks(out.long().view(-1, 1), torch.zeros_like(out, dtype=torch.int32))
        if not isinstance(self.lookahead, HeadLookahead):
            return self._step(logits, slots, None, kept).tokens.view(-1)
        self.picks_made += 1
        states, self._states = self._states, None
        if states is None:  # vLLM measures its memory on made-up logits
            states = logits.new_zeros((len(logits), self.lookahead.head.shape.hidden_size))
        rows = slots.long(), self._history(), states, positions, temperatures
        return self.lookahead.pick(logits, *rows, kept)

    def verify(
        self,
        logits: Tensor,
        slots: Tensor,
        starts: Tensor,
        drafts: Tensor,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        """A draft is accepted if it is the pick, so the text is the one without speculation."""
        return self._step(logits, slots, Drafts(starts.int(), drafts.int(), self._most_drafts), out)

    def _step(
        self,
        logits: Tensor,
        slots: Tensor,
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        self.picks_made += 1
        step = self.lookahead.rule.step if self.lookahead else self._picker.step
        return step(logits, slots.long(), self._history(), drafts, out)

    def _history(self) -> History[Tensor]:
        requests = self._requests
        return History(requests.all_token_ids.gpu, requests.prompt_len.gpu, requests.total_len.gpu)

    def _check_kernels(self, model: Any) -> None:
        """vLLM keeps the model's own logits unless a request needs them changed."""
        types = list(dict.fromkeys([torch.float32, model.dtype, model.head_dtype]))
        shapes = Shapes(self._requests.vocab_size, types, torch.int32, self._most_drafts)
        if self.lookahead:
            with_tree = isinstance(self.lookahead, HeadLookahead)
            require_rule_agreement(self._key, self._picker.device, shapes, with_tree=with_tree)
        else:
            require_agreement(self._key, self._picker.device, shapes)
