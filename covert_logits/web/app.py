"""The routes."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse

from ..errors import InputError
from ..version import __version__
from . import api_schema, pages, signed_reports, submission
from .caps import READER_MEMORY
from .confinement import memory_capped
from .desk import Desk
from .failures import Refusal, refusal_of
from .guard import response_of
from .lanes import Lane, Lanes
from .lookups import Lookup, Rules
from .pool import Clock
from .rates import RateLimit
from .worker import Result, TaskFailed


def create_app(rules: Rules, lanes: Lanes, *, takes_prompts: bool) -> FastAPI:
    """It relies on `Guard` for `request.user`."""
    app = FastAPI(
        title="covert-logits",
        version=__version__,
        docs_url=None,  # both viewers load from a CDN
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"exclude": lambda scope: True, "auto_configure": False},  # it can export bodies
        exception_handlers=dict.fromkeys((Refusal, InputError, Exception), _refused),
    )
    caps, signer, sign_in = rules.caps, rules.signer, pages.sign_in_page()
    verifications = RateLimit(caps)  # apart, so that they use up no lookups

    async def apart(lane: Lane, task: Callable[[], Result], what: str) -> Result:
        """For work whose cost a client chooses."""
        try:
            return await lane.run(partial(_capped, task), Clock(caps.file_seconds))
        except TaskFailed as failure:
            raise InputError(f"{what} {failure.args[0]}. Send less at once.") from None

    async def received(request: Request, lane: Lane) -> submission.Submission:
        if submission.is_form(request):
            return await submission.from_form(request, caps.upload_mib)
        body = await submission.body_of(request, caps.upload_mib)
        return await apart(lane, partial(submission.from_json, body), "Reading the JSON")

    async def admitted(request: Request) -> AsyncIterator[Lookup]:
        rules.rates.charge(request.user)
        given = None
        if submission.is_short_json(request):
            given = submission.from_json(await submission.body_of(request, caps.upload_mib))
        short = given is not None and submission.is_prose(given.uploads[0])
        async with lanes.enter(request.user, short=short) as lane:
            given = given or await received(request, lane)
            if given.prompt is not None and not takes_prompts:
                raise InputError("This service has no assistant, so it can't use a prompt.")
            yield Lookup(rules, lane, request.user, request.client and request.client.host, given)

    @app.get("/", include_in_schema=False)
    async def sign_in_page() -> Response:
        return HTMLResponse(sign_in.html, headers={"content-security-policy": sign_in.policy})

    @app.get("/pages", include_in_schema=False)
    async def signed_in_pages(request: Request) -> Response:
        return HTMLResponse(pages.signed_in_pages(request.user, caps, takes_prompts))

    @app.head("/health", include_in_schema=False)
    @app.get("/health", openapi_extra=api_schema.HEALTH)
    async def health() -> dict[str, str]:
        """Whether the server is up. It needs no token."""
        return {"status": "ok"}

    @app.get("/v1/public-key", response_class=PlainTextResponse)
    async def public_key() -> Response:
        """The key that checks this service's signatures, for `covert-logits verify`."""
        return PlainTextResponse(signed_reports.public_pem(signer))

    @app.post("/v1/detect", openapi_extra=api_schema.DETECT)
    async def detect(request: Request, lookup: Annotated[Lookup, Depends(admitted)]) -> Response:
        """Look for a mark. One text gives its signed record, and several give a signed bundle."""
        async for _ in lookup.steps():
            if await request.is_disconnected():
                raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "The client has left.")
        return _json(lookup.answer())

    @app.post("/v1/report", openapi_extra=api_schema.REPORT, response_class=StreamingResponse)
    async def report(lookup: Annotated[Lookup, Depends(admitted)]) -> Response:
        """The same lookup as lines of JSON: its progress, and then a report or a refusal."""

        async def events() -> AsyncIterator[Mapping[str, object]]:
            try:
                async for progress in lookup.steps():
                    yield progress
                findings = signed_reports.with_texts_that_fit(lookup.findings)
                render = partial(signed_reports.rendered, findings)
                fragment, page = await apart(lookup.lane, render, "Writing the report")
            except (Refusal, InputError) as error:
                refusal = refusal_of(error)
                yield {
                    "status": refusal.status,
                    "detail": refusal.message,
                    "retry_after": refusal.retry_after,
                }
                return
            answer = lookup.answer()
            # The answer is a string, since a browser would round its large numbers.
            yield {
                "report": fragment,
                "signed_page": signed_reports.sealed(page, answer, signer),
                "signed_json": json.dumps(answer) + "\n",
            }

        lines = (json.dumps(event) + "\n" async for event in events())
        unbuffered = {"x-accel-buffering": "no"}  # for nginx
        return StreamingResponse(lines, headers=unbuffered, media_type="application/x-ndjson")

    @app.post("/v1/verify", openapi_extra=api_schema.VERIFY)
    async def verify(request: Request) -> Response:
        """Check a signed page, record or bundle, sent as the body or as a form's one file."""
        verifications.charge(request.user)
        async with lanes.enter(request.user, short=False) as lane:
            data = await submission.one_file(request, caps.upload_mib)
            check = partial(signed_reports.check, data, signer.public_key_hex)
            return _json(await apart(lane, check, "Checking the file"))

    api_schema.complete(app)
    return app


async def _refused(request: Request, error: Exception) -> Response:
    return response_of(refusal_of(error))


def _json(value: Mapping[str, object]) -> Response:
    """As `detect --json` prints it."""
    return Response(json.dumps(value) + "\n", media_type="application/json")


def _capped(task: Callable[[], Result], desk: Desk) -> Result:
    with memory_capped(READER_MEMORY):
        return task()
