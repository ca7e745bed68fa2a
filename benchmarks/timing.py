"""Timing several things side by side."""

import subprocess
import sys
import time

import numpy as np

from .report import interval, resample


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


def command(*arguments):
    """Runs the CLI; returns its seconds and its peak memory in MiB."""
    # A child's peak starts at its parent's, so a small process stands in between.
    program = (
        "import resource as r, subprocess as s, sys, time; t = time.perf_counter()\n"
        "s.run(sys.argv[1:], stdout=s.DEVNULL)\n"
        "print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    line = [
        sys.executable,
        "-c",
        program,
        sys.executable,
        "-m",
        "covert_logits",
        *map(str, arguments),
    ]
    return np.array(subprocess.check_output(line).split(), float)
