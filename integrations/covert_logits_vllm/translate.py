"""vLLM's requests and errors in the core's terms, and back."""

import copy
import re
from http import HTTPStatus
from typing import Any

from vllm.exceptions import GracefulHTTPError, VLLMValidationError

from covert_logits.pick.obstacles import find_obstacle
from covert_logits.serving.floor import Floor, Sampling
from covert_logits.serving.policy import PAYLOAD_FIELD, RefusalError, Request

# These show their clients probabilities, and never the token that was drawn.
SCORING_ROUTES = ("/generative_scoring", "/v1/decisions", "/v1/systemone")
SPEECH_ROUTES = ("/v1/audio/transcriptions", "/v1/audio/translations")
RESPONSES_ROUTE = "/v1/responses"
CANARY_ID = "vllm-snapshot-canary"


def request_of(params: Any, floor: Floor, *, only_reads: bool = False) -> tuple[Request, Any]:
    """What `SamplingParams` ask for, and the ones to sample with."""
    if only_reads or (
        params.prompt_logprobs is not None
        and params.max_tokens == 1
        and len(params.allowed_token_ids or ()) == 1
    ):
        return Request(only_reads=True), params
    sampling, raised = floor.lift(Sampling(*(getattr(params, name) for name in Sampling._fields)))
    if raised:
        params = copy.copy(params)
        vars(params).pop("sampling_type", None)  # it is cached
        for name, value in sampling._asdict().items():
            setattr(params, name, value)
    found = find_obstacle(temperature=params.temperature, top_k=params.top_k, min_p=params.min_p)
    replay = "trace_decode_token_ids" if params.trace_decode_token_ids else None
    request = Request(
        obstacle=found.cause if found else replay,
        asked_payload=(params.extra_args or {}).get(PAYLOAD_FIELD),
        choices=params.n,
        floor=raised,
    )
    return request, params


def token_is_unseen(params: Any, route: str | None, request_id: str, *, prefills: bool) -> bool:
    """Whether vLLM draws one token for its own ends. The same settings from a client don't count.

    `route` is None outside HTTP, and `prefills` says that the server only prefills for others.
    """
    transfer = (params.extra_args or {}).get("kv_transfer_params")
    return params.max_tokens == 1 and (
        route in SCORING_ROUTES
        or (route in SPEECH_ROUTES and bool(params.allowed_token_ids))  # it picks the language
        or (route is None and request_id == CANARY_ID)
        or (prefills and isinstance(transfer, dict) and bool(transfer.get("do_remote_decode")))
    )


def response_id(request_id: str, route: str | None) -> str:
    """The Responses API numbers the turns between its tool calls."""
    return re.sub(r"_\d+$", "", request_id) if route == RESPONSES_ROUTE else request_id


def as_vllm_error(refusal: RefusalError) -> Exception:
    error: Exception = (
        VLLMValidationError(str(refusal))
        if refusal.status == HTTPStatus.BAD_REQUEST
        else GracefulHTTPError(str(refusal), refusal.status)
    )
    return error
