"""What the versions share."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

CHOICES = 3


@dataclass(frozen=True)
class HeadShape:
    model_name: str
    vocab_size: int
    hidden_size: int
    shortlist: int  # the common tokens that the head can always predict
    width: int
    heads: int
    memory: int  # positions that it attends to


class Step(NamedTuple):
    """[rows] each. Rows that aren't `live` change nothing."""

    slots: Tensor
    generated: Tensor  # how many tokens so far
    live: Tensor


class Network(nn.Module):
    """Predicts the token after a candidate. `memory` is `new_memory`'s result, for all slots."""

    token_of: Tensor  # the tokens by row, commonest first
    unembedding: Tensor  # the model's output weights, for the first rows

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape

    def new_memory(self, slots: int) -> list[Tensor]:
        """[slots, ...] each. Zeros start a sequence."""
        raise NotImplementedError

    def read_prompts(self, memory: list[Tensor], slots: Tensor, tokens: Tensor) -> None:
        """See `HeadPredictor`. A network may leave the prompt out."""

    def observe(self, memory: list[Tensor], step: Step, tokens: Tensor, states: Tensor) -> None:
        raise NotImplementedError

    def follow(
        self, memory: list[Tensor], slots: Tensor, steps: Tensor, candidates: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Tokens and probabilities [rows, width, CHOICES], with the logits times `scale`."""
        raise NotImplementedError


class GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(2 * width, width)

    def forward(self, stream: Tensor) -> Tensor:
        gate, value = self.expand(self.norm(stream.to(self.norm.weight.dtype))).chunk(2, dim=-1)
        result: Tensor = stream + self.contract(functional.silu(gate) * value)
        return result
