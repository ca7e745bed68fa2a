"""Making sure of the device kernels: on made-up steps they must do exactly what the CPU does.

The check has the shapes and types of the real steps, so it also compiles all that those need.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..errors import CannotMarkError
from ..format.key import Key
from ..format.message import ResponseMark
from .state import Drafts, History
from .torch_picker import TorchPicker

_LENGTH = 24
_trusted: dict[torch.device, bool] = {}


class Shapes(NamedTuple):
    """What an engine's steps look like."""

    vocab_size: int
    logit_types: Sequence[torch.dtype] = (torch.float32,)
    index_type: torch.dtype = torch.int64  # of histories and drafts
    most_drafts: int = 0


class Stepper(Protocol):
    def __call__(
        self, logits: Tensor, slots: Tensor, history: History[Tensor], drafts: Drafts[Tensor] | None
    ) -> Sequence[Tensor]: ...


def has_kernels(device: torch.device) -> bool:
    return device.type in ("cuda", "xpu") and find_spec("triton") is not None


def checked_picker(key: Key, slots: int, logits: Tensor) -> TorchPicker:
    """A picker for such logits. Where the kernels fail, it warns and picks on the host."""
    device = logits.device
    if device not in _trusted:
        _trusted[device] = has_kernels(device)
        try:
            if _trusted[device]:
                require_agreement(key, device, Shapes(logits.shape[1], [logits.dtype]))
        except CannotMarkError as error:
            warnings.warn(f"{error} Picking on the CPU, which is slower.", stacklevel=2)
            _trusted[device] = False
    return TorchPicker(key, slots, device, fused=_trusted[device])


def require_agreement(
    key: Key,
    device: torch.device,
    shapes: Shapes,
    stepper: Callable[[TorchPicker], Stepper] = lambda picker: picker.step,
    sequences: int = 32,
) -> None:
    """Raise unless every pick, and all that is remembered, is the same on `device` and the CPU.

    Rounding changes a few picks in a million. So that it can't stop a server, there are two tries.
    """
    for seed in range(2):
        steps = partial(made_up_steps, key, shapes, stepper, sequences, seed)
        expected = steps(torch.device("cpu"), fused=False)
        try:
            found = steps(device, fused=True)
        except Exception as error:  # Triton needs a C compiler and a supported device
            message = f"The Triton kernels can't run on {device}: {error!r}."
            raise CannotMarkError(message) from error
        if all(map(_is_same, expected, found)):
            return
    raise CannotMarkError(f"The Triton kernels pick other tokens on {device} than the CPU.")


def _is_same(first: Tensor, second: Tensor) -> bool:
    if first.is_floating_point():
        return torch.allclose(first, second, rtol=0, atol=1e-4)
    return torch.equal(first, second)


def made_up_steps(
    key: Key,
    shapes: Shapes,
    stepper: Callable[[TorchPicker], Stepper],
    sequences: int,
    seed: int,
    device: torch.device,
    *,
    fused: bool,
) -> list[Tensor]:
    """Their picks, and the state after them."""
    random, size, index = torch.Generator().manual_seed(seed), shapes.vocab_size, shapes.index_type
    picker = TorchPicker(key, sequences, device, fused=fused, always_picks=True)
    marks = {slot: ResponseMark.seeded(key, 0, seed, slot) for slot in range(1, sequences)}
    picker.start({0: None, **marks})
    step, slots = stepper(picker), torch.randperm(sequences, generator=random)
    # Few tokens, so that contexts repeat and drafts are often right.
    common = torch.tensor([size - 1, size // 3, size // 2])
    tokens = common[torch.randint(3, (sequences, _LENGTH), generator=random)].to(device, index)
    begin = (slots % 4).to(device, index)
    kinds = [(t, most) for t in shapes.logit_types for most in sorted({0, shapes.most_drafts})]
    results: list[Tensor] = []
    for number, (logit_type, most) in enumerate(2 * kinds, start=1):
        counts = torch.randint(1, most + 2, (sequences,), generator=random)
        starts, rows = torch.nn.functional.pad(counts.cumsum(0), (1, 0)), int(counts.sum())
        expected = common[torch.randint(3, (rows + 1,), generator=random)]
        logits = torch.full((rows, size), -torch.inf, dtype=logit_type)
        for row in logits:
            others = torch.randint(size, (32,), generator=random).unique()
            row[others] = torch.randn(len(others), generator=random).to(logit_type)
        logits[range(rows), expected[1:]] = 4
        drafts = Drafts(starts.to(device, index), expected[:-1].to(device, index), most)
        history = History(tokens, begin, begin * 0 + _LENGTH * number // (2 * len(kinds)))
        results += step(logits.to(device), slots.to(device), history, drafts if most else None)
    return [x.cpu() for x in (*results, picker.state.seen, picker.state.recent, picker.state.used)]
