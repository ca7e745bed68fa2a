"""Checking one version of the pick against another, on made-up keys and logits."""

import warnings
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from . import portable
from .state import Overrides, empty_state
from .tensors import TensorBackend, TensorState, to_device


@cache
def device_backend(device: torch.device) -> TensorBackend:
    """The fused kernels if they give the portable version's results on this device."""
    if device.type not in ("cuda", "xpu") or not find_spec("triton"):
        return portable
    try:
        from . import fused

        # Rounding can move a draw to the next token, so a rare pick may differ.
        if agreement(fused, portable, device) >= 0.95:
            return fused
        cause = "they picked other tokens"
    except Exception as error:  # Triton needs a compiler and a supported device
        cause = repr(error)
    warnings.warn(f"The fused kernels failed their check ({cause}); using torch.", stacklevel=2)
    return portable


def random_state(
    slots: int, vocab_size: int, device: torch.device, code_bits: int = 512
) -> TensorState:
    """Few distinct units, so that tokens share them, some are silent, and contexts repeat."""
    rng = np.random.default_rng(0)
    units = np.append(rng.integers(2**32, size=vocab_size // 2), [0] * (vocab_size // 16 + 1))
    table = np.append(rng.choice(units, vocab_size - 2), 0)
    state = empty_state(slots, table, code_bits, seal_bits=352, widths=1 << 3 | 1 << 6 | 1 << 12)
    state.secrets[:] = rng.integers(2**32, size=state.secrets.shape)
    state.marked[:] = 1
    return to_device(state, device)


def agreement(
    first: TensorBackend,
    second: TensorBackend,
    device: torch.device,
    rows: int = 64,
    vocab_size: int = 1000,
    code_bits: int = 512,
) -> float:
    """The share of equal picks, or 0 if anything that involves no rounding differs."""
    generator = torch.Generator().manual_seed(0)
    length = 24
    history = torch.randint(3, (rows, length), generator=generator).to(device)
    drafts = torch.randint(-1, 3, (rows, 2), generator=generator).to(device)
    logits = 3 * torch.randn((rows, vocab_size), generator=generator).to(device)
    logits[::2] = logits[::2].masked_fill(logits[::2] < 5, -torch.inf)
    slots = torch.randperm(rows, generator=generator).to(device)
    results = []
    for backend in (first, second):
        state = random_state(rows, vocab_size, device, code_bits)
        state.marked[0] = 0
        for end in (length - 5, length):
            backend.commit(state, slots, history, slots % 4, slots * 0 + end, length)
        contexts = backend.choose_contexts(state, slots, drafts)
        units = portable.units_of(state, logits.topk(2).indices)
        tails = backend.pair_tails(state, slots, contexts[:, None].repeat(1, 2), units).float()
        overrides = Overrides(units[:, 1:].contiguous(), tails[:, :1].contiguous())
        picked = backend.choose_tokens(state, logits, slots, contexts, state.seen[slots], overrides)
        backend.force(logits, picked, -torch.inf, forced := torch.empty_like(logits))
        left = torch.where(picked < 0, (forced != logits).sum(1), forced.isfinite().sum(1) - 1)
        exact = state.used, state.recent, state.seen, contexts, left
        results.append((exact, tails, torch.where(picked < 0, picked, forced.argmax(1))))
    (exact, tails, picked), (other_exact, other_tails, other_picked) = results
    if all(map(torch.equal, exact, other_exact)) and torch.allclose(tails, other_tails, atol=1e-6):
        return float((picked == other_picked).float().mean())
    return 0.0
