"""A plan as a table, as JSON and as a plot. Needs matplotlib."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from .capacity import LONGEST, Recovery

CHANCES = (0.5, 0.9, 0.99)
KEY_ALONE, WITH_MODEL = "key alone", "with the model"


class Forecast(NamedTuple):
    """For one way of marking, and one reader. Entropy and evidence are in bits a token."""

    entropy: float
    evidence: float
    recovery: Recovery

    def as_fields(self) -> dict[str, object]:
        return {
            "entropy_bits_per_token": self.entropy,
            "evidence_bits_per_token": self.evidence,
            "tokens_needed": {str(chance): self.recovery.tokens_for(chance) for chance in CHANCES},
        }


@dataclass(frozen=True)
class Plan:
    payload_bits: int
    alpha: float
    sampled_length: int
    forecasts: dict[str, dict[str, Forecast]]  # by way of marking, then by reader

    def as_json(self) -> str:
        rows = {
            name: readers[KEY_ALONE].as_fields() | {"with_model": readers[WITH_MODEL].as_fields()}
            for name, readers in self.forecasts.items()
        }
        return json.dumps(rows)

    def as_table(self) -> str:
        """Lengths that are extrapolated have a star."""
        entropy = np.mean([one.entropy for one in self._rows.values()])
        lines = [
            f"Entropy: {entropy:.2f} bits a token, the ceiling for any amount of lookahead.",
            f"Tokens needed for {self._title}:\n",
            f"{'':36}{'evidence a token':>18}" + "".join(f"{chance:>10.0%}" for chance in CHANCES),
        ]
        for name, one in self._rows.items():
            cells = (
                f">{LONGEST}" if n is None else f"{n}{'*' if n > self.sampled_length else ''}"
                for n in map(one.recovery.tokens_for, CHANCES)
            )
            lines.append(f"{name:36}{one.evidence:18.3f}" + "".join(f"{c:>10}" for c in cells))
        return "\n".join(lines)

    def save_plot(self, path: Path) -> None:
        figure = Figure(figsize=(6.5, 4), layout="constrained")
        axes, longest = figure.subplots(), 0
        for name, (*_, curve) in self._rows.items():
            axes.plot(curve.lengths, 100 * curve.chances, label=name)
            longest = max(longest, curve.tokens_for(0.95) or curve.tokens_for(0.5) or LONGEST)
        axes.set(xlim=(0, 1.5 * longest), title=self._title)
        axes.set(xlabel="Tokens", ylabel="Predicted recovery, %")
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(path, dpi=130)

    @property
    def _rows(self) -> dict[str, Forecast]:
        return {
            f"{name}, {reader}": one
            for name, readers in self.forecasts.items()
            for reader, one in readers.items()
        }

    @property
    def _title(self) -> str:
        return f"{self.payload_bits} bits at alpha {self.alpha:g}"
