"""The half of examining that a scan's workers do: from an input to a record."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import cast

from ..detection.assistance.protocol import Assist
from ..detection.detector import Detector
from ..detection.results import CERTIFICATE_LIMITS, Detection
from ..detection.verdict import DEFAULT_ALPHA
from ..errors import CovertLogitsError
from ..format.key import Key
from ..reports.record import SCHEMA_VERSION, Finding, Record
from ..version import __version__
from .inputs import Item


@dataclass(frozen=True)
class Search:
    """What to look for. It is sent to workers, so it holds no ledger and no signing key."""

    keys: tuple[Key, ...]
    alpha: float = DEFAULT_ALPHA
    assist: Assist | None = None
    candidates: tuple[int, ...] | None = None
    verdict_only: bool = False

    @property
    def detector(self) -> Detector:
        return _detector(self.keys, self.alpha, cast(Hashable, self.assist))

    def one(self, item: Item) -> Finding:
        """An input that can't be read or searched gets an error record."""
        try:
            found = item.error or self.detector.detect(item.content, candidates=self.candidates)
        except CovertLogitsError as error:
            found = str(error)
        return self._finding(item, found)

    def batch(self, items: Sequence[Item]) -> list[Record]:
        return [self.one(item).record for item in items]

    def pooled(self, replies: Sequence[Item]) -> Finding:
        digest = hashlib.sha256("".join(str(item.sha256) for item in replies).encode()).hexdigest()
        found = self.detector.pool([item.content for item in replies], candidates=self.candidates)
        return self._finding(Item(f"{len(replies)} replies, pooled", sha256=digest), found)

    def _finding(self, item: Item, found: Detection | str) -> Finding:
        record = Record(
            schema_version=SCHEMA_VERSION,
            detector_version=__version__,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            source=item.source,
            row=item.row,
            content_sha256=item.sha256,
            alpha=self.alpha,
            keys_tried=[key.key_id for key in self.detector.keys],
            verdict="error" if isinstance(found, str) else found.verdict,
        )
        if isinstance(found, str):
            record["error"] = found
            return Finding(record, item.content, ())
        _add_payloads(record, found)
        if self.verdict_only:
            return Finding(record, item.content, ())
        _add_scores(record, found)
        return Finding(record, item.content, found.spans)


def _add_payloads(record: Record, found: Detection) -> None:
    ranked = sorted(found.spans, key=lambda span: span.p_value)
    named = [(found.key_id, found.payload), *((span.key_id, span.payload) for span in ranked)]
    record["key_id"], record["payload"] = found.key_id, found.payload
    record["payloads"] = [
        {"key_id": key_id, "payload": payload, "payload_hex": hex(payload)}
        for key_id, payload in dict.fromkeys(named)
        if key_id is not None and payload is not None
    ]
    if found.is_marked:
        record["limits"] = CERTIFICATE_LIMITS


def _add_scores(record: Record, found: Detection) -> None:
    record["p_value"], record["evidence_bits"] = found.p_value, round(found.evidence_bits, 1)
    record["num_tokens"] = found.num_tokens
    record["spans"] = [
        {
            "start": span.start,
            "end": span.end,
            "key_id": span.key_id,
            "payload": span.payload,
            "p_value": span.p_value,
            "evidence_bits": span.evidence_bits,
        }
        for span in found.spans
    ]


@lru_cache(maxsize=1)  # a worker may get a new copy of its search with each batch
def _detector(keys: tuple[Key, ...], alpha: float, assist: Assist | None) -> Detector:
    return Detector(keys, alpha=alpha, assist=assist)
