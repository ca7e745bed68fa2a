"""Version 1, which is still read but no longer trained. It sees only the shortlist's tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .parts import CHOICES, GatedBlock, HeadShape, Network, Step


class RecallingNetwork(Network):
    """Given the state that produced the current logits and a candidate, predict the next state.

    A remembered position has the key of (state before, token) and the value of (state after), so
    attention finds what followed such a token in such a place.
    """

    row_of: Tensor  # [vocab_size]: token -> shortlist row, with one last row for all other tokens
    features: Tensor  # per row: the token's embedding, and the model's state after it alone
    center: Tensor
    scale: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        hidden, width = shape.hidden_size, shape.width
        self.register_buffer("row_of", torch.zeros(shape.vocab_size, dtype=torch.long))
        self.register_buffer("token_of", torch.zeros(shape.shortlist, dtype=torch.long))
        self.register_buffer("features", torch.zeros(shape.shortlist + 1, 2 * hidden))
        self.register_buffer("unembedding", torch.zeros(shape.shortlist, hidden))
        self.register_buffer("center", torch.zeros(hidden))
        self.register_buffer("scale", torch.ones(hidden))
        self.register_buffer("fingerprint", torch.zeros(16, hidden))  # stored, and not read
        self.read_state = nn.Linear(hidden, width)
        self.read_token = nn.Linear(2 * hidden, width)
        self.blocks = nn.ModuleList(GatedBlock(width) for _ in range(3))
        self.match = nn.Linear(width, width, bias=False)
        self.match_own = nn.Linear(width, width, bias=False)
        self.recency = nn.Parameter(torch.linspace(0, 1.5, shape.heads))
        self.recall = nn.Linear(hidden, width)
        self.merge = nn.Linear(width, width)
        self.norm = nn.RMSNorm(width)
        self.predict = nn.Linear(width, hidden)

    def new_memory(self, slots: int) -> list[Tensor]:
        shape, like = self.shape, self.center
        memories = like.new_zeros((slots, shape.memory, 2 * shape.width))
        return [memories, like.new_zeros((slots, shape.hidden_size))]

    def observe(self, memory: list[Tensor], step: Step, tokens: Tensor, states: Tensor) -> None:
        (memories, latest), (slots, steps, live) = memory, step
        new = self.memories(self.encode(latest[slots], tokens), states)
        place = slots, (steps - 1) % self.shape.memory
        memories[place] = torch.where(live[:, None], new, memories[place])
        latest[slots] = torch.where(live[:, None], states, latest[slots])

    def follow(
        self, memory: list[Tensor], slots: Tensor, steps: Tensor, candidates: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        (memories, latest), size = memory, self.shape.memory
        ages = (steps[:, None] - 1 - torch.arange(size, device=steps.device)) % size + 1
        ages = (ages * (ages <= steps[:, None]))[:, None].float()
        logits = self.forward(self.encode(latest[slots, None], candidates), memories[slots], ages)
        probabilities, rows = (logits.float() * scale).softmax(2).topk(CHOICES)
        return self.token_of[rows], probabilities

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
