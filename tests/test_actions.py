import itertools
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.labyrinth import baseline, keyed, world
from covert_logits import CovertLogitsError, InputError, actions

from .support import ROOT, fit, reseeded, seeded_key, within

# Two states, so every episode visits one again. An action's parity is the next state.
POLICY = np.array([[0.5, 0.3, 0.2, 0.0], [0.15, 0.0, 0.25, 0.6]])
SHORT, LONG = seeded_key(None, payload_bits=2, nonce_bits=0), seeded_key(None, nonce_bits=0)


def play(sender, number, steps):
    sender.begin(number)
    states, taken = [0], []
    for _ in range(steps):
        taken.append(sender.act(POLICY[states[-1]]))
        states.append(taken[-1] % 2)
    return actions.Trajectory(number, POLICY[states[:-1]], taken)


def fit_over_keys(key, count):
    def chance(path):
        return POLICY[[0, path[0] % 2], path].prod()

    episodes = list(itertools.product(range(4), repeat=2))
    law = {(a, b): chance(a) * chance(b) for a in episodes for b in episodes}
    senders = (actions.Sender(reseeded(key, seed), 3) for seed in range(count))
    return fit([tuple(tuple(play(s, n, 2).actions) for n in (0, 1)) for s in senders], law)


@pytest.mark.parametrize("key", [SHORT, LONG], ids=["coupled", "certified"])
def test_pairs_of_episodes_follow_the_policy_over_keys(key):
    assert fit_over_keys(key, 4000) > 0.001


@pytest.mark.parametrize("key", [SHORT, LONG], ids=["coupled", "certified"])
@pytest.mark.parametrize("name", [lambda episode, step: episode, lambda episode, step: step])
def test_control_reusing_draws_is_noticed(key, name, monkeypatch):
    monkeypatch.setattr(
        actions.sender, "step_key_of", lambda k, *at: k.subkey("action", bytes([name(*at)]))
    )
    assert fit_over_keys(key, 1500) < 1e-9


def test_a_few_bits_fit_one_episode():
    for payload in range(4):
        found = actions.guess(SHORT, [play(actions.Sender(SHORT, payload), payload, 12)])
        assert found.payload == payload
        assert found.probability > 0.99


def test_a_long_payload_spans_episodes_and_survives_losing_some():
    sender = actions.Sender(LONG, 0xDEADBEEF)
    episodes = [play(sender, number, 15) for number in range(20)]
    assert actions.detect(LONG, episodes[1::2]).payload == 0xDEADBEEF
    assert actions.detect(LONG, episodes[:1]).verdict == "too_short"
    assert actions.detect(reseeded(LONG, 1), episodes).verdict == "not_found"


def test_wrong_payloads_stay_within_alpha():
    errors = 0
    for seed in range(400):
        key = reseeded(LONG, seed)
        found = actions.detect(key, [play(actions.Sender(key, 5), 0, 20)], alpha=0.1)
        errors += found.payload not in (None, 5)
    assert within(errors, 400, 0.1)


def test_misuse_raises():
    sender = actions.Sender(SHORT, 1)
    with pytest.raises(CovertLogitsError, match="begin"):
        sender.act([0.5, 0.5])
    episode = play(sender, 0, 3)
    with pytest.raises(CovertLogitsError, match="begun before"):
        sender.begin(0)
    with pytest.raises(InputError, match="not logits"):
        sender.act([2.0, -1.0])
    with pytest.raises(InputError, match="twice"):
        actions.guess(SHORT, [episode, episode])
    with pytest.raises(InputError, match="valid action"):
        actions.guess(SHORT, [episode._replace(actions=[0, 1, 4])])
    with pytest.raises(CovertLogitsError, match="use `guess`"):
        actions.detect(SHORT, [episode])


def test_the_gymnasium_example_in_the_docs_runs():
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/actions.md").read_text(), re.S):
        exec(block, scope)
    assert scope["found"].payload == 0xC0FFEE


def test_the_keyed_agent_takes_only_shortest_paths():
    completed, steps, right = keyed.trials(world.labyrinths(20, 0), 2, 0.0, 0, 3).T
    assert completed.all()
    assert (steps == 14).all()
    assert right.mean() > 0.85


def test_the_cover_policy_is_uniform_over_shortest_paths():
    (maze,), rng = world.labyrinths(1, 3), np.random.default_rng(0)
    played = [maze.play_policy(maze.cover_policy, rng) for _ in range(30)]
    chances = [maze.cover_policy[e.cells[:-1], e.actions].prod() for e in played]
    assert len({tuple(e.actions) for e in played}) > 1
    assert chances == pytest.approx([chances[0]] * 30)


def test_the_papers_system_runs_on_a_tiny_case():
    record = baseline.run_one(world.labyrinths(1, 0)[0], 0, episodes=2, noises=[0.9])
    assert np.shape(record["robustness"]["0.9"]) == (3, baseline.REPEATS, 3)
    assert [cells[0] for cells in record["real"] + record["shadow"]] == [world.START] * 6


def test_the_keyed_benchmark_prints_json():
    command = [
        sys.executable,
        "-m",
        "benchmarks.labyrinth",
        "--keyed-only",
        "--seed",
        "1",
        "--json",
    ]
    accuracy = json.loads(subprocess.check_output([*command, "--labyrinths", "3"], cwd=ROOT))[
        "accuracy"
    ]
    assert accuracy["1"]["0.0"] > accuracy["4"]["0.4"]
