"""Compiles a server's kernels with no GPU, and prints each one's name and bytes of stack.

After the line "serving" come those that real steps would still have to compile.
"""

import re
import subprocess
import tempfile
from contextlib import suppress
from unittest.mock import Mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.gpu import checks
from covert_logits import CannotMarkError

launch, seen = triton.JITFunction.run, set()


def compile_only(kernel, *arguments, warmup, **options):
    compiled = launch(kernel, *arguments, warmup=True, **options)
    if compiled.hash not in seen:
        seen.add(compiled.hash)
        with tempfile.NamedTemporaryFile() as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            tool = triton.knobs.nvidia.cuobjdump.path
            usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
        print(f"{kernel.__name__}:{re.search('STACK:([0-9]+)', usage)[1]}")


def main():
    driver, cpu = Mock(), torch.device("cpu")
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    for check in checks.start_up_checks(cpu, sequences=2):
        with suppress(CannotMarkError):  # nothing ran, so the picks differ
            check()
    print("serving")
    for step in checks.serving_steps(cpu, sizes=(1, 3)):
        step()


if __name__ == "__main__":
    main()
