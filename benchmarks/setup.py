"""The settings, their prompts and models, and reproducible keys."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import torch

from covert_logits import Key
from covert_logits.examine.inputs import read_prompts
from covert_logits.lookahead.head import Head
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import models
from covert_logits_hf.sampling import Sampling
from tests.support import as_version_1

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS = {
    "base": ("openai-community/gpt2", Sampling()),
    "chat": (SMALL, Sampling()),
    "low": (SMALL, Sampling(temperature=0.7, top_p=0.9)),
    "cold": (SMALL, Sampling(temperature=0.4, top_p=0.9)),
}
COMPARED = ("base", "chat", "low")  # the settings in which the peers are run
OPENING_WORDS = 20


@dataclass(frozen=True)
class Run:
    """What the command line chose."""

    quick: bool
    chat_file: str | None
    human_file: str | None
    head_files: tuple[str, ...]
    figures: Path

    def count(self, full, quick=8):
        return min(full, quick) if self.quick else full

    def heads(self, setting):
        name = SETTINGS[setting][0]
        return next((f for f in self.head_files if Head.load(f).shape.model_name == name), None)

    @property
    def human_texts(self):
        if self.human_file:
            return read_prompts(self.human_file)
        words = " ".join(sorted(set(topics.values()))).split()
        return [" ".join(words[i : i + 300]) for i in range(0, len(words) - 300, 300)]

    def prompts(self, setting, count):
        if setting == "base":
            found = [" ".join(text.split()[:OPENING_WORDS]) for text in self.human_texts]
        else:
            found = read_prompts(self.chat_file) if self.chat_file else PROMPTS
        # A stride, so that a short run still covers a file that is sorted by topic.
        return [found[i * 37 % len(found)] for i in range(count)]


@cache
def model_and_tokenizer(name):
    model, tokenizer = models.load(name)
    return model.to(torch.bfloat16) if models.has_fast_halves(model.device) else model, tokenizer


@cache
def key_for(setting, seed=0, kind="version 1", **shape):
    """`kind` is "version 1", "server", or like "widths 2 4 8": a server's, with no common words."""
    model = SETTINGS[setting][0]
    if kind == "version 1":
        return reseeded(as_version_1(Key.generate(model, **shape)), (seed, sorted(shape.items())))
    widths = [int(width) for width in kind.split()[1:]] or None
    settings = Key.generate(model, for_server=True, context_widths=widths)._settings
    if widths:
        settings["rules"]["common_words"] = []
    return reseeded(Key(b"", settings), (seed, kind))


def reseeded(key, seed):
    return Key(hashlib.sha256(repr(seed).encode()).digest(), key._settings)
