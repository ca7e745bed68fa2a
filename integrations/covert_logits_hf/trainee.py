"""A head while it learns. Its token tables are linear maps of what the model knows of each token.

So a rare token is read as well as a common one that resembles it, and costs a look-up afterwards.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from covert_logits.lookahead.heads.copying import CopyingNetwork
from covert_logits.lookahead.heads.parts import HeadShape

from .lessons import Lessons
from .models import has_fast_halves

_FITTED_STEPS = 1 << 16
_RIDGE = 0.05
_DROPOUT = 0.1


@torch.no_grad()
def token_features(model: Any, common: int) -> Tensor:
    """[vocabulary, features]: each token's embedding, and the model's state after it alone."""
    tokens = torch.arange(len(model.get_output_embeddings().weight), device=model.device)
    # A first position's state is unlike all others, so each token follows a common one.
    pairs = functional.pad(tokens[:, None], (1, 0), value=common)
    after = [
        model.get_decoder()(part, use_cache=False).last_hidden_state[:, 1]
        for part in pairs.split(512)
    ]
    features = torch.cat([model.get_input_embeddings().weight[tokens], torch.cat(after)], 1).float()
    return ((features - features.mean(0)) / (features.std(0) + 1e-6)).bfloat16().cpu()


class Trainee(CopyingNetwork):
    features: Tensor
    output_features: Tensor
    center: Tensor
    scale: Tensor

    @torch.no_grad()
    def __init__(
        self, shape: HeadShape, features: Tensor, unembedding: Tensor, mass: Tensor, data: Lessons
    ) -> None:
        """`features`, the model's `unembedding` and the `mass` of its predictions are by token."""
        super().__init__(shape)
        self.token_of.copy_(mass.argsort(descending=True, stable=True))
        self.row_of.copy_(self.token_of.argsort())
        unembedding = unembedding.float().cpu()[self.token_of]
        self.unembedding.copy_(unembedding[: len(self.unembedding)])
        some = slice(None, None, -(-data["picked"].numel() // _FITTED_STEPS))
        states, picked = data["hidden"][some].float(), data["picked"][some]
        self.register_buffer("center", states.mean((0, 1)))
        self.register_buffer("scale", states.std((0, 1)) + 1e-6)
        self.register_buffer("features", features[self.token_of])
        outputs = (unembedding - unembedding.mean(0)) * self.scale
        self.register_buffer("output_features", outputs.bfloat16())
        self.read_token = nn.Linear(features.shape[1], shape.width, bias=False)
        self.write_token = nn.Linear(shape.hidden_size, shape.width, bias=False)
        self._start_as_a_regression(states, features[picked], mass[self.token_of])
        self._start_as_a_copier()

    def logits_and_rows(self, batch: Lessons) -> tuple[Tensor, Tensor]:
        """`forward` for each lesson, and the rows of the text."""
        unused = min(int((batch["prompt"] < 0).sum(1).min()), batch["prompt"].shape[1] - 1)
        prompt, answer = self.rows_of(batch["prompt"][:, unused:]), self.row_of[batch["picked"]]
        rows, steps = torch.cat([prompt, answer], dim=1), batch["steps"]
        with torch.autocast(rows.device.type, torch.bfloat16, has_fast_halves(rows.device)):
            states = (batch["hidden"] - self.center) / self.scale
            states = self.read_state(functional.dropout(states, _DROPOUT, self.training))
            vectors = torch.cat([self.prompt_vectors(prompt), self.vectors(states, answer)], dim=1)
            offering = states[torch.arange(len(rows), device=rows.device)[:, None], steps].float()
            candidates = self.row_of[batch["candidates"]]
            return self.forward(vectors, rows, steps + prompt.shape[1], offering, candidates), rows

    def input_vectors(self, rows: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return functional.embedding(places, self.read_token(self.features[distinct].float()))

    def output_vectors(self, rows: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return functional.embedding(
            places, self.write_token(self.output_features[distinct].float())
        )

    def shortlist_vectors(self) -> Tensor:
        vectors: Tensor = self.write_token(self.output_features[: self.shape.shortlist].float())
        return vectors

    @torch.no_grad()
    def finished(self) -> CopyingNetwork:
        """With the tables written out, and the states' scaling inside `read_state`."""
        network, weight = CopyingNetwork(self.shape), self.read_state.weight / self.scale
        state = self.state_dict() | {
            "inputs": self.read_token(self.features.float()),
            "outputs": self.write_token(self.output_features.float()),
            "read_state.weight": weight,
            "read_state.bias": self.read_state.bias - weight @ self.center,
        }
        network.load_state_dict({name: state[name] for name in network.state_dict()})
        return network.bfloat16()

    def _start_as_a_regression(self, states: Tensor, features: Tensor, mass: Tensor) -> None:
        """The next state by least squares, cut to the directions that move the logits most."""
        known = torch.cat([(states - self.center) / self.scale, features], dim=2)[:, :-1].flatten(
            0, 1
        )
        wanted, mean = (states[:, 1:] / self.scale).flatten(0, 1), known.mean(0)
        known -= mean
        ridge = _RIDGE * len(known) * torch.eye(known.shape[1])
        slopes = torch.linalg.solve(known.T @ known + ridge, known.T @ wanted)
        offset = wanted.mean(0) - mean @ slopes

        common = slice(self.shape.shortlist)
        outputs = self.output_features[common].float()
        metric = outputs.T.cov(correction=0, aweights=mass[common].sqrt())
        root = torch.linalg.cholesky(metric + 1e-4 * metric.diag().mean() * torch.eye(len(metric)))
        fitted = (known[::4] @ slopes + wanted.mean(0)) @ root
        energies, axes = torch.linalg.eigh(fitted.T @ fitted / len(fitted))
        energies, axes = energies[-self.shape.width :].clamp(min=1e-6), axes[:, -self.shape.width :]
        # Each axis's size is split evenly between the way in and the way out.
        sizes = (
            energies**0.25
            * energies.sqrt().mean().sqrt()
            * (len(energies) / self.shape.width) ** 0.5
        )
        turn = torch.linalg.qr(torch.randn(self.shape.width, len(energies)))[0].T
        inward, hidden = root @ axes / sizes @ turn, self.shape.hidden_size
        self.read_state.weight.copy_((slopes[:hidden] @ inward).T)
        self.read_state.bias.copy_(offset @ inward)
        self.read_token.weight.copy_((slopes[hidden:] @ inward).T)
        self.write_token.weight.copy_((torch.linalg.solve(root.T, axes) * sizes @ turn).T)
        for layer in (self.before.contract, self.merge, self.after.contract, self.point):
            layer.weight.mul_(0.1)

    def _start_as_a_copier(self) -> None:
        """Half of the heads, and the copies, prefer long matches. The others prefer recent text."""
        half, by_match = self.shape.heads // 2, torch.tensor([0.0, 3, 0, 4, 0, 3, 0, 5])
        self.match[:, :half], self.match[:, -1] = by_match[:, None], by_match - 3
        self.recency[:half] = torch.linspace(0, 0.6, half)
        self.recency[half:-1] = torch.linspace(0, 1.5, self.shape.heads - half)
