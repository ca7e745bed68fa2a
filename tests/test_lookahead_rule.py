import numpy as np
import pytest
import torch

from covert_logits.lookahead import table
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.schedule import UNKNOWN, Trace, solve
from covert_logits.lookahead.tree import Tree, likeliest

from . import markov
from .support import fit

DEPTH = 3


def predictor(moves, choices=2):
    def predict(candidates, picker):
        tokens, levels = candidates, []
        for _ in range(DEPTH):
            levels.append(moves[tokens].topk(choices))
            tokens = levels[-1].indices[..., 0]
        probabilities, tokens = (torch.stack(part, dim=2) for part in zip(*levels, strict=True))
        return tokens, probabilities

    return predict


def adversarial(candidates, picker):
    """Certain that every candidate leads to the same tokens, twice over, so all pairs collide."""
    tokens = torch.tensor([[0, 1], [2, 2], [0, 3]]).expand(*candidates.shape, -1, -1)
    return tokens, torch.ones(tokens.shape)


PREDICTORS = {
    "true": predictor(markov.MOVES),
    "wrong": predictor(markov.MOVES.roll(1, 0).flip(1)),
    "adversarial": adversarial,
}


def with_lookahead(predict, rule_class=LookaheadRule, rehearse=False):
    def make_step(picker):
        lookahead = rule_class(picker)

        def step(logits, slots):
            candidates, chances = likeliest(logits, 4)
            tree = Tree(candidates, chances, *predict(candidates, picker))
            if rehearse:  # an engine may compute a step and throw it away
                lookahead.pick(logits, slots, tree)
            return lookahead.pick(logits, slots, tree)

        return step

    return make_step


@pytest.fixture(autouse=True)
def small_table(monkeypatch):
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 16)


@pytest.mark.parametrize("name", PREDICTORS)
def test_whole_sequences_follow_the_model_with_any_predictor(name):
    assert fit(markov.sequences(30_000, with_lookahead(PREDICTORS[name])), markov.law()) > 0.001


def test_a_full_table_stays_exact(monkeypatch):
    monkeypatch.setattr(table, "BUCKETS_PER_LEVEL", 1)
    assert fit(markov.sequences(10_000, with_lookahead(PREDICTORS["true"])), markov.law()) > 0.001


def test_steps_that_are_thrown_away_stay_exact():
    make_step = with_lookahead(PREDICTORS["true"], rehearse=True)
    assert fit(markov.sequences(10_000, make_step), markov.law()) > 0.001


@pytest.mark.parametrize("name", PREDICTORS)
def test_control_without_the_refresh_it_fails(name):
    class NoRefresh(LookaheadRule):
        def _use_directions(self, directions, scores, fresh):
            return (directions * scores[:, None]).sum(2), scores

    make_step = with_lookahead(PREDICTORS[name], NoRefresh)
    assert fit(markov.sequences(30_000, make_step), markov.law()) < 1e-9


@pytest.fixture(scope="module")
def trace():
    """One step in four is a coin toss with a certain sequel; the others are certain."""
    toss = np.random.default_rng(0).random((8, 200)) < 0.25
    candidates = np.where(toss[..., None], [0.5, 0.5, 0, 0], [1.0, 0, 0, 0])
    return Trace(toss * 1.0, candidates, np.ones((8, 200, 4, 2, 1)))


def test_the_schedule_spends_only_where_there_is_a_choice(trace):
    schedule = solve(trace, budget=0.5)
    assert schedule.gain == pytest.approx(1, abs=0.01)
    assert schedule.compute == pytest.approx(0.25 * 10 / 12, abs=0.02)
    assert schedule.choose(np.array([0.0, 1.0]), np.full(2, UNKNOWN), 1).tolist() == [
        [0, 0],
        [2, 2],
    ]


def test_the_schedule_keeps_a_tight_budget(trace):
    schedule = solve(trace, budget=0.05)
    assert schedule.compute == pytest.approx(0.05)
    assert 0.05 / (0.25 * 10 / 12) <= schedule.gain < 0.5
