"""What a predictor expects after each candidate."""

from typing import NamedTuple

import torch
from torch import Tensor

WIDTH = 8
_CERTAIN = 0.999


class Tree(NamedTuple):
    """Candidates [rows, width], and what may follow them [rows, width, depth, choices].

    Each level's choices follow the first choice of the level before, and their probabilities are
    conditional on it. A probability of 0 leaves a candidate or a choice out.
    """

    candidates: Tensor
    candidate_probabilities: Tensor
    tokens: Tensor
    probabilities: Tensor

    def path_probabilities(self) -> Tensor:
        """Of each choice, given its candidate alone."""
        reached = self.probabilities[..., :-1, :1].cumprod(2)
        return self.probabilities * torch.nn.functional.pad(reached, (0, 0, 1, 0), value=1.0)


def likeliest(logits: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """A tree's candidates and their probabilities."""
    probabilities, tokens = logits.float().softmax(1).topk(min(width, logits.shape[1]))
    return tokens, probabilities


def offers_choice(candidate_probabilities: Tensor) -> Tensor:
    """[rows]. Looking ahead from any other step uses up later scores, and gains nothing."""
    return candidate_probabilities[:, 0] < _CERTAIN
