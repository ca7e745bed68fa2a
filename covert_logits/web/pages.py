"""The browser's pages. Only the sign-in page is open, so it carries the script and the styles."""

import base64
import hashlib
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..reports.page import STYLESHEET
from .caps import MOST_FILES, Caps
from .roles import User

_ASSETS = Path(__file__).with_name("assets")
_TEMPLATES = Environment(
    loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined
)


class Page(NamedTuple):
    html: str
    policy: str


def sign_in_page() -> Page:
    script = (_ASSETS / "page.js").read_text("utf-8")
    styles = STYLESHEET.read_text("utf-8") + (_ASSETS / "page.css").read_text("utf-8")
    html = _TEMPLATES.get_template("sign_in.html").render(script=script, styles=styles)
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(styles)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return Page(html, policy)


def signed_in_pages(user: User, caps: Caps, takes_prompts: bool) -> str:
    return _TEMPLATES.get_template("signed_in.html").render(
        user=user, caps=caps, most_files=MOST_FILES, takes_prompts=takes_prompts
    )


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
