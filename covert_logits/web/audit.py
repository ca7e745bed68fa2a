"""The audit log: a JSON line for each text that was looked up. It holds no text or file name."""

import json
import os
import stat
import sys
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from ..errors import InputError
from ..reports.record import Record
from .roles import User

_LINE_START = b'{"time": "'
_ROW_FIELDS = ("payload", "request_id", "time", "caller")


class AuditLog:
    """Appends to a file, or with no path to standard error."""

    def __init__(self, path: str | None) -> None:
        self._path, self._lock, self._cut_short = path, threading.Lock(), False
        if path is None:
            return
        try:
            if Path(path).is_file():
                with Path(path).open("rb") as file:
                    if not _LINE_START.startswith(file.read(64).lstrip()[: len(_LINE_START)]):
                        raise InputError(f"{path} exists and is not an audit log; choose another.")
            self._append(b"")
        except OSError as error:
            raise InputError(f"Can't write the audit log {path}: {error.strerror}.") from None

    def write(self, user: User, address: str | None, records: Iterable[Record]) -> None:
        """Raises `OSError` unless every line is stored."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        who = {"time": time, "name": user.name, "role": user.role, "address": address}
        self._append("".join(json.dumps(who | _what(one)) + "\n" for one in records).encode())

    def _append(self, lines: bytes) -> None:
        # Opened each time, so that a log which was rotated or deleted starts again.
        target = self._path or sys.stderr.fileno()
        with open(target, "ab", closefd=bool(self._path), opener=_owner_only) as file:
            with self._lock:
                lines, self._cut_short = b"\n" * self._cut_short + lines, True
                file.write(lines)
                file.flush()
                self._cut_short = False
            if self._path and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _what(record: Record) -> dict[str, object]:
    return {
        "content_sha256": record["content_sha256"],
        "verdict": record["verdict"],
        "payloads": record.get("payloads", []),
        "rows": [{name: row.get(name) for name in _ROW_FIELDS} for row in record.get("ledger", ())],
    }
