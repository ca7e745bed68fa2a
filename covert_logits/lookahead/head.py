"""A small network that predicts the token after a candidate, and its file format."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from ..errors import CovertLogitsError

FORMAT, VERSION = "covert-logits-heads", 1
FINGERPRINT_TOKENS = 16


@dataclass(frozen=True)
class HeadShape:
    model_name: str
    vocab_size: int
    hidden_size: int
    shortlist: int  # the head reads and predicts only this many common tokens
    width: int = 512
    heads: int = 8
    memory: int = 192  # generated positions that it attends to


class Head(nn.Module):
    """Given the state that produced the current logits and a candidate, predict the next state.

    A remembered position has the key of (state before, token) and the value of (state after), so
    attention finds what followed such a token in such a place.
    """

    row_of: Tensor  # [vocab_size]: token -> shortlist row, with one last row for all other tokens
    token_of: Tensor
    features: Tensor  # per row: the token's embedding, and the model's state after it alone
    unembedding: Tensor
    center: Tensor
    scale: Tensor
    sharpness: Tensor  # fitted on held-out prompts, so that probabilities are calibrated
    fingerprint: Tensor  # the model's first input embeddings

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        hidden, width = shape.hidden_size, shape.width
        self.register_buffer("row_of", torch.zeros(shape.vocab_size, dtype=torch.long))
        self.register_buffer("token_of", torch.zeros(shape.shortlist, dtype=torch.long))
        self.register_buffer("features", torch.zeros(shape.shortlist + 1, 2 * hidden))
        self.register_buffer("unembedding", torch.zeros(shape.shortlist, hidden))
        self.register_buffer("center", torch.zeros(hidden))
        self.register_buffer("scale", torch.ones(hidden))
        self.register_buffer("sharpness", torch.ones(()))
        self.register_buffer("fingerprint", torch.zeros(FINGERPRINT_TOKENS, hidden))
        self.read_state = nn.Linear(hidden, width)
        self.read_token = nn.Linear(2 * hidden, width)
        self.blocks = nn.ModuleList(_GatedBlock(width) for _ in range(3))
        self.match = nn.Linear(width, width, bias=False)
        self.match_own = nn.Linear(width, width, bias=False)
        self.recency = nn.Parameter(torch.linspace(0, 1.5, shape.heads))
        self.recall = nn.Linear(hidden, width)
        self.merge = nn.Linear(width, width)
        self.norm = nn.RMSNorm(width)
        self.predict = nn.Linear(width, hidden)

    def encode(self, states: Tensor, tokens: Tensor) -> Tensor:
        """[..., width] for tokens that follow `states`."""
        features = functional.embedding(self.row_of[tokens], self.features)
        mixed = self.read_state((states - self.center) / self.scale) + self.read_token(features)
        encoded: Tensor = self.blocks[0](mixed)
        return encoded

    def memories(self, encoded: Tensor, states_after: Tensor) -> Tensor:
        """[..., 2 * width]: keys, then values."""
        keys = self.match(functional.rms_norm(encoded, encoded.shape[-1:]))
        return torch.cat([keys, self.recall((states_after - self.center) / self.scale)], dim=-1)

    def forward(self, encoded: Tensor, memories: Tensor, ages: Tensor) -> Tensor:
        """Shortlist logits [B, Q, shortlist].

        `ages` [B, Q, M] says how far back each memory lies; one of 0 or less is hidden.
        """
        normal = functional.rms_norm(encoded, encoded.shape[-1:])
        queries = self.match(normal) + self.match_own(normal)
        # An empty first memory lets a query attend to nothing.
        keys, values = functional.pad(memories, (0, 0, 1, 0)).chunk(2, dim=-1)
        bias = -self.recency[:, None, None] * ages.clamp(min=1).log()[:, None]
        bias = functional.pad(bias.masked_fill(ages[:, None] <= 0, -torch.inf), (1, 0))
        queries, keys, values = [
            x.unflatten(2, (self.shape.heads, -1)).transpose(1, 2) for x in (queries, keys, values)
        ]
        recalled = functional.scaled_dot_product_attention(
            queries, keys, values, bias.to(queries.dtype)
        )
        stream = encoded + self.merge(recalled.transpose(1, 2).flatten(2))
        for block in self.blocks[1:]:
            stream = block(stream)
        states = (
            self.predict(self.norm(stream.to(self.norm.weight.dtype))) * self.scale + self.center
        )
        return functional.linear(states, self.unembedding)

    def require_model(self, first_embeddings: Tensor, name: str) -> None:
        """Names can differ between copies of a model, so weights decide, within rounding."""
        ours, theirs = self.fingerprint.float().cpu(), first_embeddings.float().cpu()
        if ours.shape != theirs.shape or (ours - theirs).norm() > 0.01 * ours.norm():
            raise CovertLogitsError(
                f"These heads were trained for {self.shape.model_name}, not for {name}. "
                f"Run `covert-logits train-heads {name}`."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, whole or not at all."""
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "shape": json.dumps(asdict(self.shape)),
        }
        partial = Path(f"{path}.partial")
        save_file(self.state_dict(), partial, metadata)
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Head":
        """Read a file from `save` or `covert-logits train-heads`, ready for inference."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if (metadata.get("format"), metadata.get("version")) != (FORMAT, str(VERSION)):
                    raise CovertLogitsError(f"{path} holds no heads that this release can read.")
                head = cls(HeadShape(**json.loads(metadata["shape"])))
                head.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise CovertLogitsError(f"Can't read the heads file {path}: {error}.") from error
        return head.eval().requires_grad_(False)


class _GatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(2 * width, width)

    def forward(self, stream: Tensor) -> Tensor:
        gate, value = self.expand(self.norm(stream.to(self.norm.weight.dtype))).chunk(2, dim=-1)
        result: Tensor = stream + self.contract(functional.silu(gate) * value)
        return result
