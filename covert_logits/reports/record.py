"""The JSON record of one input. `schema.json` describes it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ..detect import Detector
from ..errors import CovertLogitsError
from ..files.inputs import Item
from ..results import CERTIFICATE_LIMITS, Detection
from ..version import __version__

SCHEMA_VERSION = 1
Record = dict[str, Any]

MEANINGS = {
    "recovered": "This text carries a payload that was embedded with this key.",
    "marked": "This text carries this key's mark, but no payload could be read from it.",
    "not_found": "No mark of this key was found. That doesn't show that a person wrote the text.",
    "too_short": "This text is too short or too repetitive to tell.",
}


def examine(
    detector: Detector, item: Item, candidates: Sequence[int] | None = None
) -> Detection | str:
    """The detection, or why there is none."""
    try:
        return item.error or detector.detect(item.content, candidates=candidates)
    except CovertLogitsError as error:
        return str(error)


def record_of(
    detector: Detector, item: Item, found: Detection | str, *, verdict_only: bool = False
) -> Record:
    record: Record = {
        "schema_version": SCHEMA_VERSION,
        "detector_version": __version__,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "source": item.source,
        "row": item.row,
        "content_sha256": item.sha256,
        "alpha": detector.alpha,
        "keys_tried": [key.key_id for key in detector.keys],
    }
    if isinstance(found, str):
        return record | {"verdict": "error", "error": found}
    ranked = sorted(found.spans, key=lambda span: span.p_value)
    named = [(found.key_id, found.payload), *((span.key_id, span.payload) for span in ranked)]
    record |= {
        "verdict": found.verdict,
        "key_id": found.key_id,
        "payload": found.payload,
        "payloads": [
            {"key_id": key_id, "payload": payload, "payload_hex": hex(payload)}
            for key_id, payload in dict.fromkeys(named)
            if payload is not None
        ],
    }
    if found.is_marked:
        record["limits"] = CERTIFICATE_LIMITS
    if verdict_only:
        return record
    fields = "start", "end", "key_id", "payload", "p_value", "evidence_bits"
    return record | {
        "p_value": found.p_value,
        "evidence_bits": round(found.evidence_bits, 1),
        "num_tokens": found.num_tokens,
        "spans": [{name: getattr(span, name) for name in fields} for span in found.spans],
    }


def title_of(record: Record) -> str:
    source = "standard input" if record["source"] == "-" else record["source"]
    return str(source) if record["row"] is None else f"{source}, row {record['row']}"
