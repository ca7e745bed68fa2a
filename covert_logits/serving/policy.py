"""What a request may do under the operator's settings, and which payload it gets."""

from http import HTTPStatus
from typing import NamedTuple

from ..errors import CovertLogitsError, PayloadError
from ..format.key import MAKE_ANOTHER_KEY, Key
from ..format.payloads import parse_payload
from .ledger import Entry
from .settings import MODES, ServerSettings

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
    choices: int = 1
    only_reads: bool = False  # its client gets no token of the model's choosing
    floor: str | None = None  # the settings that were raised
    covert_id: str | None = None


def repeat_refusal() -> RefusalError:
    return RefusalError(f"This would repeat a {PAYLOAD_FIELD}. {MAKE_ANOTHER_KEY}")


def entries_for(request: Request, settings: ServerSettings) -> list[Entry]:
    """The request's rows: none, one, or one for each choice. Or else `RefusalError`."""
    caller = request.caller or None
    if not request.authenticated:
        raise RefusalError("Unauthorized", HTTPStatus.UNAUTHORIZED)
    if request.only_reads:
        return []
    if request.obstacle and not settings.allow_unmarked:
        raise RefusalError(
            f"This server marks its output, and {request.obstacle} can't carry the mark. "
            "Use plain sampling, with a temperature above 0."
        )
    per_caller = settings.payload == "caller"
    if (per_caller and not caller) or len(caller or "") > MAX_LABEL:
        raise RefusalError(
            f"The {settings.caller_header} header needs 1 to {MAX_LABEL} characters."
        )
    labels = _label(request.request_id), _label(request.model), caller and _label(caller)
    entry = Entry(*labels, floor=request.floor, covert_id=request.covert_id)
    if request.obstacle:
        return [entry]
    unique = settings.key.unique_payloads
    entry = entry._replace(mode=settings.payload if settings.payload in MODES else "fixed")
    if entry.mode in ("record", "caller"):
        choices = range(request.choices) if unique and request.choices > 1 else [None]
        return [entry._replace(choice=index) for index in choices]
    if entry.mode == "fixed":
        return [entry._replace(payload=int(settings.payload))]
    if unique and request.choices > 1:
        raise repeat_refusal()
    return [
        entry._replace(payload=_checked(request.asked_payload, settings.key), must_be_new=unique)
    ]


class OfflinePolicy:
    """For an engine with no ledger. It knows of the payloads that it gave out itself."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self._given: set[int | None] = set()

    def payloads_for(self, request: Request) -> list[int | None]:
        entries = entries_for(request, self.settings)
        new = [entry.payload for entry in entries if entry.must_be_new]
        if not self._given.isdisjoint(new):
            raise repeat_refusal()
        self._given.update(new)
        return [entry.payload for entry in entries]


def _label(text: str) -> str:
    """Clients choose these, and one that a database can't store would fail its whole batch."""
    return text[:MAX_LABEL].replace("\0", "?").encode(errors="replace").decode()


def _checked(payload: object, key: Key) -> int:
    if payload is None and key.payload_bits:
        raise RefusalError(f"Each request needs {PAYLOAD_FIELD} in vllm_xargs (or extra_args).")
    try:
        # Strings carry payloads past the 64 bits of an engine's integers.
        parsed = parse_payload(payload, PAYLOAD_FIELD) if isinstance(payload, str) else payload
        return key.checked_payload(parsed)
    except PayloadError as error:
        raise RefusalError(str(error)) from None
