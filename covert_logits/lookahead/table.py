"""The scores that lookahead has replaced, for each slot. A full table only ends the gain."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..arithmetic import NO_CONTEXT

BUCKETS_PER_LEVEL, WAYS = 2048, 16


class Places(NamedTuple):
    """[rows, pairs]: where pairs stand in the table, or would be put."""

    buckets: Tensor
    ways: Tensor  # WAYS or more where the bucket is full
    known: Tensor
    scores: Tensor  # of the known ones


class ScoreTable:
    def __init__(self, slots: int, depth: int, device: torch.device) -> None:
        self._buckets = depth * BUCKETS_PER_LEVEL
        # A bucket holds the pairs of a few contexts. Its extra last way takes discarded writes.
        shape = (slots, self._buckets, WAYS + 1)
        self._contexts = torch.zeros(shape, dtype=torch.long, device=device)
        self._units = torch.zeros(shape, dtype=torch.long, device=device)
        self._scores = torch.zeros(shape, device=device)

    def slot_state(self, slot: int) -> list[Tensor]:
        return [part[slot] for part in (self._contexts, self._units, self._scores)]

    def held(self, slots: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """Units and scores [rows, WAYS] under each row's context [rows, 1]; the rest are SILENT."""
        place = slots, self._bucket(contexts[:, 0]), slice(WAYS)
        return self._units[place] * (self._contexts[place] == contexts), self._scores[place]

    def locate(self, slots: Tensor, contexts: Tensor, units: Tensor, wanted: Tensor) -> Places:
        """Find each pair, or give it the next free way of its bucket if it is `wanted`."""
        buckets = self._bucket(contexts)
        place = slots[:, None], buckets, slice(WAYS)
        stored = self._contexts[place]
        hit = (stored == contexts[..., None]) & (self._units[place] == units[..., None])
        known = hit.any(2)
        queued = (buckets[:, :, None] == buckets[:, None]) & (wanted & ~known)[:, None]
        free_way = (stored != NO_CONTEXT).sum(2) + queued.tril(-1).sum(2)
        ways = torch.where(known, hit.int().argmax(2), free_way)
        return Places(buckets, ways, known, (self._scores[place] * hit).sum(2))

    def write(
        self,
        slots: Tensor,
        places: Places,
        kept: Tensor,
        contexts: Tensor,
        units: Tensor,
        scores: Tensor,
    ) -> None:
        written = slots[:, None], places.buckets, torch.where(kept, places.ways, WAYS)
        self._contexts[written], self._units[written] = contexts, units
        self._scores[written] = scores

    def _bucket(self, contexts: Tensor) -> Tensor:
        return (contexts >> 32) % self._buckets
