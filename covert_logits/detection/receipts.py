"""What a response carries, for whoever generated it and so knows its mark."""

import sys
from collections.abc import Sequence

import numpy as np

from ..arrays import Indices, Scores
from ..format.message import ResponseMark
from .chances import LEAST_GAIN_LEFT, chances_of
from .decoding.scores import message_scores
from .decoding.tails import evidence_bits
from .detector import Detector
from .pairs import all_pairs
from .readings import TextOrIds, tokenized_views
from .results import Receipt


def evidence_for(detector: Detector, text: TextOrIds, mark: ResponseMark) -> float:
    """The bits of evidence for a mark of the detector's first key, by the best linear reading."""
    return float(evidence_by_length(detector, text, mark, np.array([sys.maxsize]))[0])


def evidence_by_length(
    detector: Detector, text: TextOrIds, mark: ResponseMark, lengths: Indices
) -> Scores:
    """Likewise, for the text's first so many tokens. An assistant is asked only once."""
    codebook, best = detector.certifiers[0].codebook, np.zeros(len(lengths))
    message, views = mark.message(codebook), tokenized_views(text, codebook.key.vocabulary)
    for source in detector.weight_sources():
        for _, weighted, *_ in source.weigh([views])[0]:
            pairs = all_pairs(weighted, codebook.key.rules.contexts)
            counts = np.searchsorted(weighted.positions[pairs.owners], lengths)
            totals = np.append(
                0, (message_scores(codebook, pairs, message) * pairs.weights).cumsum()
            )
            energies = np.append(1, np.square(pairs.weights, dtype=np.float64).cumsum())
            best = np.maximum(best, totals[counts] / np.sqrt(energies[counts]))
    return np.array([evidence_bits(z) for z in best])


def receipt_for(
    detector: Detector, ids: Sequence[int], mark: ResponseMark | None, *, lookahead: bool = False
) -> Receipt:
    """What a reader of a response's text will find."""
    if mark is None:
        return Receipt(None, len(ids), 0.0, will_decode=False)
    key = detector.keys[0]
    text = key.vocabulary.decode(ids)
    found = detector.detect(text)
    decodes = found.payload == mark.payload if key.payload_bits else found.is_marked
    bits = evidence_for(detector, text, mark)
    chances = chances_of(key, bits, len(ids), gain_left=LEAST_GAIN_LEFT if lookahead else 1.0)
    with_model = 1.0 if decodes else chances.with_model
    return Receipt(mark.payload, len(ids), bits, decodes, with_model)
