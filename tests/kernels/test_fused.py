"""Each test starts a process, since Triton chooses between its two modes when it is imported."""

import os
import subprocess
import sys

from ..support import ROOT


def run(program, interpret):
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.split()


def test_the_kernels_agree_with_the_cpu_in_the_interpreter():
    program = """
from covert_logits.pick import fused
from tests.backends import assert_agrees_with_cpu
assert_agrees_with_cpu(fused, rows=16)
assert_agrees_with_cpu(fused, rows=3, vocab_size=9001, code_bits=1056)
assert_agrees_with_cpu(fused, rows=3, code_bits=0)
print("agreed")
"""
    assert run(program, interpret=True) == ["agreed"]


def test_the_kernels_compile_for_an_h100_with_only_torch_and_triton():
    program = """
import sys
from unittest.mock import Mock
sys.modules.update(numba=None, tokenizers=None, galois=None)
import torch, triton
from triton.backends.compiler import GPUTarget
driver = Mock()
driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(driver)
launch = triton.JITFunction.run
def compile_only(kernel, *args, warmup, **options):
    assert launch(kernel, *args, warmup=True, **options).asm["cubin"]
    print(kernel.__name__)
triton.JITFunction.run = compile_only
from benchmarks.gpu import fused, make_step
step, state = make_step(fused, 2, 151_936, torch.device("cpu"))
step()
pairs = torch.ones((2, 3), dtype=torch.long)
fused.pair_tails(state, pairs[:, 0], pairs, pairs)
"""
    kernels = {"commit", "choose_contexts", "block_masses", "pick", "force", "pair_tails"}
    assert set(run(program, interpret=False)) == kernels
