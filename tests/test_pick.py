import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.pick import portable
from covert_logits.pick.draws import draw
from covert_logits.pick.state import DRAWS
from covert_logits.pick.tensors import to_tensor
from covert_logits.pick.torch_picker import TorchPicker

from . import markov
from .backends import assert_agrees_with_cpu
from .support import fit

CPU = torch.device("cpu")


@pytest.mark.parametrize(("backend", "keys"), [(None, 30_000), (portable, 2_500)])
def test_whole_sequences_follow_the_model_over_keys(backend, keys):
    assert fit(markov.sequences(keys, lambda picker: picker.pick, backend), markov.law()) > 0.001


def test_control_reusing_a_context_is_noticed():
    def forgetful(picker):
        def step(logits, slots):
            picker.state.used.zero_()
            return picker.pick(logits, slots)

        return step

    assert fit(markov.sequences(2_500, forgetful), markov.law()) < 1e-9


def test_rare_tokens_are_picked_at_their_own_rate(key):
    """Most of this mass lies in tokens too rare to be drawn every time."""
    logits = -0.9 * torch.arange(1, 20_001).log()
    chances, picker, picked = logits.softmax(0), TorchPicker(key, 1, CPU), []
    for seed in range(4000):
        picker.start(0, ResponseMark.seeded(key, seed, seed))
        picked.append(int(picker.pick(logits[None], torch.zeros(1, dtype=torch.long))).bit_length())
    law = np.bincount([i.bit_length() for i in range(20_000)], chances.double())
    assert fit(picked, dict(enumerate(law))) > 0.001


def frequency_spread(key, marks):
    """How far a 10% choice's frequency strays across contexts, in binomial standard errors."""
    picker, slots = TorchPicker(key, len(marks), CPU), torch.arange(len(marks))
    secrets = np.stack([mark.secrets(Codebook(key)) for mark in marks])
    picker.state.secrets[:], picker.state.marked[:] = to_tensor(secrets, CPU), 1
    logits = torch.full((len(marks), 400), -torch.inf)
    logits[:, 300], logits[:, 301] = np.log(0.1), np.log(0.9)
    shares = [
        (picker.pick(logits, slots, torch.full((len(marks), 1), 1000 + i)) == 300).float().mean()
        for i in range(300)
    ]
    return float((torch.stack(shares) - 0.1).square().mean().sqrt()) / (0.09 / len(marks)) ** 0.5


def test_under_one_key_sequential_payloads_are_as_unbiased_as_random_ones(key):
    random = np.random.default_rng(0).integers(2**32, size=500).tolist()
    sequential, scattered, fixed = (
        frequency_spread(
            key, [ResponseMark(p, i % nonces, str(i).encode()) for i, p in enumerate(payloads)]
        )
        for payloads, nonces in ((range(500), 1), (random, 1), ([7] * 500, 16))
    )
    assert sequential == pytest.approx(scattered, rel=0.15)
    assert fixed > 3 * scattered  # the control: only 16 messages


@given(st.integers(1, 700), st.floats(0, 30), st.floats(0, 1, exclude_max=True), st.integers(0, 99))
def test_draws_are_within_one_of_their_expectation(size, scale, offset, seed):
    rng = np.random.default_rng(seed)
    logits = (scale * rng.standard_normal(size)).astype(np.float32)
    logits[1:][rng.random(size - 1) < 0.5] = -np.inf
    tokens, counts = np.zeros((2, DRAWS), np.int64)
    found = draw(logits, offset, np.empty_like(logits), tokens, counts)
    drawn = np.bincount(tokens[:found], counts[:found], size)
    assert drawn.sum() == DRAWS
    assert not drawn[np.isinf(logits)].any()
    assert np.abs(drawn - DRAWS * torch.from_numpy(logits).softmax(0).numpy()).max() < 1.001


@pytest.mark.parametrize("backend", [None, portable])
@given(st.lists(st.integers(0, 4), max_size=40), st.integers(0, 40))
def test_the_encoder_and_the_detector_choose_the_same_contexts(backend, tokens, committed):
    """The key's "a" is a common word."""
    picker, slot = (
        TorchPicker(markov.KEY, 1, CPU, backend=backend),
        torch.zeros(1, dtype=torch.long),
    )
    history = torch.tensor([[*tokens, 0]], dtype=torch.long)
    picker.start(0, None)
    picker.commit(slot, history, slot, slot + min(committed, len(tokens)), 40)
    units = np.array([*filter(None, markov.KEY.vocabulary.units[tokens]), 1])
    expected = markov.KEY.rules.contexts.contexts_of(units, 0, len(units))[-1]
    assert picker.choose_contexts(slot, history[:, committed:-1]).item() == expected


@pytest.mark.parametrize("code_bits", [0, 512, 1056])
def test_the_torch_version_agrees_with_the_cpu(code_bits):
    assert_agrees_with_cpu(portable, rows=64, code_bits=code_bits)


@pytest.mark.parametrize("backend", [None, portable])
def test_a_negative_id_in_the_history_raises(key, backend):
    picker, slot = TorchPicker(key, 1, CPU, backend=backend), torch.zeros(1, dtype=torch.long)
    with pytest.raises((ValueError, RuntimeError), match="negative token id"):
        picker.commit(slot, torch.tensor([[5, -1]]), slot, slot + 2, 2)


@pytest.mark.parametrize("backend", [None, portable])
@pytest.mark.parametrize("row", [[0, np.nan, 1], [0, -np.nan, 1], [0, np.inf, 1], [-np.inf] * 3])
def test_broken_logits_are_left_for_the_engine_to_report(key, backend, row):
    picker = TorchPicker(key, 1, CPU, backend=backend)
    picker.start(0, ResponseMark(0, 0, b""))
    assert picker.pick(torch.tensor([row]), torch.zeros(1, dtype=torch.long)).item() == -1


def test_a_step_on_another_device_never_reads_a_value_back(key):
    """Meta tensors hold no values, so a host synchronisation raises."""
    from covert_logits.lookahead.rule import LookaheadRule
    from covert_logits.lookahead.tree import Tree, likeliest

    picker = TorchPicker(key, 4, meta := torch.device("meta"))
    picker.start(1, ResponseMark(1, 0, b""))
    slots, logits = torch.arange(4, device=meta), torch.zeros((4, 1000), device=meta)
    picker.commit(slots, slots.new_zeros((4, 9)), slots, slots, 2)
    assert picker.force(logits, picker.pick(logits, slots, slots[:, None])).shape == logits.shape
    tree = Tree(*likeliest(logits, 4), slots.new_zeros((4, 4, 1, 3)), logits.new_ones((4, 4, 1, 3)))
    assert LookaheadRule(picker).pick(logits, slots, tree, slots > 0).shape == (4,)
