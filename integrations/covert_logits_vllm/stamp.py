"""What the frontend tells the sampler about a request, inside its `SamplingParams`."""

import copy
import secrets
from collections.abc import Sequence
from typing import Any

from covert_logits import Key
from covert_logits.format.message import ResponseMark

STAMP = "covert_stamp"


def stamped(params: Any, payloads: Sequence[int | None]) -> Any:
    """A copy of `params` with a payload for each choice, or one for all, or none: unmarked."""
    params = copy.copy(params)
    stamp: dict[str, Any] = {}
    if payloads and payloads[0] is not None:
        seed = secrets.randbits(62) if params.seed is None else params.seed
        stamp = {"payloads": list(map(str, payloads)), "seed": seed}
        if params.n > 1:
            params.seed = seed  # vLLM adds each choice's index, which tells the choices apart
    params.extra_args = {**(params.extra_args or {}), STAMP: stamp}
    return params


def stamp_of(params: Any) -> dict[str, Any] | None:
    """Clients can't forge one: `vllm_xargs` takes no nested objects, and `stamped` overwrites."""
    stamp = (params.extra_args or {}).get(STAMP)
    return stamp if isinstance(stamp, dict) else None


def mark_of(params: Any, key: Key, choice: int = 0) -> ResponseMark | None:
    if not (stamp := stamp_of(params)):
        return None
    choice += 0 if params.seed is None else params.seed - stamp["seed"]
    payload = stamp["payloads"][choice if len(stamp["payloads"]) > 1 else 0]
    return ResponseMark.seeded(key, int(payload), stamp["seed"], choice)
