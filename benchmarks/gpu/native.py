"""vLLM's own draws on a `Load`. Each takes the step's number."""

from types import SimpleNamespace

import numpy as np
import torch
from vllm.v1.watermarking.gpu_sampler import GPUWatermarkSampler
from vllm.v1.watermarking.gumbel import GumbelWatermarker
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample
from vllm.v1.worker.gpu.sample.watermark import philox_gumbel_sample
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

from .load import HISTORY, MOST_DRAFTS

KEY = 1234


class Native:
    """Its watermarking sampler with the default settings, and no engine around it."""

    def __init__(self, load):
        self._load, count = load, load.sequences
        self._slots = torch.arange(count, device=load.device)
        self._row_slots = self._slots.repeat_interleave(load.rows)
        self._places = torch.arange(load.rows, device=load.device).repeat(count).int()
        self._positions = self._places.long() + HISTORY
        self._temperatures, self._seeds = torch.ones_like(self._slots).float(), self._slots + 1
        self._sampler = sampler = GPUWatermarkSampler.__new__(GPUWatermarkSampler)
        sampler.watermarker, sampler.use_fp64_gumbel = GumbelWatermarker(KEY), False
        sampler.deduplicate_contexts, sampler.deduplicate_contexts_max_history = "single_turn", 8192
        sampler.watermarking = SimpleNamespace(gpu=self._slots >= 0, np=np.ones(count, bool))
        sampler.num_speculative_tokens = load.rows
        sampler.sampling_states = SimpleNamespace(
            temperature=SimpleNamespace(gpu=self._temperatures, np=np.ones(count)),
            seeds=SimpleNamespace(gpu=self._seeds),
            any_greedy=lambda _: False,
        )
        self._requests = [
            SimpleNamespace(
                all_token_ids=SimpleNamespace(gpu=history.tokens),
                prompt_len=SimpleNamespace(gpu=history.begin),
                total_len=SimpleNamespace(gpu=history.end),
            )
            for history in load.histories
        ]
        self._contexts, self._on_host = load.before.tokens[:, :4].contiguous(), np.arange(count)

    def marked(self, i):
        sampler, drafts = self._sampler, self._load.drafts[i]
        sampler.req_states = self._requests[i]
        if drafts:
            verifier = SimpleNamespace(sampler=sampler, watermark_key=KEY)
            rows = drafts.tokens, self._row_slots, self._places
            return self._verify(i, **RejectionSampler._watermarking_kwargs(verifier, *rows))
        batch = self._slots, self._on_host, self._positions
        return sampler._sample_random(self._load.logits[i], *batch, None, None, False)

    def bare_kernel(self, i):
        """The draw alone, with contexts given and no check for repeats."""
        return philox_gumbel_sample(self._load.logits[i], self._contexts, KEY)

    def unmarked(self, i):
        if self._load.drafts[i]:
            return self._verify(i)
        state = self._slots, self._temperatures, self._seeds, self._positions
        return gumbel_sample(
            self._load.logits[i], *state, apply_temperature=False, is_drafting=False
        )

    def _verify(self, i, **watermark):
        logits, drafts = self._load.logits[i], self._load.drafts[i]
        return rejection_sample(
            logits, None, drafts.tokens, drafts.starts, self._positions, self._slots,
            self._row_slots, self._places, self._temperatures, self._seeds, MOST_DRAFTS,
            skip_masked_vocab_blocks=self._load.is_cut, **watermark,
        )  # fmt: skip
