"""Records as one self-contained HTML page. It has no scripts, and loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from ..atomic import replace_file
from ..detection.results import CERTIFICATE_LIMITS, Span
from ..errors import InputError
from ..examine.key_material import HOLDS_KEY, holds_key
from .record import (
    MEANINGS,
    Finding,
    Record,
    ledger_in_words,
    overall_bound,
    search_in_words,
    title_of,
)

_HUES = (45, 200, 130, 320, 15, 265)
_STRONG_SCORE = 3.0
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Watermark report</title>
<style>
body { font: 16px/1.55 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
section { border-top: 1px solid #ccd; margin-top: 2rem }
.verdict { font-size: 1.15rem; padding: .7rem 1rem; background: #f1f3f5;
  border-left: 5px solid #889 }
.recovered, .marked { background: #e9f7ee; border-color: #1a7f37 }
.error { background: #fdeeee; border-color: #b42318 }
th { text-align: left; padding-right: 1.2rem; vertical-align: top; white-space: nowrap }
.text { white-space: pre-wrap; padding: 1rem; border: 1px solid #ccd; font-family: Georgia, serif }
mark { color: inherit; background: hsl(var(--h) 90% 55% / var(--a)) }
.note { color: #555; font-size: .9rem }
</style>
<h1>Watermark report</h1>
"""


def require_page_path(path: Path) -> None:
    """Only an earlier report may be overwritten."""
    if path.exists() and not (path.is_file() and _is_report(path)):
        raise InputError(f"{path} exists and is not a report; choose another --html file.")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>Watermark report</title>" in file.read(400)


def write_page(path: Path, findings: Iterable[Finding]) -> None:
    """Write a report that only its owner can read, since it holds the texts.

    Raises:
        InputError: `path` holds something other than a report, or it can't be written.
    """
    data = page(findings).encode(errors="replace")
    try:
        require_page_path(path)
        replace_file(path, data, mode=0o600)
    except OSError as error:
        raise InputError(f"Can't write the report {path}: {error.strerror}.") from None


def page(findings: Iterable[Finding]) -> str:
    findings = list(findings)
    sections = "".join(_section(*finding) for finding in findings)
    tested = [record for record, *_ in findings if "error" not in record]
    bound = overall_bound(max(r["alpha"] for r in tested), len(tested)) + " " if tested else ""
    limits = f"<h2>What this doesn't prove</h2><p>{escape(bound + CERTIFICATE_LIMITS)}"
    return f"{_HEAD}{sections}<section>{limits}</section>\n"


def _section(record: Record, content: str | list[int], spans: Sequence[Span]) -> str:
    verdict = record["verdict"]
    hues: dict[tuple[str, int | None], int] = {
        (found["key_id"], found["payload"]): _HUES[i % len(_HUES)]
        for i, found in enumerate(record.get("payloads", ()))
    }
    facts = [
        ("Payload", f'<mark style="--h:{hue};--a:.5">{payload} ({payload:#x})</mark>, key {key_id}')
        for (key_id, payload), hue in hues.items()
    ]
    facts += [(name, escape(str(value))) for name, value in _facts(record)]
    table = "".join(f"<tr><th>{name}<td>{value}" for name, value in facts)
    meaning = escape(record.get("error") or MEANINGS[verdict])
    html = (
        f"<section><h2>{escape(title_of(record))}</h2>"
        f'<p class="verdict {verdict}"><b>{verdict.replace("_", " ").capitalize()}.</b> {meaning}'
        f"<table>{table}</table>"
    )
    if isinstance(content, str) and holds_key(content):  # a caller can make its own findings
        html += f'<p class="note">{escape(HOLDS_KEY)}'
    elif isinstance(content, str) and content:
        if spans:
            html += (
                '<p class="note">Darker tokens add more evidence. No single token proves anything.'
            )
        html += f'<div class="text" dir="auto">{"".join(_shaded(content, spans, hues))}</div>'
    return html + "</section>\n"


def _facts(record: Record) -> Iterator[tuple[str, object]]:
    odds = f"{1 / record['alpha']:,.0f}"
    yield (
        "Error bound",
        f"A wrong payload or a false mark is reported for at most 1 text in {odds}.",
    )
    if record.get("key_id") and "p_value" in record:
        yield (
            "This result",
            f"p-value {record['p_value']:.2g}; {record['evidence_bits']:.0f} bits of evidence",
        )
    yield from (("Ledger", line) for line in ledger_in_words(record))
    yield from (("Next", step) for step in record.get("advice", ()))
    if searched := search_in_words(record):
        yield "Searched", searched
    yield "Keys tried", ", ".join(record["keys_tried"])
    if record["content_sha256"]:
        yield "SHA-256", record["content_sha256"]
    yield "Checked", f"{record['time']} by covert-logits {record['detector_version']}"


def _shaded(
    text: str, spans: Sequence[Span], hues: dict[tuple[str, int | None], int]
) -> Iterator[str]:
    done = 0
    for span in spans:
        hue = hues.get((span.key_id, span.payload), _HUES[0])
        for start, end, score in span.token_scores:
            start, end = max(int(start), done), int(end)
            if start < end:  # several byte tokens can share a character
                opacity = 0.12 + 0.7 * min(max(score / _STRONG_SCORE, 0), 1)
                style = f'style="--h:{hue};--a:{opacity:.2f}" title="{score:+.1f}"'
                yield f"{escape(text[done:start])}<mark {style}>{escape(text[start:end])}</mark>"
                done = end
    yield escape(text[done:])
