"""Generated texts for one scheme in one setting, cached by everything that shapes them."""

import hashlib
import random
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import torch

from covert_logits import Detector
from covert_logits.detection.receipts import evidence_for
from covert_logits.detection.search import InputSearch, search_all
from covert_logits.format.message import ResponseMark
from covert_logits_hf import Lookahead
from covert_logits_hf.sampling import encode_prompts, entropy_bits, sample
from covert_logits_hf.survey import survey

from .cache import cached
from .peers import PEERS
from .setup import SETTINGS, Run, key_for, model_and_tokenizer
from .zero_bit import ZERO_BIT

BATCH = 100
OURS, UNMARKED = "ours", "unmarked"


@dataclass(frozen=True)
class Cell:
    run: Run
    setting: str
    count: int
    length: int
    scheme: str = OURS
    bits: int = 32
    nonce_bits: int = 8
    presence_bits: int = 0
    lookahead: str | None = None  # "heads", "depth 2" or "depth 2, budget 0.5"
    may_end: bool = False
    key_kind: str = "version 1"

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def key(self):
        shape = {"nonce_bits": self.nonce_bits, "presence_bits": self.presence_bits}
        return key_for(self.setting, kind=self.key_kind, payload_bits=self.bits, **shape)

    @cached_property
    def payloads(self):
        return [random.Random(row).getrandbits(self.bits) for row in range(self.count)]

    @cached_property
    def marks(self):
        rows = enumerate(self.payloads)
        return [ResponseMark.seeded(self.key, p, row // BATCH, row % BATCH) for row, p in rows]

    @cached_property
    def peer(self):
        if self.scheme in PEERS:
            return PEERS[self.scheme](self.bits)
        return ZERO_BIT[self.scheme](len(self.key.vocabulary))

    @cached_property
    def batches(self):
        prompts, batches = self.run.prompts(self.setting, self.count), []
        heads = self.lookahead == "heads" and hashlib.sha256(
            Path(self.run.heads(self.setting)).read_bytes()
        )
        for first in range(0, self.count, BATCH):
            part = prompts[first : first + BATCH]
            # A setting's sampling isn't in the name: clear the cache after changing it.
            facts = replace(self, run=None, count=first), part, self.key.key_id
            name = hashlib.sha256(repr((facts, heads and heads.hexdigest())).encode()).hexdigest()
            batches.append(cached(f"texts/{name[:16]}", lambda: self._generate(part, first)))  # noqa: B023
        return batches

    @property
    def fingerprint(self):
        return hashlib.sha256(repr(self.ids).encode()).hexdigest()[:16]

    @cached_property
    def ids(self):
        return [row for batch in self.batches for row in batch["ids"]]

    @property
    def entropy(self):
        return sum(batch["entropy"] * len(batch["ids"]) for batch in self.batches) / self.count

    def texts(self, length=None):
        return [self.key.vocabulary.decode(row[:length]) for row in self.ids]

    def evidence(self, length=None, assist=None):
        detector = Detector(self.key, assist=assist)
        return list(map(partial(evidence_for, detector), self.texts(length), self.marks))

    def reader(self):
        """From a text to the scheme's best guess and the p-value that certifies it."""
        if self.scheme != OURS:
            return lambda text: self.peer.detect(self.key.vocabulary.encode(text).tolist() or [0])
        detector = Detector(self.key)
        (certifier,), sources = detector.certifiers, detector.weight_sources()

        def read(text):
            """The guess is the message with the best total score, which `detect` withholds."""
            search = InputSearch(text, {certifier: None}, 1e-3)
            search_all([search], sources, 1)
            if (found := search.result()).verdict == "recovered" or not search.tests:
                return found.payload, found.p_value
            checks = (test.checked for test in search.tests)
            best = min(checks, key=lambda check: (check.log_p_marked, -check.best_z))
            return certifier.codebook.payloads(best.messages[None, best.z.argmax()])[0], 1.0

        return read

    def _generate(self, prompts, first):
        name, sampling = SETTINGS[self.setting]
        model, tokenizer = model_and_tokenizer(name)
        inputs, payloads = encode_prompts(tokenizer, prompts), self.payloads[first : first + BATCH]
        torch.manual_seed(first)
        if self.scheme == OURS:
            lookahead = lookahead_for(self.run, self.setting, self.lookahead)
            options = {"lookahead": lookahead, "seed": first // BATCH, "may_end": self.may_end}
            ids, _, entropy = survey(
                model, inputs, self.key, payloads, self.length, sampling, **options
            )
        else:

            def choose(input_ids, tokens, chances):
                generated = input_ids[:, inputs["input_ids"].shape[1] :].numpy()
                if self.scheme != UNMARKED:
                    arrays = generated, tokens.numpy(), chances.double().numpy()
                    chances = torch.from_numpy(self.peer.reweigh(*arrays, payloads))
                return tokens.gather(1, torch.multinomial(chances, 1))[:, 0]

            steps = sample(model, inputs, self.length, sampling, choose, may_end=self.may_end)
            picked, entropies = zip(
                *((s.picked, entropy_bits(s.probabilities)) for s in steps), strict=True
            )
            ids, entropy = torch.stack(picked, dim=1).tolist(), torch.stack(entropies).mean().item()
        end = tokenizer.eos_token_id
        return {"ids": [row[: [*row, end].index(end)] for row in ids], "entropy": entropy}


@cache
def lookahead_for(run, setting, name):
    model, _ = model_and_tokenizer(SETTINGS[setting][0])
    if name is None or name == "heads":
        return name and Lookahead.from_heads(model, run.heads(setting))
    depth, _, budget = name.removeprefix("depth ").partition(", budget ")
    return Lookahead.from_model(model, depth=int(depth), budget=float(budget) if budget else None)
