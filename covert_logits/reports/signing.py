"""Ed25519 signatures on records, with keys in the PEM files that OpenSSL writes."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from ..errors import InputError
from ..extras import needs
from ..format.key import Key
from .record import Record

with needs("sign"):
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key, self.public_key_hex = key, key.public_key().public_bytes_raw().hex()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        if (key := _private_key(path)) is None:
            raise InputError(f"{path} is not an unencrypted Ed25519 private key in PEM form.")
        return cls(key)

    @classmethod
    def derived_from(cls, key: Key) -> Self:
        """For a service that was given none, so that its reports still check after a restart."""
        return cls(Ed25519PrivateKey.from_private_bytes(key.subkey("sign reports").tobytes()))

    def signed(self, record: Record) -> Record:
        value = self._key.sign(_content(record)).hex()
        return {**record, "signature": {"algorithm": "Ed25519", "value": value}}


def _private_key(path: str | os.PathLike[str]) -> Ed25519PrivateKey | None:
    with suppress(*_UNREADABLE):
        key = serialization.load_pem_private_key(Path(path).read_bytes(), password=None)
        return key if isinstance(key, Ed25519PrivateKey) else None
    return None


def load_public(path: str) -> Ed25519PublicKey:
    with suppress(*_UNREADABLE):
        key = serialization.load_pem_public_key(Path(path).read_bytes())
        if isinstance(key, Ed25519PublicKey):
            return key
    raise InputError(f"{path} is not an Ed25519 public key in PEM form.")


def is_authentic(record: Record, key: Ed25519PublicKey) -> bool:
    try:
        key.verify(bytes.fromhex(record["signature"]["value"]), _content(record))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    return True


def _content(record: Record) -> bytes:
    fields = {name: value for name, value in record.items() if name != "signature"}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
