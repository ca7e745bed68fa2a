"""What one request may cost."""

from dataclasses import dataclass

MOST_FILES = 100
MOST_TEXTS, MOST_CHARACTERS = 10_000, 100_000_000  # that a request's files unpack to
SHOWN_CHARACTERS = 2_000_000  # of the texts in one report
READER_MEMORY = 2 << 30
SHORT_BODY = 128 << 10  # prose in JSON up to this size is searched by workers that read no files
UPLOAD_PAUSE_SECONDS = 30
QUEUE_SECONDS = 120


@dataclass(frozen=True)
class Caps:
    """Those that the operator sets."""

    upload_mib: int = 50
    file_seconds: int = 60
    texts_a_minute: int = 30_000
    checker_texts_a_minute: int = 10
