"""Comparing a device version of the pick with the compiled one."""

from types import SimpleNamespace

import numpy as np
import torch

from covert_logits.pick import cpu
from covert_logits.pick.agreement import agreement


def _as_arrays(value):
    if isinstance(value, tuple):
        return type(value)(*map(_as_arrays, value))
    if not isinstance(value, torch.Tensor):
        return value
    return value.numpy().view(np.uint32) if value.dtype == torch.int32 else value.numpy()


def _on_tensors(operation):
    def run(*arguments):
        result = operation(*map(_as_arrays, arguments))
        return result if result is None else torch.from_numpy(result)

    return run


CPU_ON_TENSORS = SimpleNamespace(
    **{
        name: _on_tensors(getattr(cpu, name))
        for name in ("commit", "contexts_after", "pair_tails", "pick", "force")
    }
)


def assert_agrees_with_cpu(backend, **sizes):
    assert agreement(backend, CPU_ON_TENSORS, torch.device("cpu"), **sizes) == 1
