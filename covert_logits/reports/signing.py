"""Ed25519 signatures on records, with keys in the PEM files that OpenSSL writes."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..extras import needs
from .record import Record

with needs("sign"):
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


def signer(path: str) -> Callable[[Record], Record]:
    """A function that signs records with the private key at `path`."""
    with suppress(*_UNREADABLE):
        key = serialization.load_pem_private_key(Path(path).read_bytes(), password=None)
        if isinstance(key, Ed25519PrivateKey):
            return partial(_signed, key=key)
    raise InputError(f"{path} is not an unencrypted Ed25519 private key in PEM form.")


def load_public(path: str) -> Ed25519PublicKey:
    with suppress(*_UNREADABLE):
        key = serialization.load_pem_public_key(Path(path).read_bytes())
        if isinstance(key, Ed25519PublicKey):
            return key
    raise InputError(f"{path} is not an Ed25519 public key in PEM form.")


def _signed(record: Record, key: Ed25519PrivateKey) -> Record:
    return {
        **record,
        "signature": {"algorithm": "Ed25519", "value": key.sign(_content(record)).hex()},
    }


def is_authentic(record: Record, key: Ed25519PublicKey) -> bool:
    try:
        key.verify(bytes.fromhex(record["signature"]["value"]), _content(record))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    return True


def _content(record: Record) -> bytes:
    fields = {name: value for name, value in record.items() if name != "signature"}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
