"""Sampling marked answers, to forecast how many tokens a payload needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from covert_logits.arrays import Scores
from covert_logits.detection.detector import Detector
from covert_logits.detection.receipts import evidence_by_length
from covert_logits.format.key import Key
from covert_logits.planning.capacity import predict
from covert_logits.planning.report import KEY_ALONE, WITH_MODEL, Forecast

from .assist import ModelAssist
from .lookahead import Lookahead
from .sampling import Sampling, encode_prompts
from .survey import survey

BATCH = 32


def forecast(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str],
    key: Key,
    alpha: float,
    length: int,
    sampling: Sampling,
    lookahead: Lookahead | None = None,
) -> dict[str, Forecast]:
    """For each reader, from one marked answer of `length` tokens to each prompt."""
    assist = ModelAssist(
        model, tokenizer=tokenizer, temperature=sampling.temperature, top_p=sampling.top_p
    )
    readers = {KEY_ALONE: Detector(key), WITH_MODEL: Detector(key, assist=assist)}
    evidence: dict[str, list[Scores]] = {reader: [] for reader in readers}
    lengths, entropies = np.linspace(0, length, 17)[1:].astype(int), []
    size = min(BATCH, 1 << key.payload_bits) if key.unique_payloads else BATCH
    for first in tqdm(range(0, len(prompts), size), "Sampling", disable=None):
        batch = prompts[first : first + size]
        inputs = encode_prompts(tokenizer, batch, model.device)
        payloads = [(first + row) % (1 << key.payload_bits) for row in range(len(batch))]
        found = survey(
            model, inputs, key, payloads, length, sampling, lookahead=lookahead, seed=first
        )
        entropies += [found.entropy] * len(batch)
        for ids, mark in zip(found.ids, found.marks, strict=True):
            assert mark is not None
            text = key.vocabulary.decode(ids)
            for reader, detector in readers.items():
                evidence[reader].append(evidence_by_length(detector, text, mark, lengths))
    return {
        reader: Forecast(
            float(np.mean(entropies)),
            float(np.mean(bits, 0)[-1] / length),
            predict(key, alpha, lengths, np.array(bits)),
        )
        for reader, bits in evidence.items()
    }
