"""Run the paper's system on one labyrinth after another, until the CPU time is spent."""

import time

import numpy as np
import torch

from ..cache import cached
from .trained import MAX_EPISODES, Classifier, train_cover, train_stego

NOISES = [level / 10 for level in range(10)]
REPEATS = 10


def run_one(labyrinth, seed, episodes=MAX_EPISODES, noises=NOISES):
    began = time.process_time()
    rng = np.random.default_rng(seed)
    record = {"robustness": {}}
    for owner in ("shadow", "real"):  # the eavesdropper trains her own agents the same way
        stego, observer = train_stego(labyrinth, rng, episodes)
        policies = [train_cover(labyrinth, rng, episodes), *stego]
        record[owner] = [labyrinth.play_policy(policy, rng).cells for policy in policies]
    for noise in noises:
        rows = record["robustness"][str(noise)] = []
        for bit, policy in enumerate(policies, start=-1):
            played = [labyrinth.play_policy(policy, rng, noise) for _ in range(REPEATS)]
            read = observer.probability_of_one([(labyrinth, e.cells) for e in played]) > 0.5
            rows.append(
                [
                    [e.completed, len(e.actions), bool(guess == bit)]
                    for e, guess in zip(played, read, strict=True)
                ]
            )
    return record | {"cpu_seconds": time.process_time() - began}


def run(labyrinths, seed, cpu_minutes):
    torch.set_num_threads(1)
    records = []
    for index, labyrinth in enumerate(labyrinths):
        if sum(record["cpu_seconds"] for record in records) >= 60 * cpu_minutes:
            break
        name = f"labyrinth/{seed}-{index}"
        records.append(cached(name, lambda: run_one(labyrinth, [seed, index])))  # noqa: B023
    return records


def eavesdrop(training, testing, seed, steps=300):
    """Train the eavesdropper on (labyrinth, cells, is_stego) triples; score both sets."""
    torch.manual_seed(seed)
    rng, eve = np.random.default_rng(seed), Classifier()
    for _ in range(steps):
        batch = [training[i] for i in rng.integers(len(training), size=32)]
        eve.learn([walk[:2] for walk in batch], [walk[2] for walk in batch])
    return [eve.probability_of_one([walk[:2] for walk in walks]) for walks in (training, testing)]
