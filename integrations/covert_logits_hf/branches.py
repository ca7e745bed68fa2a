"""The tokens that have been run past the end of one row's text, and which to run next."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

LEAST_CHANCE = 0.005  # of a candidate
# Following a branch on from a less likely point gained nothing on traces.
LEAST_REACH = 0.5
# A token that a later step needs with this chance joins a pass that is being run anyway.
LEAST_USE = 0.25
_NO_LOGITS = torch.empty(0)


@dataclass(eq=False, slots=True)
class Node:
    """A token and the model's output after it. The root is the last token of the text."""

    # The likeliest tokens to follow, best first. The first `width` are followed for `depth`.
    tokens: list[int] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    depth: int = 0
    width: int = 0
    logits: Tensor = _NO_LOGITS
    # Where the cache holds each token from the root's child to this one.
    places: tuple[int, ...] = ()
    children: dict[int, "Node"] = field(default_factory=dict)

    def branch(self, token: int, depth: int) -> tuple[list["Node"], "Shoot | None"]:
        """A candidate and its likeliest continuation, up to the first token that wasn't run."""
        nodes: list[Node] = []
        node, reach = self, 1.0
        while len(nodes) < depth and reach >= LEAST_REACH:
            if token not in node.children:
                return nodes, Shoot(node, token)
            nodes.append(node := node.children[token])
            token, reach = node.tokens[0], reach * node.chances[0]
        return nodes, None

    def needed(self) -> list["Shoot"]:
        """What the step at this node lacks, as far as one pass can go."""
        shoots = (self.branch(token, self.depth)[1] for token in self.tokens[: self.width])
        return [shoot for shoot in shoots if shoot is not None]

    def wanted(self, needed: list["Shoot"], count: int) -> list["Shoot"]:
        """`count` at most: what this step needs, then what the next steps may, likeliest first."""
        following = [Shoot(self, token) for token in self.tokens if token not in self.children]
        shoots = dict.fromkeys([*needed, *following])
        if len(shoots) < count:
            later = sorted(self._uses(1.0), key=lambda use: -use[0])
            shoots.update((shoot, None) for _, shoot in later)
        return list(shoots)[:count]

    def walk(self) -> Iterator["Node"]:
        """This node and its descendants, each before its children."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    def _uses(self, chance: float) -> Iterator[tuple[float, "Shoot"]]:
        """What the steps after this node need. `chance` is that of the text reaching it."""
        for token, share in zip(self.tokens, self.chances, strict=True):
            if chance * share < LEAST_USE:
                break
            if (child := self.children.get(token)) is not None:
                yield from ((chance * share, shoot) for shoot in child.needed())
                yield from child._uses(chance * share)
            else:
                yield chance * share, Shoot(self, token)


class Shoot(NamedTuple):
    """A token that is yet to be run."""

    parent: Node
    token: int
