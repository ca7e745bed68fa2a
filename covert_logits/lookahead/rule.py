"""The lookahead pick, which is exact whatever the predictions are.

A candidate's score is z = w . g: a unit vector of weights on the normal scores g of its own pair
and of the pairs predicted to follow. That direction of g is then replaced by a fresh normal, so
the scores stay independent of every decision so far. Replaced scores live in a table. A pair that
finds no room there is left out, so a full table ends the gain and nothing else.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..arithmetic import NO_CONTEXT, SILENT
from ..pick.picker import Picker
from ..pick.portable import units_of
from ..pick.state import Overrides
from ..track import WITHIN_WORD, token_traits

WIDTH = 8
BUCKETS_PER_LEVEL, WAYS = 2048, 16
MIN_PROBABILITY = 0.03
# Fitted on traces. An unsure continuation is a choice of its own, which gains more from its
# score than this step would, so weights fall a little faster than probabilities.
CONTINUATION_WEIGHT, PROBABILITY_POWER, WORTH_POWER = 0.8, 1.2, 0.75


class Tree(NamedTuple):
    """Candidates [rows, width], and what may follow them [rows, width, depth, choices].

    Each level's choices follow the first choice of the level before, and their probabilities are
    conditional on it. A probability of 0 leaves a candidate or a choice out.
    """

    candidates: Tensor
    candidate_probabilities: Tensor
    tokens: Tensor
    probabilities: Tensor

    def path_probabilities(self) -> Tensor:
        """Of each choice, given its candidate alone."""
        reached = self.probabilities[..., :-1, :1].cumprod(2)
        return self.probabilities * torch.nn.functional.pad(reached, (0, 0, 1, 0), value=1.0)


def likeliest(logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """A tree's candidates and their probabilities."""
    probabilities, tokens = logits.float().softmax(1).topk(min(width, logits.shape[1]))
    return tokens, probabilities


class LookaheadRule:
    def __init__(self, picker: Picker, depth: int = 1) -> None:
        self._picker, self._buckets = picker, depth * BUCKETS_PER_LEVEL
        slots, device = len(picker.state.seen), picker.device
        # A bucket holds the pairs of a few contexts. Its extra last way takes discarded writes.
        shape = (slots, self._buckets, WAYS + 1)
        self._contexts = torch.zeros(shape, dtype=torch.long, device=device)
        self._units = torch.zeros(shape, dtype=torch.long, device=device)
        self._scores = torch.zeros(shape, device=device)
        self._refreshes = torch.zeros(slots, dtype=torch.long, device=device)
        traits = token_traits(picker.codebook.key.vocabulary)
        self._traits = [torch.from_numpy(trait).to(device) for trait in traits]

    def slot_state(self, slot: int) -> list[Tensor]:
        """Views of all that a sequence needs to go on in another slot. Zeros start a new one."""
        return [part[slot] for part in (self._contexts, self._units, self._scores, self._refreshes)]

    def pick(
        self, logits: Tensor, slots: Tensor, tree: Tree | None, live: Tensor | None = None
    ) -> Tensor:
        """Like `Picker.pick`. Rows that aren't `live` are thrown away, and change nothing."""
        picker = self._picker
        now = picker.contexts_after(slots, slots.new_empty((len(slots), 0)))[:, None]
        place = slots, self._bucket(now[:, 0]), slice(WAYS)
        held_units = self._units[place] * (self._contexts[place] == now)
        held_scores = self._scores[place]
        if tree is None:
            return picker.pick(logits, slots, overrides=Overrides(held_units, _tail(held_scores)))

        contexts, units, weights = self._pairs(slots, tree, now)
        width, count = tree.candidates.shape[1], units.shape[1]
        # A pair can occur several times; its first occurrence stands for all.
        index = torch.arange(count, device=slots.device)
        same = (contexts[:, :, None] == contexts[:, None]) & (units[:, :, None] == units[:, None])
        first = (same & (weights > 0)[:, None]).int().argmax(2)
        distinct = (first == index) & (weights > 0)

        # Find each pair in the table, or the next free way of its bucket.
        place = slots[:, None], self._bucket(contexts), slice(WAYS)
        hit = self._contexts[place] == contexts[..., None]
        hit &= self._units[place] == units[..., None]
        known = hit.any(2)
        queued = (place[1][:, :, None] == place[1][:, None]) & (distinct & ~known)[:, None]
        free_way = (self._contexts[place] != NO_CONTEXT).sum(2) + queued.tril(-1).sum(2)
        way = torch.where(known, hit.int().argmax(2), free_way)
        distinct &= way < WAYS
        scores = _score(picker.pair_tails(slots, contexts, units))
        scores = torch.where(known, (self._scores[place] * hit).sum(2), scores)

        # Sum per distinct pair, and over the candidates that share a unit.
        per_candidate = (*tree.candidates.shape, -1)
        by_pair = (first[:, :, None] == index) * weights[:, :, None] * distinct[:, None]
        directions = by_pair.view(*per_candidate, count).sum(2)
        own_units, usable = units.view(per_candidate)[..., 0], distinct.view(per_candidate)[..., 0]
        shared = (own_units[:, :, None] == own_units[:, None]) & usable[:, :, None]
        directions = (shared[..., None] * directions[:, None]).sum(2)
        directions = torch.nn.functional.normalize(directions, dim=2, eps=1e-30)

        z, scores = self._use_directions(directions, scores, self._fresh(slots, width))
        own_units = own_units * usable
        held_units = held_units * (held_units[:, :, None] != own_units[:, None]).all(2)
        tails = _tail(torch.cat([z, held_scores], dim=1))
        overrides = Overrides(torch.cat([own_units, held_units], dim=1), tails)
        picked = picker.pick(logits, slots, overrides=overrides)

        # A silent pick looked at no score, and its context comes round again.
        decided = units_of(picker.state, picked) != SILENT
        decided = decided if live is None else decided & live
        written = *place[:2], torch.where(distinct & decided[:, None], way, WAYS)
        self._contexts[written], self._units[written] = contexts, units
        self._scores[written] = scores
        self._refreshes[slots] += decided
        return picked

    def _use_directions(
        self, directions: Tensor, scores: Tensor, fresh: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each candidate's z [rows, width], and the scores with those directions replaced."""
        z = []
        for direction, replacement in zip(directions.unbind(1), fresh.unbind(1), strict=True):
            z.append((direction * scores).sum(1))
            scores = scores + direction * (replacement - z[-1])[:, None]
        return torch.stack(z, dim=1), scores

    def _fresh(self, slots: Tensor, width: int) -> Tensor:
        """Real contexts are odd, so even ones give scores that nothing else depends on."""
        contexts = (2 * self._refreshes[slots, None] + 2).expand(-1, width)
        units = torch.arange(width, device=slots.device).expand_as(contexts)
        return _score(self._picker.pair_tails(slots, contexts, units))

    def _pairs(self, slots: Tensor, tree: Tree, now: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Contexts, units and weights [rows, pairs]. Each candidate's own pair leads its group."""
        rows, width, depth, choices = tree.tokens.shape
        chain = torch.cat([tree.candidates[..., None], tree.tokens[..., :-1, 0]], dim=2)
        prefix = torch.ones((depth, depth), dtype=torch.bool, device=slots.device).tril()
        drafts = torch.where(prefix, chain[:, :, None], -1).view(-1, depth)
        later = self._picker.contexts_after(
            slots[:, None].expand(-1, width * depth).flatten(), drafts
        )

        def with_own(own: Tensor, rest: Tensor) -> Tensor:
            rest = rest.expand(rows, width, depth, choices).flatten(2)
            return torch.cat([own.expand(rows, width)[..., None], rest], dim=2)

        contexts = with_own(now, later.view(rows, width, depth, 1))
        tokens = with_own(tree.candidates, tree.tokens)
        units = units_of(self._picker.state, tokens)
        paths = tree.path_probabilities()
        paths = CONTINUATION_WEIGHT * paths**PROBABILITY_POWER * (paths >= MIN_PROBABILITY)
        scored = (units != SILENT) & (contexts != NO_CONTEXT)
        weights = (
            with_own(paths.new_ones(()), paths)
            * tree.candidate_probabilities[..., None]
            * (scored & scored[..., :1])
        )

        # Put the score where the detector looks for it.
        worth, starts, ends = (trait[tokens.clamp(max=len(trait) - 1)] for trait in self._traits)
        before = torch.cat([ends[..., :1], ends[..., 1::choices][..., :-1]], dim=2)
        within = starts & with_own(starts.new_zeros(()), before[..., None])
        weights = weights * (worth * torch.where(within, WITHIN_WORD, 1.0)) ** WORTH_POWER
        return contexts.flatten(1), units.flatten(1), weights.flatten(1)

    def _bucket(self, contexts: Tensor) -> Tensor:
        return (contexts >> 32) % self._buckets


def _score(tails: Tensor) -> Tensor:
    scores: Tensor = -torch.special.ndtri(tails).float().clamp(-9, 9)
    return scores


def _tail(scores: Tensor) -> Tensor:
    return torch.erfc(scores * 0.5**0.5) / 2
