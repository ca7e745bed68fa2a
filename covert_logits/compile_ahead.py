"""Compiling all that users will meet, by using it on made-up data."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import count

import numpy as np
from tokenizers import Tokenizer, models

from . import actions
from .detection.assistance.protocol import ChatMessages, Passage, Predictions
from .detection.assistance.sampling import StatedSettings
from .detection.detector import Detector
from .examine.examiner import Examiner
from .examine.item import Item
from .format.key import Key
from .format.vocabulary import Vocabulary

_TOKENS, _MANY_CANDIDATES = 64, 100  # with their nonces, enough for the sieve


class _Assistant:
    name, holds_a_model, settings, max_length = "made up", False, StatedSettings(), 4096

    def vocabulary(self, of_keys: Sequence[Vocabulary]) -> Vocabulary:
        return of_keys[0]

    def opening(self, messages: ChatMessages | None) -> list[int]:
        return [0]

    def predict(self, passages: Sequence[Passage]) -> list[Predictions]:
        tops = [np.column_stack([ids, np.roll(ids, 1)]) for _, ids in passages]
        return [Predictions(np.full(len(top), -1.0), top, np.full(top.shape, -1.0)) for top in tops]


def compile_all() -> None:
    tokens = {f"w{number}": number for number in range(_TOKENS)}
    key = Key.generate(Tokenizer(models.WordLevel(tokens, "w0")))
    _detect(key)
    _act(key)
    if find_spec("torch"):
        _pick(key)
        with suppress(ImportError):  # transformers is missing, or too old
            _generate(key)


def _detect(key: Key) -> None:
    ids = _random_ids(0)
    Detector(key).detect(ids, candidates=range(_MANY_CANDIDATES))
    Detector(key).pool([ids, ids], candidates=[0])
    Detector(key, assist=_Assistant()).detect(ids, prompt="?")
    # At such an alpha, chance soon gives spans to locate and to shade.
    examiner = Examiner(key, alpha=0.9, candidates=[0])
    for seed in count():
        if examiner.examine(Item.of_content("", _random_ids(seed))).spans:
            return


def _random_ids(seed: int) -> list[int]:
    return list(np.random.default_rng(seed).integers(_TOKENS, size=200).tolist())


def _act(key: Key) -> None:
    sender, chances = actions.Sender(key, 0), [0.5, 0.5]
    sender.begin(0)
    actions.detect(key, [actions.Trajectory(0, [chances], [sender.act(chances)])])


def _pick(key: Key) -> None:
    import torch

    from .lookahead.rule import LookaheadRule
    from .pick.agreement import Shapes, made_up_steps

    shapes = Shapes(_TOKENS, index_type=torch.int32)  # a server's
    for stepper in (lambda picker: picker.step, lambda picker: LookaheadRule(picker).step):
        made_up_steps(key, shapes, stepper, 2, 0, torch.device("cpu"), fused=False)


def _generate(key: Key) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from covert_logits_hf import CovertLogitsProcessor, Lookahead, ModelAssist

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=_TOKENS, num_attention_heads=2, **sizes)).eval()
    ids = torch.ones((2, 3), dtype=torch.long)
    options = {"do_sample": True, "min_new_tokens": 8, "max_new_tokens": 8, "pad_token_id": 0}
    for lookahead in (None, Lookahead.from_model(model, depth=2)):
        mark = CovertLogitsProcessor(key, payload=0, lookahead=lookahead)
        model.generate(ids, attention_mask=ids, logits_processor=[mark], **options)
    Detector(key, assist=ModelAssist(model, lookahead=lookahead)).detect(_random_ids(0)[:20])
