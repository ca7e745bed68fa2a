"""Series on the server's /metrics page."""

from prometheus_client import Counter, Gauge, Histogram

from covert_logits.serving.admission import LedgerState
from covert_logits.serving.ledger import Evidence

REQUESTS = Counter("covert_requests", "Requests, by what became of the mark.", ["outcome"])
FLOORED = Counter("covert_floored_requests", "Requests that were sampled at the floor.")
EVIDENCE = Histogram(
    "covert_evidence_bits",
    "Evidence embedded in each marked choice.",
    buckets=(5, 10, 20, 40, 60, 80, 100, 150, 250, 500, 1000),
)
RESPONSES = Counter("covert_responses", "Finished choices, marked or not.", ["key_id", "model"])
TRACEABLE = Counter(
    "covert_traceable_responses",
    "How many of those a reader can be expected to trace.",
    ["key_id", "model", "reader"],
)
# With several API-server processes, the worst one counts.
LEDGER_UP = Gauge("covert_ledger_up", "Whether rows can be written.", multiprocess_mode="livemin")
NUMBERS_LEFT = Gauge(
    "covert_numbers_left_ratio",
    "Share of the record numbers still unused.",
    multiprocess_mode="livemin",
)
LEDGER_UP.set(1)  # their parent has no ledger, and must not be the worst
NUMBERS_LEFT.set(1)


def start(key_id: str, model: str) -> None:
    """A series that appears only with its first event hides that event from `rate`."""
    for outcome in ("marked", "unmarked", "read", "refused", "failed"):
        REQUESTS.labels(outcome)
    RESPONSES.labels(key_id, model)
    for reader in ("key", "model"):
        TRACEABLE.labels(key_id, model, reader)


def report_ledger(state: LedgerState) -> None:
    LEDGER_UP.set(state.works)
    NUMBERS_LEFT.set(state.share_left)


def report_choice(key_id: str, model: str, evidence: Evidence, marked: bool) -> None:
    RESPONSES.labels(key_id, model).inc()
    TRACEABLE.labels(key_id, model, "key").inc(evidence.chance_with_key)
    TRACEABLE.labels(key_id, model, "model").inc(evidence.chance_with_model)
    if marked:
        EVIDENCE.observe(evidence.evidence_bits)
