"""The coldest sampling that a server allows, so that every response can carry the mark."""

import re
from typing import NamedTuple, Self

from ..errors import CovertLogitsError
from ..pick.obstacles import find_obstacle

_LIMITS = {"temperature": (0.01, 2.0), "top_p": (0.01, 1.0), "top_k": (2, 1 << 30)}


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 or less for none
    min_p: float = 0.0


class Floor(NamedTuple):
    """A setting of 0 sets no floor."""

    temperature: float = 0.0
    top_p: float = 0.0
    top_k: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Such as "temperature=0.7,top_p=0.9"."""
        given: dict[str, float] = {}
        for part in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*=\s*", "=", text.lower()))):
            name, _, value = part.replace("top-", "top_").partition("=")
            low, high = _LIMITS.get(name, (1, 0))
            number = r"\d+" if name == "top_k" else r"\d+\.?\d*|\.\d+"
            if name in given or not (re.fullmatch(number, value) and low <= float(value) <= high):
                raise CovertLogitsError(
                    f"--covert-floor can't take {part!r}. It takes, once each, temperature (0.01 "
                    "to 2), top_p (0.01 to 1) and top_k (from 2): temperature=0.7,top_p=0.9, say."
                )
            given[name] = float(value)
        if "temperature" not in given:
            raise CovertLogitsError("--covert-floor needs a temperature: temperature=0.7, say.")
        return cls(given["temperature"], given.get("top_p", 0.0), int(given.get("top_k", 0)))

    def lift(self, asked: Sampling) -> tuple[Sampling, str | None]:
        """The settings to sample with, and those that changed, in words.

        A greedy request is the coldest of all, whichever setting made it so.
        """
        if not self.temperature:
            return asked, None
        if find_obstacle(temperature=asked.temperature, top_k=asked.top_k, min_p=asked.min_p):
            return Sampling(self.temperature, self.top_p or 1.0, self.top_k), _words(self._asdict())
        raised = {
            name: low for name, low in self._asdict().items() if 0 < getattr(asked, name) < low
        }
        return asked._replace(**raised), _words(raised) or None


def _words(settings: dict[str, float]) -> str:
    return ",".join(f"{name}={value:g}" for name, value in settings.items() if value)
