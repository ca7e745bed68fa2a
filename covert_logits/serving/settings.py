"""The operator's choices. An engine may log them, so they say where secrets are, and hold none."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ..environment import variable_in
from ..errors import CovertLogitsError, KeyFileError
from ..format.key import MAKE_ANOTHER_KEY, Key
from ..format.payloads import parse_payload
from .floor import Floor
from .ledger.locations import checked_location
from .ledger.numbering import replica_range

MODES = ("record", "caller", "request")
_CREDENTIAL_HEADERS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}

DRAFTS = "drafts"  # in place of a heads file


@dataclass(frozen=True)
class ServerSettings:
    key_path: str  # or env:NAME, like the ledger
    key_id: str
    payload: str  # one of MODES, or a fixed number
    ledger: str
    caller_header: str | None
    replica: int
    replicas: int
    allow_unmarked: bool
    lookahead: str | None
    floor_text: str | None
    model_name: str | None  # as clients know it

    @classmethod
    def create(
        cls,
        key_path: str | os.PathLike[str],
        *,
        payload: str | None = None,
        ledger: str | None = None,
        caller_header: str | None = None,
        replica: str | None = None,
        allow_unmarked: bool = False,
        lookahead: str | os.PathLike[str] | None = None,
        floor: str | None = None,
        model_name: str | None = None,
    ) -> Self:
        key = Key.load(key_path)
        path = None if variable_in(key_path) else Path(key_path).absolute()
        location = ledger or (path and path.with_name("ledger.sqlite"))
        if floor is not None:
            Floor.parse(floor)
        payload = payload or ("record" if key.payload_bits else "0")
        if payload not in MODES:
            payload = str(key.checked_payload(parse_payload(payload, "--covert-payload")))
        if key.unique_payloads and payload not in ("record", "request"):
            raise CovertLogitsError(f"That --covert-payload repeats a payload. {MAKE_ANOTHER_KEY}")
        if payload == "caller" and not caller_header:
            raise CovertLogitsError("--covert-payload caller needs --covert-caller-header.")
        if caller_header and caller_header.lower() in _CREDENTIAL_HEADERS:
            raise CovertLogitsError(
                f"{caller_header} holds credentials; name another caller header."
            )
        index, _, count = (replica or "0/1").partition("/")
        if not (
            index.isdecimal()
            and count.isdecimal()
            and int(index) < int(count) <= 1 << key.payload_bits
        ):
            raise CovertLogitsError("--covert-replica takes INDEX/COUNT, from 0/4 to 3/4 say.")
        return cls(
            key_path=str(path or key_path),
            key_id=key.key_id,
            payload=payload,
            ledger=checked_location(location) if location else "",
            caller_header=caller_header,
            replica=int(index),
            replicas=int(count),
            allow_unmarked=allow_unmarked,
            lookahead=_lookahead(lookahead),
            floor_text=floor,
            model_name=model_name,
        )

    @cached_property
    def floor(self) -> Floor:
        return Floor.parse(self.floor_text) if self.floor_text else Floor()

    @cached_property
    def key(self) -> Key:
        """If it is an exported one, it still needs the engine's tokenizer."""
        key = Key.load(self.key_path)
        if key.key_id != self.key_id:
            raise KeyFileError(f"{self.key_path} is not the key that the server was started with.")
        return key

    @property
    def numbers(self) -> range:
        return replica_range(self.key.payload_bits, self.replica, self.replicas)


def _lookahead(given: str | os.PathLike[str] | None) -> str | None:
    if given == DRAFTS:
        return DRAFTS
    return str(Path(given).absolute()) if given else None
