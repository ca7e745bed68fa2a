"""What the service signs, and how such a file is checked.

One text's answer is its signed record. Several are signed again as a bundle, so that none can be
dropped or swapped. A page ends in a comment that signs all its bytes, together with the answer.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..errors import InputError
from ..examine.verify import unique_fields
from ..reports.page import body, page
from ..reports.record import Finding, Record
from ..reports.signing import Signer, is_authentic
from .caps import SHOWN_CHARACTERS

# An error outranks a miss, since a miss means that everything was read.
VERDICTS_BY_RANK = ("recovered", "marked", "error", "not_found", "too_short")
_SEAL_START = "<!-- covert-logits signature: "
_SEAL_END = re.compile(rb"([A-Za-z0-9+/]+={0,2}) -->\n")
_BARE_SIGNATURE = {"algorithm": "Ed25519", "value": None}
_NOT_SIGNED = "This is not a signed report or record. Choose the file as it was downloaded."
_NOT_AUTHENTIC = "This file was changed after it was signed, or another key signed it."


class Checked(TypedDict):
    authentic: bool
    message: str
    report: str | None


def public_key(signer_hex: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer_hex))


def public_pem(signer: Signer) -> bytes:
    key = public_key(signer.public_key_hex)
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def answer_of(records: Sequence[Record], signer: Signer) -> Mapping[str, object]:
    if len(records) == 1:
        return records[0]
    verdict = min(records, key=_rank)["verdict"]
    return signer.signed(cast(Record, {"verdict": verdict, "records": list(records)}))


def with_texts_that_fit(findings: Sequence[Finding]) -> list[Finding]:
    """A report must be small enough to open, and to upload again. Marked texts come first."""
    left, shown = SHOWN_CHARACTERS, list(findings)
    for place, finding in sorted(enumerate(findings), key=lambda one: _rank(one[1].record)):
        if len(finding.content) > left:
            shown[place] = Finding(finding.record, "", ())
        left -= len(shown[place].content)
    return shown


def _rank(record: Record) -> int:
    return VERDICTS_BY_RANK.index(record["verdict"])


def rendered(findings: Sequence[Finding]) -> tuple[str, str]:
    """The report as a fragment to show, and as a page to save."""
    return body(findings), page(findings)


def sealed(html: str, answer: Mapping[str, object], signer: Signer) -> str:
    seal = {"page_sha256": hashlib.sha256(html.encode()).hexdigest(), "answer": answer}
    signed = json.dumps(signer.signed(cast(Record, seal))).encode()
    return f"{html}{_SEAL_START}{base64.b64encode(signed).decode()} -->\n"


def is_page(data: bytes) -> bool:
    return _SEAL_START.encode() in data and not data.lstrip().startswith(b"{")


def check(data: bytes, signer_hex: str) -> Checked:
    """Nothing of a file is shown unless all of it is authentic."""
    key = public_key(signer_hex)
    try:
        answers = [_answer_in_page(data, key)] if is_page(data) else _authentic_objects(data, key)
        if not all("verdict" in answer for answer in answers):
            raise InputError(_NOT_SIGNED)
    except InputError as error:
        return Checked(authentic=False, message=str(error), report=None)
    records = [
        record for one in answers for record in cast(list[Record], one.get("records", [one]))
    ]
    message = (
        "This service's key signed it, and nothing in it has changed."
        if len(answers) == 1
        else f"This service's key signed each of these {len(records):,} records. They were signed "
        "one by one, so others may have been left out."
    )
    report = body([Finding(record, "", ()) for record in records])
    return Checked(authentic=True, message=message, report=report)


def _answer_in_page(data: bytes, key: Ed25519PublicKey) -> dict[str, object]:
    html, _, rest = data.rpartition(_SEAL_START.encode())
    try:
        encoded = _SEAL_END.fullmatch(rest)
        (seal,) = _authentic_objects(base64.b64decode(encoded[1] if encoded else b""), key)
    except ValueError:
        raise InputError(_NOT_AUTHENTIC) from None
    if seal.get("page_sha256") != hashlib.sha256(html).hexdigest():
        raise InputError(_NOT_AUTHENTIC)
    return cast(dict[str, object], seal["answer"])


def _authentic_objects(data: bytes, key: Ed25519PublicKey) -> list[dict[str, object]]:
    """One JSON object, or one on each line."""
    decode = json.JSONDecoder(object_pairs_hook=unique_fields).decode
    try:
        text = data.decode(json.detect_encoding(data))
        try:
            objects = [decode(text)]
        except json.JSONDecodeError:
            objects = [decode(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        raise InputError(_NOT_SIGNED) from None
    if not objects or not all(isinstance(one, dict) and "signature" in one for one in objects):
        raise InputError(_NOT_SIGNED)
    for one in objects:
        # The signature's own field is the one place that it doesn't cover.
        if not is_authentic(one, key) or one["signature"] | {"value": None} != _BARE_SIGNATURE:
            raise InputError(_NOT_AUTHENTIC)
    return objects
