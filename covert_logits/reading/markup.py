"""HTML and XML as a browser would show them, and then the prose that it would hide.

No tree is built: repairing unclosed tags takes a browser's parser quadratic time and memory.
"""

import re
from collections.abc import Iterator, Mapping

from lxml import etree

from .embedded import embedded_file
from .encodings import decoded
from .hidden_text import percent_decoded
from .limits import LONGEST_ANSWER
from .parts import File, Part, is_prose
from .plain import quoted_prose

_BLOCKS = {
    *("p", "div", "hr", "li", "dt", "dd", "tr", "pre", "blockquote", "section", "article"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "header", "footer", "nav", "aside", "main", "figure"),
    *("figcaption", "caption", "summary", "option", "textarea", "template", "text", "text:p"),
}
_SEPARATORS = {**dict.fromkeys(_BLOCKS, "\n"), "td": " ", "th": " "}
_UNSHOWN = {"script", "style", "title"}
_PAGE_SUFFIXES = (".html", ".htm", ".xhtml")
_CHARSET = re.compile(rb"""(?:charset|encoding)=["']?([\w-]+)""", re.IGNORECASE)
_CDATA = re.compile(r"<!\[CDATA\[|\]\]>")
_STRETCH = re.compile(r"(?s).{1,8192}[^<]*")
_MAX_DEPTH = 512
_SHORTEST_FILE = 1000  # in base64, as XML holds pictures
_SPACE = re.compile(r"[ \t\r\n]+")
_SOFT_BREAK = "\0"  # a line end in the source between elements, which shows as a space
_SOFT_BREAKS = re.compile(r"[ \0\n]+")


def read(file: File) -> Iterator[Part]:
    declared = _CHARSET.search(file.data, 0, 2048)
    source = yield from decoded(file.data, declared[1].decode() if declared else None)
    if file.suffix not in _PAGE_SUFFIXES and len(source) <= LONGEST_ANSWER:
        yield source  # a model may have written the tags too
    yield from parts_of_page(source)


def parts_of_page(source: str) -> Iterator[Part]:
    page = _Page()
    parser = etree.HTMLParser(target=page, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type, unused-ignore]
    for stretch in _STRETCH.finditer(_CDATA.sub("", source) or " "):
        if page.depth > _MAX_DEPTH:  # each stray end tag is compared with every open element
            parser.close()
        parser.feed(stretch[0].encode(errors="replace"))
    parser.close()
    shown = _SOFT_BREAKS.sub(_as_shown, "".join(page.shown))
    yield shown.strip()
    yield from page.hidden


class _Page:
    """Takes the parser's events."""

    def __init__(self) -> None:
        self.shown: list[str] = []
        self.hidden: list[Part] = []
        self._run: list[str] = []
        self._unshown: str | None = None
        self.depth = self._preformatted = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._end_run("\n" if tag == "br" else _SEPARATORS.get(tag, ""))
        self._unshown = tag if tag in _UNSHOWN else None
        self.depth += 1
        self._preformatted += tag == "pre"
        for name, value in attributes.items():
            if value.startswith("data:"):
                if file := self._file(value):
                    self.hidden.append(file)
            elif name == "srcdoc":
                self.hidden += parts_of_page(value)
            elif name not in ("class", "style", "d", "points", "srcset"):
                self.comment(value)
                self.hidden += percent_decoded(value)

    def end(self, tag: str) -> None:
        self._end_run("" if tag == "hr" else _SEPARATORS.get(tag, ""))
        self._unshown = None
        self.depth -= 1
        self._preformatted -= tag == "pre"

    def data(self, text: str) -> None:
        self._run.append(text)

    def comment(self, text: str) -> None:
        if is_prose(text):
            self.hidden.append(text)

    def close(self) -> None:
        self.depth = 0
        self._end_run("")

    def _file(self, encoded: str) -> Part | None:
        return embedded_file(encoded, f"embedded {len(self.hidden) + 1}")

    def _end_run(self, separator: str) -> None:
        text, self._run = "".join(self._run), []
        if self._unshown == "script":  # a saved chat often holds its messages only here
            self.hidden += quoted_prose(text)
        elif self._unshown == "title":
            self.comment(text)
        elif len(text) > _SHORTEST_FILE and (file := self._file("".join(text.split()))):
            self.hidden.append(file)
        elif self._unshown is None:
            self.shown.append(text if self._preformatted else _SPACE.sub(_spacing, text))
        self.shown.append(separator)


def _spacing(run: re.Match[str]) -> str:
    """Line ends inside a run of text are kept, since a style may make them show."""
    if "\n" not in run[0]:
        return run[0]
    if run.start() == 0 or run.end() == len(run.string):
        return _SOFT_BREAK
    return "\n" * run[0].count("\n")


def _as_shown(run: re.Match[str]) -> str:
    if breaks := run[0].count("\n"):
        return "\n" * min(breaks, 2)
    return " " if _SOFT_BREAK in run[0] else run[0]
