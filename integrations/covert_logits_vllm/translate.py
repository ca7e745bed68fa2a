"""vLLM's requests and errors in the core's terms, and back."""

from http import HTTPStatus
from typing import Any

from vllm.exceptions import GracefulHTTPError, VLLMValidationError

from covert_logits.pick.obstacles import find_obstacle
from covert_logits.serving.policy import PAYLOAD_FIELD, RefusalError, Request


def request_of(params: Any) -> Request:
    """What `SamplingParams` say."""
    found = find_obstacle(temperature=params.temperature, top_k=params.top_k, min_p=params.min_p)
    replay = "trace_decode_token_ids" if params.trace_decode_token_ids else None
    return Request(
        obstacle=found.cause if found else replay,
        asked_payload=(params.extra_args or {}).get(PAYLOAD_FIELD),
        choices=params.n,
        only_reads=params.prompt_logprobs is not None
        and params.max_tokens == 1
        and len(params.allowed_token_ids or ()) == 1,
    )


def as_vllm_error(refusal: RefusalError) -> Exception:
    error: Exception = (
        VLLMValidationError(str(refusal))
        if refusal.status == HTTPStatus.BAD_REQUEST
        else GracefulHTTPError(str(refusal), refusal.status)
    )
    return error
