"""What a response carries, for whoever generated it and so knows its mark."""

from collections.abc import Sequence

from ..format.message import ResponseMark
from .assistance.protocol import Prompt
from .chances import chances_of
from .detector import Detector
from .pairs import all_pairs
from .readings import TextOrIds, tokenized_views
from .results import Receipt
from .scores import total_z
from .tails import evidence_bits


def evidence_for(
    detector: Detector, text: TextOrIds, mark: ResponseMark, prompt: Prompt | None = None
) -> float:
    """The bits of evidence for a mark of the detector's first key, by the best linear reading."""
    codebook = detector.certifiers[0].codebook
    message, rule = mark.message(codebook), codebook.key.rules.contexts
    views = tokenized_views(text, codebook.key.vocabulary)
    readings = (one for s in detector.weight_sources(prompt) for one in s.weigh([views])[0])
    pairs = (all_pairs(reading.weighted, rule) for reading in readings)
    return evidence_bits(max(total_z(codebook, one, message) for one in pairs))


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
    with_model = 1.0 if decodes else chances_of(key, bits, len(ids), lookahead=lookahead).with_model
    return Receipt(mark.payload, len(ids), bits, decodes, with_model)
