"""The pick in plain torch, for any device: fixed shapes, and no value read back by the host.

See `Backend` for what each operation means.
"""

import torch
from torch import Tensor

from ..arithmetic import (
    BLOCK_WORDS,
    KEY_WORDS,
    NO_CONTEXT,
    SIGMA,
    SILENT,
    count_ones,
    double_round,
    filter_bits,
    fold,
)
from .state import (
    CODE_KEY,
    DRAWS,
    FILTER_WORDS,
    FOR_PAIR,
    FOR_STEP,
    PATTERN,
    PRIVATE_KEY,
    SEAL_KEY,
)
from .tensors import TensorOverrides, TensorState

_MASS_SCALE = 2.0**40  # integer masses add up exactly, also on devices without float64


def commit(
    state: TensorState, slots: Tensor, tokens: Tensor, begin: Tensor, end: Tensor, most: int
) -> None:
    recent, seen = state.recent[slots], state.seen[slots]
    for _ in range(most):
        position = begin[slots] + seen
        new = position < end[slots]
        token = torch.where(new, tokens[slots, position.clamp(max=tokens.shape[1] - 1)], 0)
        torch._assert_async((token >= 0).all(), "The history holds a negative token id.")
        unit = units_of(state, token) * new
        context = _unused(state, slots, recent, []) * (unit != SILENT)
        state.used[slots, (context >> 32) & (FILTER_WORDS - 1)] |= filter_bits(context)
        recent, seen = _push(recent, unit), seen + new
    state.recent[slots], state.seen[slots] = recent, seen


def choose_contexts(state: TensorState, slots: Tensor, drafts: Tensor) -> Tensor:
    recent = state.recent[slots]
    pending: list[Tensor] = []
    for unit in units_of(state, drafts).unbind(1):
        pending.append(_unused(state, slots, recent, pending) * (unit != SILENT))
        recent = _push(recent, unit)
    return _unused(state, slots, recent, pending)


def pair_tails(state: TensorState, slots: Tensor, contexts: Tensor, units: Tensor) -> Tensor:
    secrets = state.secrets[slots]
    pattern = secrets[:, None, PATTERN:]
    code_blocks = [(CODE_KEY, i) for i in range(-(-pattern.shape[2] // BLOCK_WORDS))]
    streams = [(PRIVATE_KEY, FOR_PAIR), (SEAL_KEY, 0), *code_blocks]
    private, seal, code = _blocks(secrets, streams, contexts, units).tensor_split([16, 32], dim=2)
    agreeing = [
        ~(code[..., : pattern.shape[2]] ^ pattern),
        seal[..., : state.seal_words],
        private[..., 1:2] & state.noise_mask,
    ]
    count = count_ones(torch.cat(agreeing, dim=2)).sum(2)
    more, at_least = state.survival[count + 1], state.survival[count]
    return torch.lerp(more, at_least, (_unsigned(private[..., 0]) + 0.5) / 2**32)


def choose_tokens(
    state: TensorState,
    logits: Tensor,
    slots: Tensor,
    contexts: Tensor,
    steps: Tensor,
    overrides: TensorOverrides,
) -> Tensor:
    step = steps[:, None]
    private = _blocks(state.secrets[slots], [(PRIVATE_KEY, FOR_STEP)], step, step * 0)
    offset, plain_draw, tie_break = _unsigned(private[..., :3]).unbind(2)

    top = logits.amax(1, keepdim=True)
    ends = ((logits - top).exp() * _MASS_SCALE).long().cumsum(1)
    spacing = ends[:, -1:] // DRAWS
    shift = (spacing >> 16) * (offset >> 16) + (((spacing >> 16) * (offset & 0xFFFF)) >> 16)
    points = torch.arange(DRAWS, device=logits.device) * spacing + shift
    tokens = torch.searchsorted(ends, points, right=True)
    units = units_of(state, tokens)

    ordered = units.sort(1).values
    weights = torch.searchsorted(ordered, units, right=True) - torch.searchsorted(ordered, units)
    tails = pair_tails(state, slots, contexts[:, None].expand_as(units), units)
    replaced = units[:, :, None] == overrides.units[:, None]
    tails = torch.where(replaced.any(2), (replaced * overrides.tails[:, None]).sum(2), tails)
    cost = (-torch.log1p(-tails) / weights).clamp(max=1e30).masked_fill(units == SILENT, torch.inf)
    winner = cost.argmin(1, keepdim=True)
    passed = (units == units.gather(1, winner)).cumsum(1)
    keyed = (passed <= (tie_break * weights.gather(1, winner)) >> 32).sum(1, keepdim=True)

    plain = plain_draw % DRAWS
    unkeyed = (units.gather(1, plain) == SILENT) | (contexts[:, None] == NO_CONTEXT)
    picked = tokens.gather(1, torch.where(unkeyed, plain, keyed).clamp(max=DRAWS - 1))
    return torch.where(top[:, 0].isfinite() & (state.marked[slots] != 0), picked[:, 0], -1)


def force(logits: Tensor, picked: Tensor, rest: float, out: Tensor) -> None:
    chosen = torch.arange(logits.shape[1], device=logits.device) == picked[:, None]
    torch.where(picked[:, None] < 0, logits, torch.where(chosen, 0.0, rest), out=out)


def units_of(state: TensorState, tokens: Tensor) -> Tensor:
    """-1 indexes the table's last entry, which is SILENT."""
    return state.units[tokens.clamp(-1, len(state.units) - 1)]


def _unused(state: TensorState, slots: Tensor, recent: Tensor, pending: list[Tensor]) -> Tensor:
    hashes = [torch.ones_like(recent[:, 0])]
    for unit in recent[:, : state.widths.bit_length() - 1].unbind(1):
        hashes.append(fold(hashes[-1], unit))
    options = torch.stack([h for width, h in enumerate(hashes) if state.widths >> width & 1], dim=1)
    bits = filter_bits(options)
    free = state.used[slots[:, None], (options >> 32) & (FILTER_WORDS - 1)] & bits != bits
    for other in pending:
        free &= options != other[:, None]
    context: Tensor = (options * (free & (free.cumsum(1) == 1))).sum(1)
    return context


def _push(recent: Tensor, unit: Tensor) -> Tensor:
    unit = unit[:, None]
    return torch.where(unit != SILENT, torch.cat([unit, recent[:, :-1]], dim=1), recent)


def _blocks(
    secrets: Tensor, streams: list[tuple[int, int]], contexts: Tensor, units: Tensor
) -> Tensor:
    """[rows, pairs, 16 * streams]: a block for each (key offset, counter) in `streams`."""
    keys = torch.stack([secrets[:, None, key : key + KEY_WORDS] for key, _ in streams], dim=2)
    counters = torch.cat([secrets.new_full((1,), counter) for _, counter in streams])
    constants = (secrets.new_full((), word) for word in SIGMA)
    pair = (part.int()[..., None] for part in (contexts, contexts >> 32, units))
    words = start = (*constants, *keys.unbind(3), counters, *pair)
    for _ in range(10):
        words = double_round(words)
    return torch.stack([a + b for a, b in zip(words, start, strict=True)], dim=3).flatten(2)


def _unsigned(words: Tensor) -> Tensor:
    return words.long() & 0xFFFFFFFF
