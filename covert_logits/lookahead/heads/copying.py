"""Version 2: reads every token, and predicts a common one or copies one from the text so far."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .parts import CHOICES, GatedBlock, HeadShape, Network, Step

CHECKED_ROWS = 64  # of the model's output weights, by which the model is recognised
_MATCHED = 3  # tokens, up to the candidate, that are compared with each place in the text
_HIDDEN = -1e4  # not infinite, since all places may be hidden


class CopyingNetwork(Network):
    """A position is remembered as one vector: its token, and the state that the token came from.

    That vector is its own key and the value of the position before, so attention finds what
    followed such a token in such a place. A prompt's positions have no state. Tokens go by rows,
    commonest first, and a row of -1 is an empty position.
    """

    row_of: Tensor
    inputs: Tensor  # [vocab_size, width], by row
    outputs: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        tokens, width = shape.vocab_size, shape.width
        self.register_buffer("row_of", torch.zeros(tokens, dtype=torch.long))
        self.register_buffer("token_of", torch.zeros(tokens, dtype=torch.long))
        self.register_buffer("inputs", torch.zeros(tokens, width))
        self.register_buffer("outputs", torch.zeros(tokens, width))
        self.register_buffer(
            "unembedding", torch.zeros(min(CHECKED_ROWS, tokens), shape.hidden_size)
        )
        self.read_state = nn.Linear(shape.hidden_size, width)
        self.no_state = nn.Parameter(torch.zeros(width))
        self.previous = nn.Parameter(torch.zeros(width))
        self.before, self.after = GatedBlock(width), GatedBlock(width)
        self.ask, self.merge, self.point = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.RMSNorm(width)
        # Biases for each attention head, and last for copying: by which tokens match, and by age.
        self.match = nn.Parameter(torch.zeros(1 << _MATCHED, shape.heads + 1))
        self.recency = nn.Parameter(torch.zeros(shape.heads + 1))

    def new_memory(self, slots: int) -> list[Tensor]:
        """Rings of vectors and of rows plus 1, then the latest state."""
        shape, like = self.shape, self.no_state
        vectors = like.new_zeros((slots, shape.memory, shape.width))
        rows = self.row_of.new_zeros((slots, shape.memory))
        return [vectors, rows, like.new_zeros((slots, shape.width))]

    def read_prompts(self, memory: list[Tensor], slots: Tensor, tokens: Tensor) -> None:
        # The answer starts at the ring's start, so it overwrites the prompt's oldest tokens first.
        rows = self.rows_of(
            functional.pad(tokens, (self.shape.memory - tokens.shape[1], 0), value=-1)
        )
        memory[0][slots], memory[1][slots] = self.prompt_vectors(rows), rows + 1

    def observe(self, memory: list[Tensor], step: Step, tokens: Tensor, states: Tensor) -> None:
        (vectors, rows, latest), (slots, generated, live) = memory, step
        row, state = self.row_of[tokens], latest[slots]
        place, new = (slots, (generated - 1) % self.shape.memory), live & (generated > 0)
        vectors[place] = torch.where(new[:, None], self.vectors(state, row), vectors[place])
        rows[place] = torch.where(new, row + 1, rows[place])
        latest[slots] = torch.where(live[:, None], self.read_state(states), state)

    def follow(
        self, memory: list[Tensor], slots: Tensor, steps: Tensor, candidates: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        (vectors, rows, latest), size = memory, self.shape.memory
        oldest_first = (
            slots[:, None],
            (steps[:, None] + torch.arange(size, device=steps.device)) % size,
        )
        rows, at = rows[oldest_first] - 1, steps.new_full((len(steps), 1), size)
        logits = self.forward(
            vectors[oldest_first], rows, at, latest[slots, None], self.row_of[candidates]
        )
        return self.likeliest((logits.float() * scale).softmax(2), rows)

    def forward(
        self, vectors: Tensor, rows: Tensor, at: Tensor, states: Tensor, candidates: Tensor
    ) -> Tensor:
        """Logits [B, Q, shortlist + M - 1]: of the shortlist, then of a copy of `rows[:, 1:]`.

        The text is `vectors` and `rows` [B, M]. The rows `candidates` [B, Q] are offered at its
        positions `at` by `states`, which have been through `read_state`. Both may have a Q of 1.
        """
        text = torch.arange(len(rows), device=rows.device)[:, None]
        stream = states + self.input_vectors(candidates) + self.previous * vectors[text, at - 1]
        stream, biases = self.before(stream), self._biases(text, rows, at, candidates)
        queries, keys = (
            x.unflatten(2, (self.shape.heads, -1)).transpose(1, 2)
            for x in (self.ask(_normal(stream)), vectors)
        )
        scores = queries @ keys[:, :, :-1].mT * queries.shape[3] ** -0.5 + biases[:, :-1]
        recalled = scores.softmax(3) @ keys[:, :, 1:]
        stream = self.norm(self.after(stream + self.merge(recalled.transpose(1, 2).flatten(2))))
        copies = stream @ self.output_vectors(rows[:, 1:].clamp(min=0)).mT + biases[:, -1]
        copies = copies + self.point(stream) @ vectors[:, :-1].mT * self.shape.width**-0.5
        return torch.cat([functional.linear(stream, self.shortlist_vectors()), copies], dim=2)

    def likeliest(self, probabilities: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and their probabilities, once all of a token's columns are added up in one."""
        common, copied = self.shape.shortlist, rows[:, 1:].clamp(min=0)
        ordered = copied.sort().values
        columns = torch.where(copied < common, copied, common + torch.searchsorted(ordered, copied))
        # On this grid they add up exactly, in any order, so all of a server's ranks agree.
        probabilities = (probabilities + 1) - 1
        copies = probabilities[..., common:].clone()
        probabilities[..., common:] = 0
        probabilities.scatter_add_(2, columns[:, None].expand_as(copies), copies)
        chances, best = probabilities.topk(CHOICES)
        rare = ordered.gather(1, (best - common).clamp(min=0).flatten(1)).view_as(best)
        return self.token_of[torch.where(best < common, best, rare)], chances

    def rows_of(self, tokens: Tensor) -> Tensor:
        return torch.where(tokens < 0, -1, self.row_of[tokens.clamp(0, len(self.row_of) - 1)])

    def vectors(self, states: Tensor, rows: Tensor) -> Tensor:
        return _normal(states + self.input_vectors(rows))

    def prompt_vectors(self, rows: Tensor) -> Tensor:
        return self.vectors(self.no_state, rows.clamp(min=0)) * (rows >= 0)[..., None]

    def input_vectors(self, rows: Tensor) -> Tensor:
        return functional.embedding(rows, self.inputs)

    def output_vectors(self, rows: Tensor) -> Tensor:
        return functional.embedding(rows, self.outputs)

    def shortlist_vectors(self) -> Tensor:
        return self.outputs[: self.shape.shortlist]

    def _biases(self, text: Tensor, rows: Tensor, at: Tensor, candidates: Tensor) -> Tensor:
        """[B, heads + 1, Q, M - 1]. A place is hidden unless what followed it is known."""
        places = rows.shape[1] - 1
        padded = functional.pad(rows, (_MATCHED - 1, 0), value=-1)
        matches = (rows[:, None, :-1] == candidates[..., None]).long()
        for back in range(1, _MATCHED):
            earlier = padded[:, _MATCHED - 1 - back :]
            same = earlier[:, None, :places] == earlier[text, at][..., None]
            matches = matches.add(same, alpha=1 << back)
        ages = at[..., None] - torch.arange(1, places + 1, device=at.device)
        hidden = (ages <= 0) | (rows[:, None, :-1] < 0)
        by_age = ages.clamp(min=1).log().to(self.recency)[:, None] * -self.recency[:, None, None]
        by_match = functional.embedding(matches, self.match).permute(0, 3, 1, 2)
        return by_match + by_age.masked_fill(hidden[:, None], _HIDDEN)


def _normal(vectors: Tensor) -> Tensor:
    return functional.rms_norm(vectors, vectors.shape[-1:], eps=1e-6)
