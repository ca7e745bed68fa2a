"""The operator's choices. vLLM logs and serves them, so they hold the key's path, never the key."""

import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from covert_logits import CovertLogitsError, Key, KeyFileError

NAME = "covert_logits"
PROCESSOR = "covert_logits_vllm.processor:CovertProcessor"
MODES = ("record", "caller", "request")
_CREDENTIAL_HEADERS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}


@dataclass(frozen=True)
class Settings:
    key_path: str
    key_id: str
    payload: str  # one of MODES, or a fixed number
    ledger: str
    caller_header: str | None
    replica: int
    replicas: int
    allow_unmarked: bool
    lookahead: str | None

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
    ) -> "Settings":
        key, path = Key.load(key_path), Path(key_path).absolute()
        payload = payload or ("record" if key.payload_bits else "0")
        if payload not in MODES:
            payload = str(key.checked_payload(parse_number(payload, "--covert-payload")))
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
            key_path=str(path),
            key_id=key.key_id,
            payload=payload,
            ledger=str(Path(ledger).absolute() if ledger else path.with_name("ledger.sqlite")),
            caller_header=caller_header,
            replica=int(index),
            replicas=int(count),
            allow_unmarked=allow_unmarked,
            lookahead=str(Path(lookahead).absolute()) if lookahead else None,
        )

    @classmethod
    def of(cls, vllm_config: Any) -> "Settings | None":
        extra = vllm_config.additional_config
        return cls(**extra[NAME]) if isinstance(extra, dict) and NAME in extra else None

    def as_config(self) -> dict[str, Any]:
        return {NAME: asdict(self)}

    @cached_property
    def key(self) -> Key:
        key = Key.load(self.key_path)
        if key.key_id != self.key_id:
            raise KeyFileError(f"{self.key_path} is not the key that the server was started with.")
        return key

    @property
    def numbers(self) -> range:
        size = (1 << self.key.payload_bits) // self.replicas
        return range(self.replica * size, (self.replica + 1) * size)


def parse_number(value: Any, name: str) -> Any:
    """Strings carry payloads past the 64 bits of vLLM's integers."""
    try:
        return int(value, 0) if isinstance(value, str) else value
    except ValueError:
        raise CovertLogitsError(f"{name} must be a decimal or 0x number.") from None
