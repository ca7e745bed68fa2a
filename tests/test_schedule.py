import numpy as np
import pytest

from covert_logits.lookahead.schedule import UNKNOWN, Costs, Trace, solve

COSTS = Costs(look=8, level=8, token=1)


@pytest.fixture(scope="module")
def trace():
    """One step in four is a coin toss, one is nearly sure, and two have no choice."""
    kinds = np.random.default_rng(0).integers(4, size=(8, 400))
    candidates = np.array([[0.5, 0.5, 0, 0], [0.98, 0.02, 0, 0], [0] * 4, [0] * 4])[kinds]
    paths = np.ones((8, 400, 4, 2, 1)) * (candidates > 0)[..., None, None]
    return Trace(np.array([1, 0.14, 0, 0])[kinds], candidates, paths)


def sizes(schedule):
    return schedule.choose(np.array([0, 0.14, 1]), UNKNOWN, step=0).tolist()


def test_the_whole_budget_buys_the_smallest_action_with_the_whole_gain(trace):
    schedule = solve(trace, 1, COSTS)
    assert (schedule.gain, schedule.compute) == pytest.approx((1, 1), abs=0.03)
    assert sizes(schedule) == [[0, 0], [2, 2], [2, 2]]


def test_half_of_the_time_goes_to_the_real_choices(trace):
    schedule = solve(trace, 0.5, COSTS)
    assert schedule.compute == pytest.approx(0.5)
    assert schedule.gain > 0.8
    assert sizes(schedule)[2] == [2, 2]


def test_a_tight_budget_is_kept(trace):
    schedule = solve(trace, 0.05, COSTS)
    assert schedule.compute == pytest.approx(0.05)
    assert 0.05 < schedule.gain < 0.2


def test_prices_decide_between_more_steps_and_more_levels(trace):
    assert sizes(solve(trace, 0.3, Costs(look=8, level=0, token=0)))[2] == [2, 2]
    assert sizes(solve(trace, 0.3, Costs(look=1, level=99, token=0)))[1][0] == 1
