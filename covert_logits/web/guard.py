"""What every request passes first: its token, the response's headers, and a quiet last resort."""

import logging
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .failures import Refusal, kind_and_place
from .tokens import Tokens

OPEN_PATHS = ("/", "/health")
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
_NO_TOKEN = Refusal(
    HTTPStatus.UNAUTHORIZED, 'This needs a valid token, sent as "Authorization: Bearer TOKEN".'
)
_log = logging.getLogger(__name__)


class Guard:
    """It stands before the routes, so a new one is closed, and no body is read without a token."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        scope["user"] = self._tokens.user_of(token.strip()) if scheme.lower() == "bearer" else None
        is_open = scope["path"] in OPEN_PATHS and scope["method"] in ("GET", "HEAD")
        app = self._app if scope["user"] or is_open else response_of(_NO_TOKEN)
        try:
            await app(scope, receive, send_with_headers)
        except Exception as error:  # the server would log its message
            _log.error("Unexpected %s.", kind_and_place(error))


def response_of(refusal: Refusal) -> Response:
    response = JSONResponse({"detail": refusal.message}, refusal.status)
    if refusal.retry_after is not None:
        response.headers["retry-after"] = str(refusal.retry_after)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response.headers["www-authenticate"] = "Bearer"
    return response
