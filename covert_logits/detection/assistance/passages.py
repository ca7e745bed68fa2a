"""Running an assistant over texts of any length, each once."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...arrays import TokenIds
from .protocol import Assist, Passage, Predictions

_LONGEST, _MOST_NEW, _OVERLAP = 4096, 1024, 256


def predict_texts(
    assist: Assist, opening: list[int], texts: Sequence[TokenIds]
) -> list[Predictions]:
    """Each text comes after `opening`. Equal texts share their predictions."""
    opening, limit = _fitting(assist, opening)
    cut = {ids.tobytes(): list(_passages(opening, ids.tolist(), limit)) for ids in texts}
    found = iter(assist.predict([passage for passages in cut.values() for passage in passages]))
    whole = {}
    for name, passages in cut.items():
        own, top_ids, top = zip(*(next(found) for _ in passages), strict=True)
        whole[name] = Predictions(np.concatenate(own), np.concatenate(top_ids), np.concatenate(top))
    return [whole[ids.tobytes()] for ids in texts]


def beginning(assist: Assist, opening: list[int], ids: TokenIds) -> Passage:
    """As much of a text as one passage holds."""
    opening, limit = _fitting(assist, opening)
    return Passage(opening, ids[: limit - len(opening)].tolist())


def _fitting(assist: Assist, opening: list[int]) -> tuple[list[int], int]:
    limit = min(assist.max_length, _LONGEST)
    return opening[-(limit * 3 // 4) :], limit


def _passages(opening: list[int], ids: list[int], limit: int) -> Iterator[Passage]:
    room, start = limit - len(opening), 0
    while start < len(ids):
        overlap = min(start, _OVERLAP, room // 4)
        stop = start + min(room - overlap, _MOST_NEW)
        yield Passage(opening + ids[start - overlap : start], ids[start:stop])
        start = stop
