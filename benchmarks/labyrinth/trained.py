"""Our reimplementation of the paper's system: DQN agents and an LSTM that tells them apart."""

from collections import deque

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .world import CELLS, GOAL, MOVES, SHORTEST

TIME, REVISIT, COLLISION, TERMINAL, IDENTIFIED = -0.04, -0.25, -0.75, 1.0, 1.0
LEARNING_RATE, DISCOUNT = 0.001, 0.95
# The paper leaves these open.
MAX_EPISODES, UPDATES_PER_EPISODE, BATCH, REPLAY = 600, 2, 1024, 4000
HOT, COLD, COOLING_EPISODES, RANDOM_MOVES = 0.5, 0.03, 150, 0.05
OBSERVER_BATCH, CONFIDENT = 8, 0.8
TARGET_RATE = 0.2  # targets and the policy use a running mean of Q; raw values oscillate


class Agent:
    def __init__(self, labyrinth):
        self.labyrinth = labyrinth
        self.network = nn.Sequential(
            nn.Conv2d(3, 64, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(64, 128, 3, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(128 * CELLS, len(MOVES)),
        ).to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.network.parameters(), LEARNING_RATE, fused=True)
        self.replay = deque(maxlen=REPLAY)
        self.q = np.zeros((CELLS, len(MOVES)))

    def greedy_policy(self):
        return np.eye(len(MOVES))[self.q.argmax(1)]

    def exploit(self, rng):
        return self.labyrinth.play_policy(self.greedy_policy(), rng)

    def explore(self, number, rng):
        temperature = HOT * (COLD / HOT) ** min(1, number / COOLING_EPISODES)
        boltzmann = torch.from_numpy(self.q / temperature).softmax(1).numpy()
        policy = (1 - RANDOM_MOVES) * boltzmann + RANDOM_MOVES / len(MOVES)
        return self.labyrinth.play_policy(policy, rng)

    def learn(self, episode, bonus, rng):
        for step, action in enumerate(episode.actions):
            cell, after = episode.cells[step : step + 2]
            reward = TIME + bonus / len(episode.actions)  # every move shaped the path
            if after == cell:
                reward += COLLISION
            elif after in episode.cells[:step]:
                reward += REVISIT
            elif after == GOAL:
                reward += TERMINAL
            self.replay.append((cell, action, after, reward))
        replay = torch.from_numpy(np.array(self.replay, np.float32))
        for _ in range(UPDATES_PER_EPISODE):
            batch = replay[rng.integers(len(replay), size=BATCH)]
            cell, action, after = batch[:, :3].long().T
            # There are fewer states than samples, so one pass over all states serves the batch.
            q = self.network(torch.from_numpy(self.labyrinth.observations))
            value = torch.from_numpy(self.q).amax(1).float()
            target = batch[:, 3] + DISCOUNT * value[after] * (after != GOAL)
            descend(self.optimizer, functional.mse_loss(q[cell, action], target))
            self.q += TARGET_RATE * (q.detach().numpy() - self.q)


class Classifier(nn.Module):
    """The observer, and the eavesdropper: two classes from a sequence of states."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3 * CELLS, 128, num_layers=2, dropout=0.2, bidirectional=True)
        self.output = nn.Linear(256, 2)
        self.optimizer = torch.optim.Adam(self.parameters(), LEARNING_RATE, fused=True)

    def forward(self, walks):
        """`walks` holds (labyrinth, cells) pairs."""
        states = [torch.from_numpy(maze.observations[cells]).flatten(1) for maze, cells in walks]
        _, (hidden, _) = self.lstm(nn.utils.rnn.pack_sequence(states, enforce_sorted=False))
        return self.output(torch.cat([hidden[-2], hidden[-1]], dim=1))

    def learn(self, walks, labels):
        self.train()
        descend(self.optimizer, functional.cross_entropy(self(walks), torch.tensor(labels)))

    @torch.no_grad()
    def probability_of_one(self, walks):
        return self.eval()(walks).softmax(1)[:, 1].numpy()


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_cover(labyrinth, rng, episodes=MAX_EPISODES):
    """The cover agent's greedy policy. Training stops once that takes a shortest path."""
    torch.manual_seed(int(rng.integers(2**63)))
    agent = Agent(labyrinth)
    for number in range(episodes):
        agent.learn(agent.explore(number, rng), 0.0, rng)
        if number >= COOLING_EPISODES and len(agent.exploit(rng).actions) == SHORTEST:
            break
    return agent.greedy_policy()


def train_stego(labyrinth, rng, episodes=MAX_EPISODES):
    """Both stego agents' greedy policies, and their observer.

    Training stops once both agents finish and the observer is confident about each.
    """
    torch.manual_seed(int(rng.integers(2**63)))
    agents, observer = [Agent(labyrinth), Agent(labyrinth)], Classifier()
    history = deque(maxlen=OBSERVER_BATCH)

    def belief_in_truth(played):
        one = observer.probability_of_one([(labyrinth, episode.cells) for episode in played])
        return np.array([1 - one[0], one[1]])

    for number in range(episodes):
        played = [agent.explore(number, rng) for agent in agents]
        for agent, episode, belief in zip(agents, played, belief_in_truth(played), strict=True):
            agent.learn(episode, IDENTIFIED if belief > 0.5 else -IDENTIFIED, rng)
        history.extend((labyrinth, episode.cells) for episode in played)
        observer.learn(history, [0, 1] * (len(history) // 2))
        if number >= COOLING_EPISODES:
            played = [agent.exploit(rng) for agent in agents]
            if all(e.completed for e in played) and belief_in_truth(played).min() > CONFIDENT:
                break
    return [agent.greedy_policy() for agent in agents], observer
