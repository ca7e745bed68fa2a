"""A report's layout in HTML. It has no scripts and no inline styles, and loads nothing."""

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..atomic import replace_file
from ..errors import InputError
from .description import UNREAD_HEADING, describe
from .description import opening_sentence as opening_sentence
from .passages import LEGEND, SHADED, shown_text
from .phrases import QUOTED
from .record import Finding
from .summary import COLUMNS, Summary

STYLESHEET = Path(__file__).with_name("report.css")


def page(findings: Iterable[Finding]) -> str:
    """A whole page, with its styles in it."""
    styles = STYLESHEET.read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    return _render("page.html", findings, styles=styles, styles_sha256=digest)


def body(findings: Iterable[Finding]) -> str:
    """The fragment for a page that has its own <h1> and links `STYLESHEET`.

    A record without its text is `Finding(record, "", ())`.
    """
    return _render("body.html", findings)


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
    data = page(findings).encode()
    try:
        require_page_path(path)
        replace_file(path, data, mode=0o600)
    except OSError as error:
        raise InputError(f"Can't write the report {path}: {error.strerror}.") from None


def _render(template: str, findings: Iterable[Finding], **values: str) -> str:
    summary, sections = Summary(), []
    for finding in findings:
        summary.add(finding.record)
        sections.append((describe(finding.record), shown_text(finding)))
    html = _templates().get_template(template).render(summary=summary, sections=sections, **values)
    return html.encode(errors="replace").decode()  # a text can hold half of a surrogate pair


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        COLUMNS=COLUMNS,
        LEGEND=LEGEND,
        SHADED=SHADED,
        UNREAD_HEADING=UNREAD_HEADING,
        split_at_names=QUOTED.split,
    )
    return environment
