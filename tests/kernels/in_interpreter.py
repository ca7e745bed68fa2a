"""Checks that `test_fused` runs in Triton's interpreter. Each raises if it fails."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from triton.runtime import interpreter

from covert_logits import CannotMarkError, Key
from covert_logits.format.message import ResponseMark
from covert_logits.lookahead import table
from covert_logits.lookahead.agreement import require_rule_agreement
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.pick.agreement import Shapes, require_agreement
from covert_logits.pick.fused import Fused
from covert_logits.pick.state import Drafts, History, Picks
from covert_logits.pick.torch_picker import TorchPicker

from .. import markov
from ..support import KEY_FILE, reseeded, toy_tokenizer

CPU, KEY, MARK = markov.CPU, Key.load(KEY_FILE), ResponseMark(0, 0, b"")


def both(key, slots, **options):
    pickers = [TorchPicker(key, slots, CPU, fused=fused, **options) for fused in (False, True)]
    for picker in pickers:
        picker.start({slot: MARK._replace(seed=bytes([slot])) for slot in range(slots)})
    return pickers


def plain():
    require_agreement(KEY, CPU, Shapes(9000, [torch.float16], torch.int32, 3), sequences=3)
    for shape in ({"presence_bits": 544}, {"payload_bits": 0}):
        key = reseeded(Key.generate(toy_tokenizer([f"w{i}" for i in range(90)]), **shape), 0)
        require_agreement(key, CPU, Shapes(99), sequences=3)


def lookahead():
    def with_table(picker):
        rule = LookaheadRule(picker)
        return lambda *step: [*rule.step(*step), *(part.clone() for part in rule.memory())]

    require_agreement(KEY, CPU, Shapes(9000, most_drafts=3), with_table, sequences=3)
    table.BUCKETS_PER_LEVEL = 2  # so that the table fills up
    require_rule_agreement(KEY, CPU, Shapes(9000), with_tree=True, depth=2, sequences=3)


def shared_units_and_silent_tokens():
    markov.BATCH = 3
    for sequences in (
        lambda **fused: markov.sequences(3, markov.in_tree(markov.MOVES, depth=1), **fused),
        lambda **fused: markov.drafted_sequences(
            3, markov.along_drafts, markov.DRAFTERS["silent, then the same"], **fused
        ),
    ):
        assert sequences(fused=True) == sequences()


def flat_and_broken_rows():
    flat, slots = (
        torch.randn((2, 9001), generator=torch.Generator().manual_seed(0)),
        torch.arange(4),
    )
    assert torch.equal(*(picker.pick(flat, slots[:2]) for picker in both(KEY, 2)))
    rows, largest = zip(*markov.BROKEN_ROWS, strict=True)
    for always_picks, expected in ((False, [-1] * 4), (True, [*largest])):
        _, picker = both(KEY, 4, always_picks=always_picks)
        assert picker.pick(torch.tensor(rows), slots).tolist() == expected
    assert torch.equal(*(one.force(flat, torch.tensor([-1, 5000])) for one in both(KEY, 2)))


def unmarked_sequences():
    _, picker = both(KEY, 2)
    picker.start({0: None})
    slots, logits = torch.tensor([0, 1, -1]), torch.eye(6).log()
    drafts = Drafts(torch.tensor([0, 2, 5, 6]), torch.tensor([0, 0, 0, 2, 0, 0]), 2)
    for step in (picker.step, LookaheadRule(picker).step):
        own = Picks(torch.full((3, 3), 9), torch.full((3,), 2))
        assert step(logits, slots, None, drafts, own).tokens.tolist() == [
            [9] * 3,
            [2, 3, -1],
            [9] * 3,
        ]
        own = Picks(torch.full((3, 1), 9), torch.full((3,), 1))
        assert step(logits[:3], slots, None, None, own).tokens.tolist() == [[9], [1], [9]]


def one_wrong_pick_fails_the_start_up_check():
    pick, pickers = Fused.pick, []

    def wrong_once(backend, *arguments):
        picks = pick(backend, *arguments)
        picks.tokens[picks.counts.argmax()] += backend not in pickers
        pickers.append(backend)
        return picks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fused, "pick", wrong_once)
        with pytest.raises(CannotMarkError, match="other tokens"):
            require_agreement(KEY, CPU, Shapes(4000), sequences=2)


@contextmanager
def counting(logits):
    """Launches, and the logits that they read and write."""
    counts, first = Counter(), logits.data_ptr()

    def counted(owner, name, amount):
        original = getattr(owner, name)

        def wrapped(*arguments, **options):
            counts[name] += amount(*arguments)
            return original(*arguments, **options)

        patch.setattr(owner, name, wrapped)

    def touched(pointers, mask):
        return int(np.sum((pointers >= first) & (pointers < first + logits.nbytes) & mask))

    with pytest.MonkeyPatch.context() as patch:
        counted(interpreter.GridExecutor, "__call__", lambda *_: 1)
        builder = interpreter.InterpreterBuilder
        counted(builder, "create_masked_load", lambda _, at, mask, *__: touched(at.data, mask.data))
        counted(
            builder,
            "create_masked_store",
            lambda _, at, __, mask, *___: touched(at.data, mask.data),
        )
        yield counts


def a_step_reads_the_logits_once_and_writes_none():
    (_, picker), logits = both(KEY, 1), torch.full((1, 151_936), -torch.inf)
    logits[0, ::9000], slot = 0, torch.zeros(1, dtype=torch.long)
    with counting(logits) as counts:
        picker.pick(logits, slot, History(slot[None] + 400, slot, slot + 1))
    assert (counts["__call__"], counts["create_masked_store"]) == (2, 0)
    assert 1 <= counts["create_masked_load"] / logits.numel() < 1.06  # the draws look again
    with counting(logits) as counts:
        picker.start({0: MARK})
    assert counts["__call__"] == 1
