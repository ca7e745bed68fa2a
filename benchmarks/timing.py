"""Timing several things side by side."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from .report import interval, resample

ROOT = Path(__file__).parent.parent


def side_by_side(functions, rounds, calls=1):
    """[rounds, functions] seconds a call. The order turns each round, so drift hits all alike."""
    seconds = np.zeros((rounds + 1, len(functions)))
    for number in range(rounds + 1):
        for index in np.roll(np.arange(len(functions)), number):
            began = time.perf_counter()
            for _ in range(calls):
                functions[index]()
            seconds[number, index] = (time.perf_counter() - began) / calls
    return seconds[1:]  # the first round warms up


def compared(seconds, digits=3):
    """Cells for our median milliseconds, theirs, and the ratio."""
    ratio = interval(resample(np.median, seconds[:, 0] / seconds[:, 1]), digits)
    return [*(f"{float(f'{1000 * x:.3g}'):,g}" for x in np.median(seconds, axis=0)), ratio]


def command(*arguments, source=ROOT, codes=(0, 1)):
    """Runs the CLI of the package in `source`; returns its seconds and its peak memory in MiB."""
    # A child's peak starts at its parent's, so a small process stands in between.
    program = (
        "import resource as r, subprocess as s, sys, time; t = time.perf_counter()\n"
        "code = s.run(sys.argv[1:], stdout=s.DEVNULL).returncode\n"
        "print(code, time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    line = [sys.executable, "-c", program, sys.executable, "-m", "covert_logits", *arguments]
    code, *measured = map(float, subprocess.check_output(list(map(str, line)), cwd=source).split())
    assert code in codes, f"{arguments} exited with {code:.0f}"
    return np.array(measured)
