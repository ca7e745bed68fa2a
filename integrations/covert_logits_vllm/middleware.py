"""Carries the caller to the engine's frontend, and its decision back before a stream begins."""

import asyncio
import secrets
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from vllm import envs
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware


@dataclass
class Visit:
    """One HTTP request."""

    route: str | None = None
    caller: str | None = None
    authenticated: bool = True
    id: str = field(default_factory=lambda: secrets.token_hex(12))  # no client can choose this one
    admitted: bool = False
    refusal: Exception | None = None
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    headers: dict[bytes, bytes] = field(default_factory=dict)  # to add to the response

    def admit(self, *, has_rows: bool, floor: str | None) -> None:
        if has_rows:
            self.headers[b"x-covert-id"] = self.id.encode()
        if floor:
            self.headers[b"x-covert-floor"] = floor.encode()
        self.admitted = True
        self.decided.set()

    def refuse(self, error: Exception) -> None:
        self.refusal = error
        self.decided.set()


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
            route=scope["path"].removeprefix(scope.get("root_path", "")),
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
            if held[0]["type"] == "http.response.start":
                held[0] = held[0] | {"headers": [*held[0]["headers"], *visit.headers.items()]}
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
