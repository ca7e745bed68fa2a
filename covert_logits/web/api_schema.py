"""The OpenAPI schema's bodies. The routes parse their own, so FastAPI can't infer them."""

import json
from importlib.resources import files

from fastapi import FastAPI

from .signed_reports import VERDICTS_BY_RANK

Schema = dict[str, object]

_STRING: Schema = {"type": "string"}
_FILE: Schema = {"type": "string", "format": "binary"}
_RECORD: Schema = {"$ref": "#/components/schemas/Record"}
_REFUSALS = {
    "401": "The token is missing or unknown",
    "408": "The upload stopped",
    "413": "The request is too large",
    "422": "The body isn't what this route takes",
    "429": "The token's rate limit is reached; see Retry-After",
    "503": "The ledger, the assistant, the audit log or a worker is unavailable; see Retry-After",
}


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": properties}


def _operation(takes: dict[str, Schema], gives: dict[str, Schema]) -> Schema:
    def content(schemas: dict[str, Schema]) -> Schema:
        return {"content": {media: {"schema": schema} for media, schema in schemas.items()}}

    refusal = content({"application/json": _object("detail", detail=_STRING)})
    responses = {status: {"description": why, **refusal} for status, why in _REFUSALS.items()}
    return {
        "requestBody": {"required": True, **content(takes)},
        "responses": {"200": content(gives), **responses},
    }


_PROMPT: Schema = {
    "description": "A question or chat messages, for a service with an assistant",
    "anyOf": [_STRING, {"type": "array", "items": {"type": "object"}}],
}
_SUBMISSION = {
    "application/json": _object("text", text=_STRING, prompt=_PROMPT),
    "multipart/form-data": _object(
        file={"type": "array", "items": _FILE}, text=_STRING, prompt=_STRING
    ),
}
_BUNDLE = _object(
    "verdict",
    "records",
    "signature",
    verdict={"enum": list(VERDICTS_BY_RANK)},
    records={"type": "array", "items": _RECORD},
    signature=_object("algorithm", "value", algorithm=_STRING, value=_STRING),
)
_CHECKED = _object(
    "authentic",
    "message",
    "report",
    authentic={"type": "boolean"},
    message=_STRING,
    report={"type": ["string", "null"]},
)

HEALTH: Schema = {"security": []}
DETECT = _operation(_SUBMISSION, {"application/json": {"oneOf": [_RECORD, _BUNDLE]}})
REPORT = _operation(_SUBMISSION, {"application/x-ndjson": _STRING})
VERIFY = _operation(
    {"application/octet-stream": _FILE, "multipart/form-data": _object("file", file=_FILE)},
    {"application/json": _CHECKED},
)


def complete(app: FastAPI) -> None:
    """Call it once all routes are there."""
    record = json.loads(files("covert_logits.reports").joinpath("schema.json").read_text("utf-8"))
    schema: Schema = app.openapi() | {"security": [{"token": []}]}
    schema["components"] = {
        "schemas": {"Record": record},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    app.openapi = lambda: schema  # type: ignore[method-assign]
