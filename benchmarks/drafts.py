"""Lookahead along speculative drafts: a small model drafts for a larger one."""

import json
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
from .setup import LARGER, SETTINGS, SMALL, Run, key_for, model_and_tokenizer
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


class Drafted(NamedTuple):
    """With what `assisted` asks of a `Cell`."""

    run: Run
    lookahead: str | None
    setting: str = "low"
    length: int = LENGTH

    @property
    def key(self):
        return key_for("low", kind="server")

    @property
    def count(self):
        return self.run.count(200)

    @property
    def marks(self):
        return [ResponseMark.seeded(self.key, row, 0) for row in range(self.count)]

    def column(self, name):
        prompts, looks_ahead, found = self.run.prompts("low", self.count), bool(self.lookahead), []
        for first in range(0, self.count, BATCH):
            part, marks = prompts[first : first + BATCH], self.marks[first : first + BATCH]
            file = f"drafts/{first} {len(part)} {looks_ahead} {Path(self.run.chat_file or '').stem}"
            found += cached(file, partial(speculate, part, marks, self.key, looks_ahead))[name]
        return found

    def texts(self):
        return list(map(self.key.vocabulary.decode, self.column("ids")))

    def figures(self):
        """The evidence a token of each text, and the share of its drafts that were accepted."""
        bits = list(map(partial(evidence_for, Detector(self.key)), self.texts(), self.marks))
        return np.column_stack([np.divide(bits, LENGTH), self.column("accepted")])


def gain(run):
    plain, ahead = (Drafted(run, name).figures() for name in (None, "drafts"))
    rows = [
        [name, len(own), mean(own[:, 0], 3), mean(100 * own[:, 1], 1, "%")]
        for name, own in (("Plain", plain), ("Along the drafts", ahead))
    ]
    rows.append(["Ratio", "", *map(ratio_of_means, ahead.T, plain.T)])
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
