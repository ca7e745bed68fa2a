"""Sampling marked answers, to forecast how many tokens a payload needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from covert_logits.detection.detector import Detector
from covert_logits.detection.receipts import evidence_for
from covert_logits.planning.capacity import predict
from covert_logits.planning.report import Forecast

from .lookahead import Lookahead
from .sampling import Sampling, encode_prompts
from .survey import survey

BATCH = 32


def forecast(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    detector: Detector,
    length: int,
    sampling: Sampling,
    lookahead: Lookahead | None = None,
) -> Forecast:
    """From one answer of `length` tokens to each prompt, marked with the detector's key."""
    key, lengths = detector.keys[0], np.linspace(0, length, 17)[1:].astype(int)
    evidence, entropies = [], []
    for first in tqdm(range(0, len(prompts), BATCH), "Sampling", disable=None):
        batch = prompts[first : first + BATCH]
        inputs = encode_prompts(tokenizer, batch, model.device)
        payloads = [(first + row) % (1 << key.payload_bits) for row in range(len(batch))]
        found = survey(
            model, inputs, key, payloads, length, sampling, lookahead=lookahead, seed=first
        )
        entropies += [found.entropy] * len(batch)
        for ids, mark in zip(found.ids, found.marks, strict=True):
            assert mark is not None
            texts = (key.vocabulary.decode(ids[:n]) for n in lengths)
            evidence.append([evidence_for(detector, text, mark) for text in texts])
    recovery = predict(key, detector.alpha, lengths, np.array(evidence))
    return Forecast(float(np.mean(entropies)), float(np.mean(evidence, 0)[-1] / length), recovery)
