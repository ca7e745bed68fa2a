"""Each test starts a process, since Triton chooses between its two modes when it is imported."""

import os
import subprocess
import sys

import pytest

from ..support import ROOT


def run(*arguments, interpret):
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.split()


@pytest.mark.parametrize(
    "checks",
    [
        ("plain", "flat_and_broken_rows", "unmarked_sequences"),
        ("lookahead", "shared_units_and_silent_tokens"),
        ("one_wrong_pick_fails_the_start_up_check", "a_step_reads_the_logits_once_and_writes_none"),
    ],
    ids=lambda checks: checks[0],
)
def test_in_the_interpreter(checks):
    calls = "".join(f"{check}(); " for check in checks)
    program = f"from tests.kernels.in_interpreter import *; {calls}print('passed')"
    assert run("-c", program, interpret=True) == ["passed"]


def test_the_start_up_checks_compile_all_for_an_h100_and_nothing_spills():
    *compiled, last = run("-m", "tests.kernels.compiled_for_h100", interpret=False)
    assert last == "serving"
    plain = "start", "survey", "pick", "accept"
    ahead = "pick_in_tree", "list_choices", "pick_along_drafts"
    assert set(compiled) == {f"{name}:0" for name in (*plain, *ahead)}
