"""Lookahead along speculative drafts: a small model drafts for a larger one."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from transformers import DynamicCache

from covert_logits import Detector
from covert_logits.detection.receipts import evidence_for
from covert_logits.format.message import ResponseMark
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.pick.state import Drafts, History
from covert_logits.pick.torch_picker import TorchPicker
from covert_logits_hf.releases import forward_with_cache
from covert_logits_hf.sampling import encode_prompts

from .cache import cached
from .report import mean, ratio_of_means, table
from .setup import LARGER, SETTINGS, SMALL, key_for, model_and_tokenizer
from .timing import compared, side_by_side

DRAFTS, LENGTH, BATCH, STREAMS = 3, 120, 50, 4
SAMPLING = SETTINGS["low"][1]


class Reader:
    """A model on a batch whose rejected drafts stay in the cache, masked."""

    def __init__(self, name, inputs):
        self._model, self._cache = model_and_tokenizer(name)[0], DynamicCache()
        self._mask = inputs["attention_mask"][:, :0]
        self.read(inputs["input_ids"][:, :-1], inputs["attention_mask"][:, :-1], keep=1)

    def read(self, tokens, mask=None, keep=0):
        self._mask = torch.cat([self._mask, torch.ones_like(tokens) if mask is None else mask], 1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        inputs = {"input_ids": tokens, "attention_mask": self._mask, "position_ids": positions}
        logits = forward_with_cache(self._model, self._cache, logits_to_keep=keep, **inputs).logits
        logits[..., self._model.generation_config.eos_token_id] = -torch.inf
        return logits

    def keep(self, counts, rows):
        """So many of the last block's tokens, in only these rows."""
        self._mask[:, -DRAFTS - 1 :] = torch.arange(DRAFTS + 1) < counts[:, None]
        if not rows.all():
            self._mask = self._mask[rows]
            self._cache.batch_select_indices(rows)


@torch.no_grad()
def speculate(prompts, marks, key, looks_ahead):
    """Each row's ids and its number of steps, by the step that the server takes."""
    inputs = encode_prompts(model_and_tokenizer(LARGER)[1], prompts)
    model, drafter = Reader(LARGER, inputs), Reader(SMALL, inputs)
    picker = TorchPicker(key, len(marks), torch.device("cpu"))
    slots, step = picker.start(dict(enumerate(marks))), picker.step
    step = LookaheadRule(picker).step if looks_ahead else step
    ids, last = slots.new_zeros((len(slots), LENGTH + DRAFTS + 1)), inputs["input_ids"][:, -1:]
    ends, steps, size = slots * 0, slots * 0, DRAFTS + 1
    while len(slots):
        block = [last]
        for _ in range(size):
            block.append(drafter.read(block[-1]).argmax(2))
        block = torch.cat(block[:size], dim=1)
        logits = model.read(block).flatten(0, 1).float()
        tokens, chances = SAMPLING.likeliest(logits)
        drafts = Drafts(torch.arange(len(slots) + 1) * size, block.flatten(), DRAFTS)
        logits.fill_(-torch.inf).scatter_(1, tokens, chances.log())
        picks = step(logits, slots, History(ids, ends * 0, ends), drafts)
        ids[slots[:, None], ends[slots, None] + torch.arange(size)] = picks.tokens
        ends[slots] += picks.counts
        steps[slots] += 1
        going = ends[slots] < LENGTH
        slots = slots[going]
        last = ids[slots, ends[slots] - 1, None]
        for reader in (model, drafter):
            reader.keep(picks.counts, going)
    return {"ids": ids[:, :LENGTH].tolist(), "accepted": ((ends / steps - 1) / DRAFTS).tolist()}


def texts(run, looks_ahead):
    """The evidence a token of each text, and the share of its drafts that were accepted."""
    key, prompts = key_for("low", kind="server"), run.prompts("low", run.count(200))
    detector, found = Detector(key), []
    for first in range(0, len(prompts), BATCH):
        part = prompts[first : first + BATCH]
        marks = [ResponseMark.seeded(key, first + row, 0) for row in range(len(part))]
        name = f"drafts/{first} {len(part)} {looks_ahead} {Path(run.chat_file or '').stem}"
        batch = cached(name, lambda p=part, m=marks: speculate(p, m, key, looks_ahead))
        for ids, accepted, mark in zip(batch["ids"], batch["accepted"], marks, strict=True):
            found.append(
                (evidence_for(detector, key.vocabulary.decode(ids), mark) / LENGTH, accepted)
            )
    return np.array(found)


def gain(run):
    plain, ahead = texts(run, False), texts(run, True)
    rows = [
        [name, len(one), mean(one[:, 0], 3), mean(100 * one[:, 1], 1, "%")]
        for name, one in (("Plain", plain), ("Along the drafts", ahead))
    ]
    rows.append(["Ratio", "", *(ratio_of_means(ahead[:, i], plain[:, i]) for i in (0, 1))])
    return table(["Marking", "Texts", "Evidence a token", "Drafts accepted"], rows)


def throughput(run):
    """Two real servers. Their texts differ, so the time is for each of their steps."""
    from tests.server.launch import Server

    config = {"method": "draft_model", "model": SMALL, "num_speculative_tokens": DRAFTS}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        key_for("low", kind="server").save(key := Path(folder, "key.json"))
        flags = "--covert-watermark", key, "--speculative-config", json.dumps(config)
        servers = [
            Server(LARGER, folder, *flags, *more) for more in (("--covert-lookahead", "drafts"), ())
        ]
        stack.callback(lambda: [server.kill() for server in servers])
        steps = {server: [] for server in map(stack.enter_context, servers)}

        def load(server):
            options = {
                "max_tokens": 12,
                "temperature": SAMPLING.temperature,
                "top_p": SAMPLING.top_p,
            }
            before = server.metric("vllm:iteration_tokens_total_count")
            server.complete(n=STREAMS, **options)
            steps[server].append(server.metric("vllm:iteration_tokens_total_count") - before)

        seconds = side_by_side([lambda s=server: load(s) for server in servers], run.count(8, 2))
    seconds /= np.array([*steps.values()]).T[1:]
    header = "Streams", "Along the drafts, ms a step", "Plain marking", "Ratio"
    return table(header, [[STREAMS, *compared(seconds)]])


def measure(run):
    return {"drafts": gain(run), "drafts serving": throughput(run)}
