"""Muon (Jordan et al., 2024), which takes a head much further than Adam in few steps.

torch has its own only from 2.9.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .models import has_fast_halves

_MOMENTUM = 0.9
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAMS_SIZE = 0.2  # of a step's entries, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """For matrices: momentum, with all of its singular values moved to about 1."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
            direction = _orthogonal(matrix.grad.lerp(momentum, _MOMENTUM))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(direction, alpha=group["lr"] * _ADAMS_SIZE * max(matrix.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    a, b, c = _POLYNOMIAL
    result: Tensor = matrix / (matrix.norm() + 1e-7)
    result = result.bfloat16() if has_fast_halves(matrix.device) else result
    for _ in range(_ITERATIONS):
        square = result @ result.T
        result = result.addmm(square.addmm(square, square, beta=b, alpha=c), result, beta=a)
    return result
