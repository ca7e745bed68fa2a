"""Binary formats, by the bytes that they start with."""

import re

HEAD_BYTES = 8192
_SIGNATURES = re.compile(
    rb"(?P<zip>PK(?:\x03\x04|\x05\x06))"
    rb"|(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh\d1AY&SY)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<tar>.{257}ustar(?:\0|  \0))"
    rb"|(?P<pdf>(?:\xef\xbb\xbf)?\s*%PDF-\d)"
    rb"|(?P<parquet>PAR1\x15)"
    rb"|(?P<ole>\xd0\xcf\x11\xe0)"
    rb"|(?P<picture>\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}"
    rb"|....ftypavif)",
    re.DOTALL,
)


def binary_format(data: bytes) -> str | None:
    match = _SIGNATURES.match(data, 0, HEAD_BYTES)
    return match.lastgroup if match else None
