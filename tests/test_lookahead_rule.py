import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covert_logits.lookahead import formulas, table
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.slots import SlotLookahead
from covert_logits.pick.state import History

from . import markov
from .support import fit


def adversarial(candidates):
    """Certain that every candidate leads to the same tokens, twice over, so all pairs collide."""
    tokens = torch.tensor([[0, 1], [2, 2], [0, 3]]).expand(*candidates.shape, -1, -1)
    return tokens, torch.ones(tokens.shape)


PREDICTORS = {
    "true": markov.MOVES,
    "wrong": markov.MOVES.roll(1, 0).flip(1),
    "adversarial": adversarial,
}


@pytest.fixture(autouse=True)
def small_table(monkeypatch):
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 16)


def chance_of(sequences):
    return fit(sequences, markov.law())


@pytest.mark.parametrize("name", PREDICTORS)
def test_whole_sequences_follow_the_model_with_any_predictor(name):
    assert chance_of(markov.sequences(20_000, markov.in_tree(PREDICTORS[name]))) > 0.001


def test_a_full_table_stays_exact(monkeypatch):
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 1)
    assert chance_of(markov.sequences(20_000, markov.in_tree(markov.MOVES))) > 0.001


def test_steps_that_are_thrown_away_stay_exact():
    assert chance_of(markov.sequences(20_000, markov.in_tree(markov.MOVES, rehearses=True))) > 0.001


@pytest.mark.parametrize("name", PREDICTORS)
def test_control_without_the_table_it_fails(name):
    make_step = markov.in_tree(PREDICTORS[name], forgets=True)
    assert chance_of(markov.sequences(20_000, make_step)) < 1e-6


@pytest.mark.parametrize("drafter", markov.DRAFTERS.values(), ids=markov.DRAFTERS)
def test_drafts_that_are_wrong_rejected_or_cut_short_stay_exact(drafter):
    found = markov.drafted_sequences(20_000, markov.along_drafts, drafter)
    assert chance_of(found) > 0.001
    assert found[:500] != markov.sequences(500, lambda picker: picker.pick)  # it does look ahead


def test_control_drafts_fail_if_later_steps_see_the_scores_again():
    def make_step(picker):
        rule = markov.strong_rule(picker)

        def step(*arguments):
            rule.table.keys.zero_()
            picks = rule.step(*arguments)
            return picks._replace(counts=picks.counts.clamp(max=1))

        return step

    found = markov.drafted_sequences(20_000, make_step, markov.DRAFTERS["likeliest"])
    assert chance_of(found) < 1e-6


def test_a_preempted_sequence_goes_on_alike_in_another_slot():
    def moving(picker):
        lookahead, secrets = SlotLookahead(picker), picker.state.secrets.clone()
        moved = torch.arange(markov.BATCH)

        def step(logits, slots, history, drafts):
            for old, slot in enumerate(moved.tolist()):
                lookahead.suspend(str(old), slot)
            moved[:] = moved.roll(1)
            lookahead.start(slots, history)
            for old, new in enumerate(moved.tolist()):
                picker.rewind(new)
                lookahead.resume(str(old), new)
            picker.state.secrets[moved] = secrets
            history = History(*(part[moved.argsort()] for part in history))
            return lookahead.rule.step(logits, moved, history, drafts)

        return step

    drafter = markov.DRAFTERS["likeliest"]
    staying = markov.drafted_sequences(250, lambda picker: LookaheadRule(picker).step, drafter)
    assert markov.drafted_sequences(250, moving, drafter) == staying


@given(st.floats(1e-9, 1 - 1e-9))
def test_the_shared_quantile_is_the_normal_one(tail):
    assert formulas.normal_score(tail) == pytest.approx(stats.norm.isf(tail), abs=1e-6)
    assert formulas.upper_tail(stats.norm.isf(tail)) == pytest.approx(tail, abs=1e-12)
