"""What a request may do under the operator's settings, and which payload it gets."""

from http import HTTPStatus
from typing import NamedTuple

from ..errors import CovertLogitsError, PayloadError
from ..format.key import Key
from ..format.payloads import parse_payload
from .ledger import Entry
from .settings import ServerSettings

PAYLOAD_FIELD = "covert_payload"
MAX_LABEL = 256


class RefusalError(CovertLogitsError):
    """A request isn't served. The message and the status are for its client."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class Request(NamedTuple):
    """What an engine's adapter knows of a request."""

    request_id: str = ""
    model: str = ""
    caller: str | None = None
    authenticated: bool = True
    obstacle: str | None = None  # why it can't carry the mark
    asked_payload: object = None  # its PAYLOAD_FIELD


def entry_for(request: Request, settings: ServerSettings) -> Entry:
    """The request's row, or `RefusalError`."""
    caller = request.caller or None
    if not request.authenticated:
        raise RefusalError("Unauthorized", HTTPStatus.UNAUTHORIZED)
    if request.obstacle and not settings.allow_unmarked:
        raise RefusalError(
            f"This server marks its output, and {request.obstacle} can't carry the mark. "
            "Use plain sampling."
        )
    per_caller = settings.payload == "caller"
    if (per_caller and not caller) or len(caller or "") > MAX_LABEL:
        raise RefusalError(
            f"The {settings.caller_header} header needs 1 to {MAX_LABEL} characters."
        )
    # Clients can choose request ids, and JSON can hold text that isn't valid Unicode.
    request_id = request.request_id[:MAX_LABEL].encode(errors="replace").decode()
    entry = Entry(request_id, request.model, caller)
    if request.obstacle:
        return entry
    if settings.payload in ("record", "caller"):
        return entry._replace(numbered=True, per_caller=per_caller)
    if settings.payload == "request":
        return entry._replace(payload=_checked(request.asked_payload, settings.key))
    return entry._replace(payload=int(settings.payload))


def _checked(payload: object, key: Key) -> int:
    if payload is None and key.payload_bits:
        raise RefusalError(f"Each request needs {PAYLOAD_FIELD} in vllm_xargs (or extra_args).")
    try:
        # Strings carry payloads past the 64 bits of an engine's integers.
        parsed = parse_payload(payload, PAYLOAD_FIELD) if isinstance(payload, str) else payload
        return key.checked_payload(parsed)
    except PayloadError as error:
        raise RefusalError(str(error)) from None
