"""Where a ledger is: a file's path, or `env:NAME` for the URL of a PostgreSQL database."""

import os
import re
from pathlib import Path

from ...environment import variable_in
from .database import Database
from .rows import LedgerError
from .sqlite import SqliteDatabase

Location = str | os.PathLike[str]
_CONNECTION_STRING = re.compile(r"://|(^|[\s/])postgres(ql)?:|\b(password|dbname)\s*=")


def checked_location(location: Location) -> str:
    """A form that means the same in any working folder, and is safe to log."""
    if _CONNECTION_STRING.search(text := os.fspath(location)):
        raise LedgerError(
            "A database's URL would show its password in logs and in the list of processes. "
            "Put it in an environment variable, and give the ledger as env:NAME."
        )
    return text if variable_in(location) else str(Path(location).absolute())


def open_database(location: Location, *, writable: bool, create: bool) -> Database:
    location = checked_location(location)
    if not (variable := variable_in(location)):
        return SqliteDatabase(Path(location), writable=writable, create=create)
    from .postgres import PostgresDatabase  # it needs an extra

    return PostgresDatabase(variable, writable=writable, create=create)
