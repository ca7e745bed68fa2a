"""Sampling settings that leave the mark no choice, in any engine."""

from typing import NamedTuple

from ..errors import CannotMarkError


class Obstacle(NamedTuple):
    cause: str
    fix: str

    def error(self) -> CannotMarkError:
        return CannotMarkError(f"The mark can't be carried by {self.cause}: {self.fix}.")


BEAM_SEARCH = Obstacle("beam search", "pass num_beams=1")


def find_obstacle(
    *,
    do_sample: bool = True,
    num_beams: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
) -> Obstacle | None:
    """The first setting that rules out a draw. None stands for a setting that isn't used."""
    applies = {
        Obstacle("greedy decoding", "pass do_sample=True"): not do_sample,
        BEAM_SEARCH: (num_beams or 1) > 1,
        Obstacle("temperature 0 (greedy decoding)", "raise the temperature"): temperature == 0,
        Obstacle("top_k=1", "raise top_k"): top_k == 1,
        Obstacle("top_p=0", "raise top_p"): top_p == 0,
        Obstacle("min_p=1", "lower min_p"): (min_p or 0) >= 1,
    }
    return next((obstacle for obstacle, found in applies.items() if found), None)
