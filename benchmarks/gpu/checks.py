"""That the kernels are right on the device: equal to the CPU, exact, and read back."""

from contextlib import contextmanager

import numpy as np
import torch
import triton

from covert_logits import Detector
from covert_logits.lookahead.agreement import made_up_tree, require_rule_agreement
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.pick.agreement import Shapes, require_agreement
from covert_logits.pick.state import Drafts, History
from tests import markov
from tests.support import fit

from ..report import table
from .load import MOST_DRAFTS, VOCAB_SIZE, Load, made_up_logits, marked_picker, server_key

KEYS, TEXTS, LENGTH = 20_000, 64, 120
PASSES, FAILS = 1e-3, 1e-6


def agreement(device):
    """These are a server's start-up checks, so afterwards nothing may compile."""
    key, shapes = server_key(), Shapes(VOCAB_SIZE, (torch.float32, torch.bfloat16), torch.int32)
    require_agreement(key, device, shapes._replace(most_drafts=MOST_DRAFTS))
    shapes = shapes._replace(logit_types=[torch.float32])
    require_rule_agreement(key, device, shapes, with_tree=True)
    require_rule_agreement(key, device, shapes._replace(most_drafts=MOST_DRAFTS), with_tree=False)
    return "Picks, contexts and lookahead's table equal the CPU's", "all"


@contextmanager
def without_compiling_or_waiting():
    def refuse(**kernel):
        raise AssertionError(f"{kernel['repr']} compiled after the warm-up.")

    triton.knobs.runtime.jit_cache_hook = refuse
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        triton.knobs.runtime.jit_cache_hook = None
        torch.cuda.set_sync_debug_mode("default")


def serving_shapes(device):
    for sequences in (1, 5, 16):
        picker, slots = marked_picker(sequences, device)
        rule, plain = LookaheadRule(picker), Load(sequences, "top-k 50", device)
        drafted = Load(sequences, "no top-k", device, drafted=True)
        tree = made_up_tree(plain.logits[0], 1, torch.Generator().manual_seed(0))
        padded = torch.zeros((sequences, VOCAB_SIZE + 64), device=device, dtype=torch.bfloat16)
        with without_compiling_or_waiting():
            picker.start({0: None})
            picker.step(padded[:, :VOCAB_SIZE], slots, plain.before)
            rule.pick(plain.logits[0], slots, tree, plain.before)
            for load in (plain, drafted):
                for step in (picker.step, rule.step):
                    step(load.logits[0], slots, load.histories[0], load.drafts[0])
    return "Steps of other sizes and strides that compile, or make the host wait", "none"


def exactness(device):
    """Whole sequences of a Markov chain, each under a key of its own."""
    options, law = {"device": device, "fused": True}, markov.law()

    def drafted(make_step):
        return markov.drafted_sequences(KEYS, make_step, markov.DRAFTERS["likeliest"], **options)

    samples = {
        "plain": markov.sequences(KEYS, lambda picker: picker.pick, **options),
        "with drafts": drafted(lambda picker: picker.step),
        "looking along drafts": drafted(lambda picker: LookaheadRule(picker).step),
        "looking in a tree": markov.sequences(KEYS, markov.in_tree(markov.MOVES), **options),
        "control: the table is forgotten": markov.sequences(
            KEYS, markov.in_tree(markov.MOVES, forgets=True), **options
        ),
    }
    for name, found in samples.items():
        chance = fit(found, law)
        assert chance < FAILS if name.startswith("control") else chance > PASSES, (name, chance)
        yield f"Chi-square on {KEYS:,} sequences, {name}", f"p = {chance:.2g}"


def rare_tokens(device):
    """Most of this mass lies in tokens too rare to be drawn every time."""
    ranks = torch.randperm(VOCAB_SIZE, device=device) + 1
    logits, (picker, slots) = -0.9 * ranks.log(), marked_picker(1000, device)
    tokens, zeros = torch.randint(VOCAB_SIZE, (1000, 200), device=device).int(), slots.int() * 0
    rows = logits.expand(1000, -1)
    picked = torch.cat(
        [picker.pick(rows, slots, History(tokens, zeros, zeros + i)) for i in range(200)]
    )
    bins = (ranks.float().log2().long() * 16 + torch.arange(VOCAB_SIZE, device=device) % 16).cpu()
    law = np.bincount(bins, logits.double().softmax(0).cpu())
    chance = fit(bins[picked.cpu()].tolist(), dict(enumerate(law)))
    assert chance > PASSES, chance
    return f"Chi-square on {len(picked):,} picks among {VOCAB_SIZE:,} tokens", f"p = {chance:.2g}"


def round_trips(device):
    detector, rows = Detector(server_key()), TEXTS * (MOST_DRAFTS + 1)
    logits, places = made_up_logits(4 * rows, "top-k 50", device), torch.arange(4, device=device)
    starts = torch.arange(0, rows + 1, MOST_DRAFTS + 1, device=device).int()
    for name in ("plain", "with drafts", "looking along drafts"):
        picker, slots = marked_picker(TEXTS, device)
        step = LookaheadRule(picker).step if name.startswith("looking") else picker.step
        tokens, ends = starts.new_zeros((TEXTS, 5 * LENGTH)), starts[1:] * 0
        while ends.min() < LENGTH:
            final = logits[torch.randint(len(logits), (TEXTS if name == "plain" else rows,))]
            drafts = Drafts(starts, final.argmax(1).roll(1).int(), MOST_DRAFTS)
            picks = step(
                final, slots, History(tokens, ends * 0, ends), None if name == "plain" else drafts
            )
            tokens[slots[:, None], ends[:, None] + places[: picks.tokens.shape[1]]] = (
                picks.tokens.int()
            )
            ends = ends + picks.counts
        found = [detector.detect(ids).payload for ids in tokens[:, :LENGTH].tolist()]
        assert found == list(range(TEXTS)), (name, found)
        yield f"Payloads read back from {LENGTH} tokens, {name}", f"{TEXTS} of {TEXTS}"


def measure(device):
    rows = [agreement(device), serving_shapes(device), *exactness(device), rare_tokens(device)]
    yield "gpu checks", table(["Check", "Result"], [*rows, *round_trips(device)])
