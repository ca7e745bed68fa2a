"""What the frontend tells the sampler about a request, inside its `SamplingParams`."""

import copy
import secrets
from typing import Any

from vllm.exceptions import VLLMValidationError

from covert_logits import CovertLogitsError, Key
from covert_logits.message import Mark

from .settings import Settings, parse_number

STAMP, PAYLOAD = "covert_stamp", "covert_payload"


def obstacle(params: Any) -> str | None:
    """Why these sampling parameters leave the mark no choice, if they don't."""
    causes = {
        "temperature 0 (greedy decoding)": params.temperature == 0,
        "top_k=1": params.top_k == 1,
        "min_p=1": params.min_p >= 1,
        "trace_decode_token_ids": bool(params.trace_decode_token_ids),
    }
    return next((cause for cause, applies in causes.items() if applies), None)


def require_allowed(cause: str | None, settings: Settings) -> None:
    if cause and not settings.allow_unmarked:
        raise VLLMValidationError(
            f"This server marks its output, and {cause} can't carry the mark. Use plain sampling."
        )


def given_payload(params: Any, settings: Settings) -> int | None:
    """None where the ledger gives out the numbers."""
    if settings.payload in ("record", "caller"):
        return None
    if settings.payload != "request":
        return int(settings.payload)
    value = (params.extra_args or {}).get(PAYLOAD)
    if value is None and settings.key.payload_bits:
        raise VLLMValidationError(f"Each request needs {PAYLOAD} in vllm_xargs (or extra_args).")
    try:
        return settings.key.checked_payload(parse_number(value, PAYLOAD))
    except CovertLogitsError as error:
        raise VLLMValidationError(str(error)) from None


def stamped(params: Any, payload: int | None) -> Any:
    """A copy of `params` that will be marked with `payload`, or left unmarked by None."""
    params = copy.copy(params)
    stamp: dict[str, Any] = {}
    if payload is not None:
        seed = secrets.randbits(62) if params.seed is None else params.seed
        # The cut-offs move into the stamp, or vLLM would sort the one-hot row to apply them again.
        cutoffs = [params.top_k, params.top_p, params.min_p]
        params.top_k, params.top_p, params.min_p = 0, 1.0, 0.0
        stamp = {"payload": str(payload), "seed": seed, "cutoffs": cutoffs}
        if params.n > 1:
            params.seed = seed  # vLLM adds each choice's index, which tells the choices apart
    params.extra_args = {**(params.extra_args or {}), STAMP: stamp}
    return params


def stamp_of(params: Any) -> dict[str, Any] | None:
    """Clients can't forge one: `vllm_xargs` takes no nested objects, and `stamped` overwrites."""
    stamp = (params.extra_args or {}).get(STAMP)
    return stamp if isinstance(stamp, dict) else None


def mark_of(params: Any, key: Key, choice: int = 0) -> Mark | None:
    if not (stamp := stamp_of(params)):
        return None
    choice += 0 if params.seed is None else params.seed - stamp["seed"]
    return Mark.seeded(key, int(stamp["payload"]), stamp["seed"], choice)
