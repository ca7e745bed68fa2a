"""From a model's log-probabilities to those of the sampler, whose settings may be unknown."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Reals
from ...errors import CovertLogitsError

_TEMPERATURES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15, 1.3, 1.5)
_TOP_PS = (0.5, 0.7, 0.8, 0.9, 0.95, 1.0)
_FITTED_POSITIONS = 512
_STATED_ODDS = 3.0  # in nats: what the text needs to overrule a stated setting
_OUTSIDE_NUCLEUS = 0.02  # rounding moves the cut-off, so a token past it is only unlikely

Settings = tuple[float, float]  # temperature and top-p


@dataclass(frozen=True)
class StatedSettings:
    """What the reader believes about the sampler. None stands for unknown."""

    temperature: float | None = None
    top_p: float | None = None
    lookahead: str | None = None  # in words. An assistant that states one is a `Replayer`.

    def __post_init__(self) -> None:
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise CovertLogitsError(f"temperature must be above 0, not {self.temperature}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise CovertLogitsError(f"top_p must be above 0 and at most 1, not {self.top_p}.")


class Distribution(NamedTuple):
    own: Reals  # [positions]
    top: Reals  # [positions, count]


def sampled(own: Reals, top: Reals, temperature: float, top_p: float) -> Distribution:
    """The tokens that aren't listed are taken to be a third as likely as the last that is."""
    best, unlisted = top[:, :1], np.maximum(1 - np.exp(top).sum(1, keepdims=True), 0)
    typical = top[:, -1:] - math.log(3)
    rest = unlisted * np.exp((typical - best) / temperature - typical)
    masses = np.exp((top - best) / temperature)
    own_mass = np.exp(np.minimum(own[:, None] - best, 0) / temperature)
    nucleus = top_p * (masses.sum(1, keepdims=True) + rest)

    def kept(mass: Reals, likelier: Reals) -> Reals:
        return np.where(likelier < nucleus, mass, mass * _OUTSIDE_NUCLEUS)

    listed = masses.sum(1, keepdims=True)
    own_mass = kept(own_mass, (masses * (top > own[:, None])).sum(1, keepdims=True))
    masses = kept(masses, masses.cumsum(1) - masses)
    total = masses.sum(1, keepdims=True) + kept(rest, listed)
    return Distribution(np.minimum(own_mass / total, 1)[:, 0], masses / total)


def possible(chances: Reals, settings: Settings) -> Flags:
    """Whether tokens with these chances from `sampled` may be inside the nucleus."""
    return chances > _OUTSIDE_NUCLEUS * (1 - settings[1])


def fitted(own: Reals, top: Reals, stated: StatedSettings) -> Settings:
    """The temperature and top-p under which the text is likeliest, with its prompt."""
    own, top = own[:_FITTED_POSITIONS], top[:_FITTED_POSITIONS]

    def merit(settings: Settings) -> float:
        believed = (settings[0] == stated.temperature) + (settings[1] == stated.top_p)
        chances = sampled(own, top, *settings).own
        return float(np.log(chances + 1e-4).sum()) + _STATED_ODDS * believed

    temperatures = {*_TEMPERATURES, stated.temperature or 1.0}
    return max(itertools.product(temperatures, {*_TOP_PS, stated.top_p or 1.0}), key=merit)


def cautious(stated: StatedSettings) -> Settings:
    """Without the prompt the model is unsure anyway, and extreme settings only mislead."""
    return min(max(stated.temperature or 0.7, 0.6), 0.9), max(stated.top_p or 0.95, 0.9)
