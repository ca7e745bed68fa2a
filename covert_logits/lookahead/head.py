"""A small network that predicts the token after a candidate, and its file format."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..errors import CovertLogitsError
from .heads.copying import CopyingNetwork
from .heads.parts import HeadShape, Network
from .heads.recalling import RecallingNetwork

FORMAT = "covert-logits-heads"
_NETWORKS: dict[str, type[Network]] = {"1": RecallingNetwork, "2": CopyingNetwork}
_PROBES = 4
_PROBE_LOGIT = 2.0  # large beside the rounding of a bias, and small beside a cap on logits
_MOST_DIFFERENCE = 0.015


class Head(nn.Module):
    sharpness: Tensor  # fitted on held-out prompts, so that probabilities are calibrated

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.shape = network, network.shape
        self.register_buffer("sharpness", torch.ones(()))

    @torch.no_grad()
    def require_model(
        self, logits_of: Callable[[Tensor], Tensor], hidden_size: int, name: str
    ) -> None:
        """Names can differ between copies of a model, so its output layer decides, within rounding.

        `logits_of` gets states [count, hidden_size], with this head's device and dtype, and returns
        [count, vocabulary]. It may add a bias, scale the logits or cap them.
        """
        if hidden_size != self.shape.hidden_size or not self._has_output_layer(logits_of):
            raise CovertLogitsError(
                f"These heads were trained for {self.shape.model_name}, not for {name}. "
                f"Run `covert-logits train-heads {name}`."
            )

    def _has_output_layer(self, logits_of: Callable[[Tensor], Tensor]) -> bool:
        weights = self.network.unembedding.float().cpu()
        tokens = self.network.token_of[: len(weights)].cpu()
        states = torch.randn(_PROBES, weights.shape[1], generator=torch.Generator().manual_seed(0))
        states = (states * (_PROBE_LOGIT / (states @ weights.T).std())).to(self.sharpness)
        logits = logits_of(torch.cat([states, -states])).float().cpu()
        if tokens.max() >= logits.shape[1]:
            return False
        ours = states.float().cpu() @ weights.T
        theirs = logits[:_PROBES, tokens] - logits[_PROBES:, tokens]
        return bool((ours / ours.norm() - theirs / theirs.norm()).norm() <= _MOST_DIFFERENCE)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, whole or not at all."""
        (version,) = (name for name, kind in _NETWORKS.items() if type(self.network) is kind)
        metadata = {"format": FORMAT, "version": version, "shape": json.dumps(asdict(self.shape))}
        partial = Path(f"{path}.partial")
        save_file(self.network.state_dict() | {"sharpness": self.sharpness}, partial, metadata)
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Head":
        """Read a file from `save` or `covert-logits train-heads`, ready for inference."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FORMAT or metadata.get("version") not in _NETWORKS:
                    raise CovertLogitsError(f"{path} holds no heads that this release can read.")
                head = cls(
                    _NETWORKS[metadata["version"]](HeadShape(**json.loads(metadata["shape"])))
                )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except OSError as error:
            raise CovertLogitsError(f"Can't read the heads file: {error}.") from error
        except SafetensorError as error:
            raise CovertLogitsError(f"{path} is no heads file, or is damaged: {error}.") from error
        head.sharpness.copy_(tensors.pop("sharpness"))
        head.network.load_state_dict(tensors)
        return head.eval().requires_grad_(False)
