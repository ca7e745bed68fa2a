"""Carries the caller to the engine's frontend, and a refusal back before a stream begins."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from vllm import envs
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware


@dataclass
class Visit:
    """One HTTP request."""

    caller: str | None = None
    authenticated: bool = True
    admitted: bool = False
    refusal: Exception | None = None


current_visit: ContextVar[Visit] = ContextVar("covert_logits_visit")


class CovertMiddleware:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self._app(scope, receive, send)
            return
        args, headers = scope["app"].state.args, Headers(scope=scope)
        # --api-key leaves some generating routes open, such as /invocations.
        keys = [key for key in args.api_key or [envs.VLLM_API_KEY] if key]
        visit = Visit(
            caller=headers.get(args.covert_caller_header) if args.covert_caller_header else None,
            authenticated=not keys or AuthenticationMiddleware(None, keys).verify_token(headers),
        )
        held: list[Any] = []

        async def send_once_admitted(message: Any) -> None:
            """vLLM starts a stream with status 200 before it hands the request to the engine."""
            if message["type"] == "http.response.start":
                holding = "text/event-stream" in Headers(raw=message["headers"]).get(
                    "content-type", ""
                )
            else:
                holding = bool(held) and message.get("more_body", False)
            held.append(message)
            if not visit.admitted and (holding or visit.refusal):
                return
            while held:
                await send(held.pop(0))

        token = current_visit.set(visit)
        try:
            await self._app(
                scope, receive, send_once_admitted if scope.get("method") == "POST" else send
            )
        except Exception:
            if not (held and visit.refusal):
                raise
        finally:
            current_visit.reset(token)
        if held and visit.refusal:
            body = create_error_response(visit.refusal)
            await JSONResponse(body.model_dump(), body.error.code)(scope, receive, send)
