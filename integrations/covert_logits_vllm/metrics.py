"""Series on the server's /metrics page."""

from prometheus_client import Counter, Gauge, Histogram

REQUESTS = Counter("covert_requests", "Requests, by what became of the mark.", ["outcome"])
EVIDENCE = Histogram(
    "covert_evidence_bits",
    "Evidence embedded in each marked choice.",
    buckets=(5, 10, 20, 40, 60, 80, 100, 150, 250, 500, 1000),
)
NUMBERS_LEFT = Gauge(
    "covert_numbers_left_ratio",
    "Share of the record numbers still unused.",
    multiprocess_mode="min",
)

for outcome in ("marked", "unmarked", "read", "refused"):
    REQUESTS.labels(outcome)
NUMBERS_LEFT.set(1)
