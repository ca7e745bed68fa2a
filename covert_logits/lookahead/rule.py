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
from ..detection.plain import FACTORS, token_traits
from ..pick.portable import units_of
from ..pick.state import Overrides
from ..pick.tensors import TensorOverrides
from ..pick.torch_picker import TorchPicker
from .table import WAYS, Places, ScoreTable
from .tree import Tree
from .weights import CONTINUATION_WEIGHT, MIN_PROBABILITY, PROBABILITY_POWER, WORTH_POWER


class _TreePairs(NamedTuple):
    """[rows, pairs], in one group for each candidate. Its own pair leads the group."""

    contexts: Tensor
    units: Tensor
    weights: Tensor


class LookaheadRule:
    def __init__(self, picker: TorchPicker, depth: int = 1) -> None:
        self._picker, slots, device = picker, len(picker.state.seen), picker.device
        self._table = ScoreTable(slots, depth, device)
        self._refreshes = torch.zeros(slots, dtype=torch.long, device=device)
        vocabulary = picker.codebook.key.vocabulary
        traits, self._within_word = (
            token_traits(vocabulary)[:3],
            FACTORS[vocabulary.rule.version].within_word,
        )
        self._traits = [torch.from_numpy(trait).to(device) for trait in traits]

    def slot_state(self, slot: int) -> list[Tensor]:
        """Views of all that a sequence needs to go on in another slot. Zeros start a new one."""
        return [*self._table.slot_state(slot), self._refreshes[slot]]

    def pick(
        self, logits: Tensor, slots: Tensor, tree: Tree | None, live: Tensor | None = None
    ) -> Tensor:
        """Like `TorchPicker.pick`. Rows that aren't `live` change nothing here."""
        picker = self._picker
        now = picker.choose_contexts(slots, slots.new_empty((len(slots), 0)))[:, None]
        held = self._table.held(slots, now)
        if tree is None:
            return picker.pick(logits, slots, overrides=Overrides(held[0], _tail(held[1])))

        width, pairs = tree.candidates.shape[1], self._pairs(slots, tree, now)
        first, distinct = _first_occurrences(pairs)
        places = self._table.locate(slots, pairs.contexts, pairs.units, distinct)
        usable = distinct & (places.ways < WAYS)
        scores = self._current_scores(slots, pairs, places)
        own_units, directions = _directions(pairs, first, usable, width)
        z, scores = self._use_directions(directions, scores, self._fresh(slots, width))
        picked = picker.pick(logits, slots, overrides=_overrides(own_units, z, *held))

        # A silent pick looked at no score, and its context comes round again.
        decided = units_of(picker.state, picked) != SILENT
        decided = decided if live is None else decided & live
        kept = usable & decided[:, None]
        self._table.write(slots, places, kept, pairs.contexts, pairs.units, scores)
        self._refreshes[slots] += decided
        return picked

    def _current_scores(self, slots: Tensor, pairs: _TreePairs, places: Places) -> Tensor:
        """The keyed scores, apart from those that an earlier step replaced."""
        keyed = _score(self._picker.pair_tails(slots, pairs.contexts, pairs.units))
        return torch.where(places.known, places.scores, keyed)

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

    def _pairs(self, slots: Tensor, tree: Tree, now: Tensor) -> _TreePairs:
        rows, width, depth, choices = tree.tokens.shape
        chain = torch.cat([tree.candidates[..., None], tree.tokens[..., :-1, 0]], dim=2)
        prefix = torch.ones((depth, depth), dtype=torch.bool, device=slots.device).tril()
        drafts = torch.where(prefix, chain[:, :, None], -1).view(-1, depth)
        later = self._picker.choose_contexts(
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
        weights = weights * (worth * torch.where(within, self._within_word, 1.0)) ** WORTH_POWER
        return _TreePairs(contexts.flatten(1), units.flatten(1), weights.flatten(1))


def _first_occurrences(pairs: _TreePairs) -> tuple[Tensor, Tensor]:
    """A pair can occur several times. Returns the index that stands for each, and which do."""
    contexts, units, weights = pairs
    same = (contexts[:, :, None] == contexts[:, None]) & (units[:, :, None] == units[:, None])
    first = (same & (weights > 0)[:, None]).int().argmax(2)
    return first, (first == torch.arange(units.shape[1], device=units.device)) & (weights > 0)


def _directions(
    pairs: _TreePairs, first: Tensor, usable: Tensor, width: int
) -> tuple[Tensor, Tensor]:
    """Each candidate's unit [rows, width] and its unit vector of weights [rows, width, pairs].

    Of candidates that share a unit, the first takes all their weights and the rest are SILENT.
    """
    rows, count = pairs.units.shape
    index, per_candidate = torch.arange(count, device=first.device), (rows, width, -1)
    by_pair = (first[:, :, None] == index) * pairs.weights[:, :, None] * usable[:, None]
    directions = by_pair.view(*per_candidate, count).sum(2)
    own_units, leading = pairs.units.view(per_candidate)[..., 0], usable.view(per_candidate)[..., 0]
    shared = (own_units[:, :, None] == own_units[:, None]) & leading[:, :, None]
    directions = (shared[..., None] * directions[:, None]).sum(2)
    return own_units * leading, torch.nn.functional.normalize(directions, dim=2, eps=1e-30)


def _overrides(
    own_units: Tensor, z: Tensor, held_units: Tensor, held_scores: Tensor
) -> TensorOverrides:
    """Candidates compete with their z, and other units with any score that the table holds."""
    others = held_units * (held_units[:, :, None] != own_units[:, None]).all(2)
    return Overrides(
        torch.cat([own_units, others], dim=1), _tail(torch.cat([z, held_scores], dim=1))
    )


def _score(tails: Tensor) -> Tensor:
    scores: Tensor = -torch.special.ndtri(tails).float().clamp(-9, 9)
    return scores


def _tail(scores: Tensor) -> Tensor:
    return torch.erfc(scores * 0.5**0.5) / 2
