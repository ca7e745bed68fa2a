"""The labyrinth game: layouts, moves, the intruder and the uniform shortest-path policy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import convolve
from scipy.sparse.csgraph import dijkstra

SIDE = 8
CELLS = SIDE * SIDE
START, GOAL = 0, CELLS - 1
SHORTEST = 14
MAX_STEPS = 10 * SHORTEST
MOVES = ((1, 0), (-1, 0), (0, -1), (0, 1))  # up, down, left, right


@dataclass(frozen=True)
class Episode:
    cells: list[int]
    actions: list[int]

    @property
    def completed(self):
        return self.cells[-1] == GOAL


@dataclass(frozen=True)
class Labyrinth:
    obstacles: np.ndarray  # [SIDE, SIDE] bool; row 0 is the bottom

    @cached_property
    def successors(self):
        """[cell, action] -> cell. A blocked move stays in place."""
        table = np.repeat(np.arange(CELLS)[:, None], len(MOVES), axis=1)
        for row, column in np.argwhere(~self.obstacles):
            for action, (up, right) in enumerate(MOVES):
                r, c = row + up, column + right
                if 0 <= r < SIDE and 0 <= c < SIDE and not self.obstacles[r, c]:
                    table[row * SIDE + column, action] = r * SIDE + c
        return table

    @cached_property
    def distances(self):
        edges = np.zeros((CELLS, CELLS))
        np.put_along_axis(edges, self.successors, 1, axis=1)
        return dijkstra(edges, indices=GOAL, unweighted=True)

    @cached_property
    def closer(self):
        """[cell, action]: whether the move is on a shortest path."""
        return self.distances[self.successors] < self.distances[:, None]

    @cached_property
    def paths(self):
        """The number of shortest paths from each cell."""
        paths = np.zeros(CELLS)
        paths[GOAL] = 1
        for cell in np.argsort(self.distances)[1:]:
            paths[cell] = paths[self.successors[cell]] @ self.closer[cell]
        return paths

    @cached_property
    def cover_policy(self):
        """[cell, action] probabilities under which all shortest paths are equally likely."""
        return self.closer * self.paths[self.successors] / np.maximum(self.paths, 1)[:, None]

    @cached_property
    def observations(self):
        """[cell, channel, row, column]: one-hot agent, goal and obstacles."""
        agent = np.eye(CELLS, dtype=np.float32).reshape(CELLS, SIDE, SIDE)
        channels = np.broadcast_arrays(agent, agent[GOAL], self.obstacles.astype(np.float32))
        return np.stack(channels, axis=1)

    def play(self, act: Callable[[Episode], int], rng, noise=0.0):
        """One episode. With probability `noise`, the intruder swaps a move for a random one."""
        episode = Episode([START], [])
        while not episode.completed and len(episode.actions) < MAX_STEPS:
            action = act(episode)
            if rng.random() < noise:
                action = rng.integers(len(MOVES))
            episode.actions.append(int(action))
            episode.cells.append(int(self.successors[episode.cells[-1], action]))
        return episode

    def play_policy(self, policy, rng, noise=0.0):
        """One episode that samples from a [cell, action] table."""
        return self.play(lambda e: rng.choice(len(MOVES), p=policy[e.cells[-1]]), rng, noise)


def generate(rng):
    """Run Conway's rules on a random grid; keep it with 8 to 16 obstacles and a 14-step path."""
    moore = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    while True:
        alive = rng.random((SIDE, SIDE)) < 0.3
        for _ in range(3):
            neighbours = convolve(alive.astype(int), moore, mode="constant")
            alive = (neighbours == 3) | (alive & (neighbours == 2))
            alive ^= rng.random(alive.shape) < 0.05
        alive.flat[[START, GOAL]] = False
        labyrinth = Labyrinth(alive)
        if 8 <= alive.sum() <= 16 and labyrinth.distances[START] == SHORTEST:
            return labyrinth


def labyrinths(count, seed):
    rng = np.random.default_rng(seed)
    return [generate(rng) for _ in range(count)]
