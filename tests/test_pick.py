import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from covert_logits.format.message import ResponseMark
from covert_logits.pick import agreement
from covert_logits.pick.cpu_contexts import contexts_along
from covert_logits.pick.draws import draw
from covert_logits.pick.state import DRAWS, Drafts, History, Picks
from covert_logits.pick.torch_picker import TorchPicker

from . import markov
from .support import fit

MARK = ResponseMark(0, 0, b"")
CPU = torch.device("cpu")


def test_whole_sequences_follow_the_model_over_keys():
    assert fit(markov.sequences(30_000, lambda picker: picker.pick), markov.law()) > 0.001


def test_control_reusing_a_context_is_noticed():
    def forgetful(picker):
        def step(logits, slots, history):
            picker.commit(slots, history)
            picker.state.used.zero_()
            return picker.pick(logits, slots)

        return step

    assert fit(markov.sequences(2_500, forgetful), markov.law()) < 1e-9


@pytest.mark.parametrize("drafter", markov.DRAFTERS.values(), ids=markov.DRAFTERS)
def test_drafts_change_no_token(drafter):
    plain = markov.sequences(500, lambda picker: picker.pick)
    assert markov.drafted_sequences(500, lambda picker: picker.step, drafter) == plain


def test_unmarked_and_padding_sequences_keep_the_engines_own_tokens(key):
    picker, logits = TorchPicker(key, 2, CPU), torch.eye(6).log()
    picker.start({0: None, 1: MARK})
    slots, own = torch.tensor([0, 1, -1]), Picks(torch.full((3, 3), 9), torch.full((3,), 2))
    drafts = Drafts(torch.tensor([0, 2, 5, 6]), torch.tensor([0, 0, 0, 2, 0, 0]), 2)
    picks = picker.step(logits, slots, None, drafts, own)
    assert picks.tokens.tolist() == [[9, 9, 9], [2, 3, -1], [9, 9, 9]]
    assert picks.counts.tolist() == [2, 2, 2]
    assert picker.pick(logits[:3], slots).tolist() == [-1, 1, -1]


def test_rare_tokens_are_picked_at_their_own_rate(key):
    """Most of this mass lies in tokens too rare to be drawn every time."""
    logits = -0.9 * torch.arange(1, 20_001).log()
    chances, picker, picked = logits.softmax(0), TorchPicker(key, 1, CPU), []
    for seed in range(4000):
        picker.start({0: ResponseMark.seeded(key, seed, seed)})
        picked.append(int(picker.pick(logits[None], torch.zeros(1, dtype=torch.long))).bit_length())
    law = np.bincount([i.bit_length() for i in range(20_000)], chances.double())
    assert fit(picked, dict(enumerate(law))) > 0.001


def frequency_spread(key, marks):
    """How far a 10% choice's frequency strays across contexts, in binomial standard errors."""
    picker, shares = TorchPicker(key, len(marks), CPU), []
    slots = picker.start(dict(enumerate(marks)))
    logits = torch.full((len(marks), 400), -torch.inf)
    logits[:, 300], logits[:, 301] = np.log(0.1), np.log(0.9)
    for i in range(300):
        picker.state.seen[:], picker.state.recent[:, 0] = i, 1000 + i
        shares.append((picker.pick(logits, slots) == 300).float().mean())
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


@given(st.lists(st.integers(0, 4), max_size=40), st.integers(0, 40))
def test_the_encoder_and_the_detector_choose_the_same_contexts(tokens, committed):
    """The key's "a" is a common word."""
    picker, history = TorchPicker(markov.KEY, 1, CPU), torch.tensor([tokens], dtype=torch.long)
    slot = picker.start({0: MARK})
    picker.commit(slot, History(history, slot, slot + committed))
    units = np.array([*filter(None, markov.KEY.vocabulary.units[tokens]), 1])
    expected = markov.KEY.rules.contexts.contexts_of(units, 0, len(units))[-1]
    assert contexts_along(picker.backend.arrays, 0, history[0, committed:].numpy())[-1] == expected


def test_a_negative_id_in_the_history_raises(key):
    picker = TorchPicker(key, 1, CPU)
    slot = picker.start({0: MARK})
    with pytest.raises(ValueError, match="negative token id"):
        picker.commit(slot, History(torch.tensor([[5, -1]]), slot, slot + 2))


@pytest.mark.parametrize(("row", "largest"), markov.BROKEN_ROWS)
def test_broken_logits_are_left_to_transformers_and_give_a_server_their_largest(key, row, largest):
    for always_picks, expected in ((False, -1), (True, largest)):
        picker = TorchPicker(key, 1, CPU, always_picks=always_picks)
        assert picker.pick(torch.tensor([row]), picker.start({0: MARK})).item() == expected


def test_without_working_kernels_generate_warns_and_picks_on_the_host(key, monkeypatch):
    """No kernel can run on this device, whether or not Triton is installed."""
    monkeypatch.setattr(agreement, "has_kernels", lambda device: True)
    monkeypatch.setattr(agreement, "_trusted", {})
    logits = torch.eye(100)[7:8].log()
    with pytest.warns(UserWarning, match="can't run on cpu.*Picking on the CPU"):
        picker = agreement.checked_picker(key, 1, logits)
    assert picker.pick(logits, picker.start({0: MARK})).item() == 7
