"""Comparing a device version of the pick with the compiled one."""

import torch

from covert_logits.pick.agreement import agreement
from covert_logits.pick.cpu_tensors import CpuOnTensors


def assert_agrees_with_cpu(backend, **sizes):
    assert agreement(backend, CpuOnTensors(), torch.device("cpu"), **sizes) == 1
