"""The keyed agent: the uniform shortest-path policy, marked by `covert_logits.actions`."""

import hashlib

import numpy as np

from covert_logits import Key, actions

BITS = (1, 2, 4)


def key_for(bits, seed):
    shape = Key.generate(None, payload_bits=bits, nonce_bits=0)._settings
    return Key(hashlib.sha256(repr((bits, seed)).encode()).digest(), shape)


def play(labyrinth, key, payload, number, rng, noise=0.0):
    sender = actions.Sender(key, payload)
    sender.begin(number)

    def act(episode):
        executed = episode.actions[-1] if episode.actions else None
        return sender.act(labyrinth.cover_policy[episode.cells[-1]], executed=executed)

    return labyrinth.play(act, rng, noise)


def trials(labyrinths, bits, noise, seed, repeats):
    """[labyrinths, repeats, 3]: completed, steps, and whether the payload was read right."""
    rng, rows = np.random.default_rng([seed, bits, round(100 * noise)]), []
    for index, labyrinth in enumerate(labyrinths):
        key = key_for(bits, (seed, index))
        for number in range(repeats):
            payload = int(rng.integers(1 << bits))
            episode = play(labyrinth, key, payload, number, rng, noise)
            seen = actions.Trajectory(
                number, labyrinth.cover_policy[episode.cells[:-1]], episode.actions
            )
            rows.append(
                (
                    episode.completed,
                    len(episode.actions),
                    actions.guess(key, [seen]).payload == payload,
                )
            )
    return np.array(rows).reshape(len(labyrinths), repeats, 3)
