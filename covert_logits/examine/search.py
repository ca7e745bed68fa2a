"""The half of examining that a scan's workers do: from an input to a record."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import cast

from ..detection.assistance.protocol import Assist, Prompt, as_messages
from ..detection.decoding.shortlist import Shortlist
from ..detection.detector import Detector
from ..detection.results import CERTIFICATE_LIMITS, Detection
from ..detection.shading import shaded_stretches
from ..detection.verdict import DEFAULT_ALPHA
from ..errors import CovertLogitsError
from ..format.key import Key
from ..reports.phrases import title
from ..reports.record import (
    SCHEMA_VERSION,
    AssistantFields,
    Finding,
    LedgerSearchFields,
    Record,
    SearchFields,
)
from ..serving.row_filter import ALL_ROWS, RowFilter
from ..version import __version__
from .inputs import Item


@dataclass(frozen=True)
class Search:
    """What to look for. It is sent to workers, so it holds no ledger and no signing key."""

    keys: tuple[Key, ...]
    alpha: float = DEFAULT_ALPHA
    assist: Assist | None = None
    prompt: Prompt | None = None
    candidates: tuple[int, ...] | None = None
    issued: Mapping[str, Shortlist] | None = None  # None: there is no ledger
    rows: RowFilter = ALL_ROWS
    verdict_only: bool = False

    @cached_property
    def detector(self) -> Detector:
        return Detector(self.keys, alpha=self.alpha, assist=self.assist, issued=self.issued)

    @property
    def holds_a_model(self) -> bool:
        return self.assist is not None and self.assist.holds_a_model

    @cached_property
    def description(self) -> SearchFields:
        """All that shaped the search, apart from the keys and alpha."""
        fields = SearchFields(candidates=None, ledger=None, assistant=None)
        if self.candidates is not None:
            listed = sorted(set(map(int, self.candidates)))
            fields["candidates"] = {"count": len(listed), "sha256": _json_hash(listed)}
        if self.issued is not None:
            numbers, rows = sum(one.count for one in self.issued.values()), self.rows._asdict()
            fields["ledger"] = cast(LedgerSearchFields, {"numbers": numbers, **rows})
        if self.assist is not None:
            fields["assistant"] = {
                "name": self.assist.name,
                "temperature": self.assist.settings.temperature,
                "top_p": self.assist.settings.top_p,
                "prompt_sha256": None
                if self.prompt is None
                else _json_hash(as_messages(self.prompt)),
            }
            if lookahead := self.assist.settings.lookahead:
                cast(AssistantFields, fields["assistant"])["lookahead"] = lookahead
        return fields

    def each(self, items: Sequence[Item]) -> list[Finding]:
        """An input that can't be read or searched gets an error record."""
        texts = [item.content for item in items if not item.error]
        found = iter(
            self.detector.detect_each(texts, candidates=self.candidates, prompt=self.prompt)
        )
        return [self._finding(item, item.error or next(found)) for item in items]

    def batch(self, items: Sequence[Item]) -> list[Record]:
        return [finding.record for finding in self.each(items)]

    def pooled(self, replies: Sequence[Item]) -> Finding:
        digest = hashlib.sha256("".join(str(item.sha256) for item in replies).encode()).hexdigest()
        texts = [item.content for item in replies]
        found = self.detector.pool(texts, candidates=self.candidates, prompt=self.prompt)
        unread = tuple(
            f"{title(item.source, item.row)}: {part}" for item in replies for part in item.unread
        )
        pool = Item(f"{len(replies)} replies, pooled", sha256=digest, unread=unread)
        finding = self._finding(pool, found)
        finding.record["pooled_replies"] = len(replies)
        return finding

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "detector"}

    def _finding(self, item: Item, found: Detection | CovertLogitsError | str) -> Finding:
        if item.unread and isinstance(found, Detection) and not found.is_marked:
            found = (
                f"No mark was found in what was read, but that is not all. {' '.join(item.unread)}"
            )
        record = Record(
            schema_version=SCHEMA_VERSION,
            detector_version=__version__,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            source=item.source,
            row=item.row,
            content_sha256=item.sha256,
            alpha=self.alpha,
            keys_tried=[key.key_id for key in self.keys],
            search=self.description,
            verdict=found.verdict if isinstance(found, Detection) else "error",
        )
        if item.members:
            record["members"] = item.members
        if unread := item.skipped if record["verdict"] == "recovered" else item.unread:
            record["unread"] = list(map(str, unread))
        if not isinstance(found, Detection):
            record["error"] = str(found)
            return Finding(record, item.content, ())
        _add_payloads(record, found)
        if matched := [key for key in self.keys if key.key_id == found.key_id]:
            record["payload_bits"] = matched[0].payload_bits
        if self.verdict_only:
            return Finding(record, item.content, ())
        _add_scores(record, found)
        if found.spans:
            _add_shading(record, found, item.content if isinstance(item.content, str) else None)
        return Finding(record, item.content, found.spans)


def _json_hash(value: object) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(canonical.encode()).hexdigest()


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
    if found.advice:
        record["advice"] = list(found.advice)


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


def _add_shading(record: Record, found: Detection, text: str | None) -> None:
    record["shaded"] = [
        {"start": start, "end": end, "key_id": span.key_id, "payload": span.payload}
        for start, end, span in shaded_stretches(found.spans, text)
    ]
