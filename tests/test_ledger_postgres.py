"""The database's password, and its failures."""

import asyncio
import logging
import signal
import time
import traceback

import psycopg
import pytest

from covert_logits.serving import admission
from covert_logits.serving.admission import Admission
from covert_logits.serving.finishing import Finisher
from covert_logits.serving.ledger import Evidence, Ledger, LedgerError
from covert_logits.serving.policy import RefusalError, Request
from covert_logits.serving.settings import ServerSettings

from .support import KEY_FILE, eventually
from .test_ledger import numbers


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://covert:sesame-7@127.0.0.1:{port}/postgres",
        "postgresql://covert:sesame%zz@127.0.0.1:{port}/postgres",
        "postgresql://covert:a@sesame@127.0.0.1:{port}/postgres",
        "postgresql://covert:sesame/7@127.0.0.1:{port}/postgres",
        "postgresql://covert@127.0.0.1:{port}/postgres?password=sesame&what=1",
        "mysql://covert:sesame@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password=sesame",
    ],
)
def test_no_error_shows_the_password(postgres, monkeypatch, cli, url):
    monkeypatch.setenv("TEST_LEDGER", url := url.format(port=postgres.port))
    with pytest.raises(LedgerError, match="TEST_LEDGER") as caught:
        Ledger("env:TEST_LEDGER")
    below = caught.tb.tb_next
    told = traceback.TracebackException(caught.type, caught.value, below, capture_locals=True)
    assert "sesame" not in "".join(told.format())
    for mistake in (url, f"env:{url}"):
        code, output, error = cli("ledger", "find", "--ledger", mistake)
        assert (code, "sesame" in output + error, "env:" in error) == (2, False, True)


def test_another_programs_tables_and_encodings_are_refused(postgres, monkeypatch):
    monkeypatch.setenv("TEST_LEDGER", url := postgres.new_database())
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE callers (name text)")
    with pytest.raises(LedgerError, match='"callers" already exists'):
        Ledger("env:TEST_LEDGER", writable=True)
    monkeypatch.setenv("TEST_LEDGER", postgres.new_database("ENCODING LATIN1 TEMPLATE template0"))
    with pytest.raises(LedgerError, match="UTF8"):
        Ledger("env:TEST_LEDGER", writable=True)


def test_a_row_is_synced_whatever_the_databases_default(postgres, monkeypatch):
    monkeypatch.setenv(
        "TEST_LEDGER", postgres.new_database() + "?options=-csynchronous_commit%3Doff"
    )
    database = Ledger("env:TEST_LEDGER", writable=True).database
    with database.transaction():
        assert database.one("SHOW synchronous_commit") == "on"
    assert database.one("SHOW synchronous_commit") == "off"


def test_idle_connections_outlive_a_restart(postgres, new_location):
    writer = Ledger(location := new_location("postgres"), writable=True)
    reader, given = Ledger(location), numbers(writer, 2)
    postgres.kill()
    postgres.start()
    assert [row["payload"] for row in reader.find()] == given
    assert numbers(writer, 1)[0] not in given


@pytest.mark.parametrize("frozen", [False, True])
def test_admission_fails_and_recovers_with_the_database(
    postgres, new_location, monkeypatch, frozen
):
    for name, seconds in (("WAIT_SECONDS", 2), ("STUCK_SECONDS", 1), ("PROBE_SECONDS", 0.1)):
        monkeypatch.setattr(admission, name, seconds)
    settings = ServerSettings.create(KEY_FILE, ledger=new_location("postgres"))
    door, finisher = Admission(settings, log := logging.getLogger()), Finisher(settings.ledger, log)
    (row,) = asyncio.run(door.admit(Request()))
    postgres.send(signal.SIGSTOP) if frozen else postgres.kill()
    try:
        eventually(lambda: not door.state().works)
        finisher.finish(row.row, Evidence(50.0, 9, 0.5, 0.5))
        with pytest.raises(RefusalError, match="can't be written") as caught:
            asyncio.run(door.admit(Request()))
        assert caught.value.status == 503
        time.sleep(0.2)
    finally:
        postgres.send(signal.SIGCONT) if frozen else postgres.start()
    eventually(lambda: door.state().works)
    assert asyncio.run(door.admit(Request()))[0].payload != row.payload
    reader = Ledger(settings.ledger)
    eventually(lambda: reader.rows(settings.key_id, row.payload)[0]["num_tokens"] == 9)
    door.close()
    finisher.close()
