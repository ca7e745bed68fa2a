"""SubRip, WebVTT, SubViewer and SubStation subtitles, as running text.

Only timing and styling are taken out, so notes and malformed cues are still read.
"""

import html
import re
from collections.abc import Iterator
from itertools import groupby

from .encodings import decoded
from .parts import File, Part

_TIME = r"[\d:]{3,12}[,.]\d{1,3}"
_TIMING = re.compile(
    rf"(?m)^(?:[\w/-]++ *+\n)?{_TIME}(?: *+--> *+|,){_TIME}.*+|^Dialogue:(?:[^,\n]*+,){{9}}"
)
_STYLE = re.compile(r"</?[\w:.]++(?: [^<>\n]{0,80})?>|\{\\[^{}\n]*+\}")


def read(file: File) -> Iterator[Part]:
    source = yield from decoded(file.data)
    text = _STYLE.sub("", _TIMING.sub("", "\n".join(source.splitlines()))).replace("\\N", "\n")
    lines = filter(None, map(str.strip, html.unescape(text).split("\n")))
    yield " ".join(line for line, _ in groupby(lines))  # rolling captions show each line twice
