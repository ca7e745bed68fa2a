"""Checking the signatures in a file of records."""

import json
from pathlib import Path
from typing import cast

from ..errors import InputError
from ..reports import signing
from ..reports.record import Record
from .documents import text_of


def verify_file(path: str, public_key_path: str) -> list[bool]:
    """Return whether each JSON record in a file is authentic, under an Ed25519 key in PEM form."""
    key, decoder = (
        signing.load_public(public_key_path),
        json.JSONDecoder(object_pairs_hook=unique_fields),
    )
    text, position, results = text_of(Path(path).read_bytes()).strip(), 0, []
    while position < len(text):
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} isn't a series of JSON records: {error}.") from None
        while text[position : position + 1].isspace():
            position += 1
        results.append(isinstance(record, dict) and signing.is_authentic(cast(Record, record), key))
    return results


def unique_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    """A repeated name would let two readers see different values under one signature."""
    if len(record := dict(fields)) != len(fields):
        raise ValueError("a field is repeated")
    return record
