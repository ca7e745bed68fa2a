import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from covert_logits.serving.ledger import Entry, LedgerError
from covert_logits.serving.sqlite_ledger import SqliteLedger

NUMBERED = Entry("request", "model", None, numbered=True)


def numbers(ledger, count, span=range(2**32), key_id="key", entry=NUMBERED):
    return [ledger.record(key_id, span, [entry])[0].payload for _ in range(count)]


def test_numbers_never_repeat_across_connections_and_restarts(tmp_path):
    def server(_):
        return numbers(SqliteLedger(tmp_path / "ledger", writable=True), 25, range(100, 300))

    with ThreadPoolExecutor(4) as pool:
        issued = [number for part in pool.map(server, range(8)) for number in part]
    assert sorted(issued) == list(range(100, 300))


def test_running_out_is_an_error_and_a_new_key_starts_afresh(tmp_path):
    ledger = SqliteLedger(tmp_path / "ledger", writable=True)
    *issued, refused = ledger.record("old", range(4), [NUMBERED] * 5)
    assert sorted(row.payload for row in issued) == [0, 1, 2, 3]
    assert "new key" in str(refused)
    assert sorted(numbers(ledger, 4, range(4), "new")) == [0, 1, 2, 3]


def test_a_changed_range_skips_numbers_that_are_taken(tmp_path):
    ledger = SqliteLedger(tmp_path / "ledger", writable=True)
    assert sorted(numbers(ledger, 4, range(4)) + numbers(ledger, 4, range(8))) == list(range(8))


def test_two_ledgers_for_one_key_start_apart(tmp_path):
    first, second = (
        numbers(SqliteLedger(tmp_path / name, writable=True), 3, range(2**256)) for name in "ab"
    )
    assert not set(first) & set(second)


def test_a_caller_keeps_a_number(tmp_path):
    ledger = SqliteLedger(tmp_path / "ledger", writable=True)
    entries = [NUMBERED._replace(caller=name, per_caller=True) for name in ("a", "b'; --", "a")]
    a, b, again = ledger.record("key", range(2**200), entries)
    assert a.payload == again.payload != b.payload
    assert [row["caller"] for row in SqliteLedger(ledger.path).rows("key", b.payload)] == ["b'; --"]


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "text").write_text("This is no database. " * 20)
    with sqlite3.connect(tmp_path / "other") as database:
        database.execute("CREATE TABLE things (name)")
    for name in ("text", "other"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(LedgerError):
            SqliteLedger(tmp_path / name, writable=True)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(LedgerError, match="No such file"):
        SqliteLedger(tmp_path / "missing")


def test_a_deleted_ledger_is_noticed(tmp_path):
    ledger = SqliteLedger(tmp_path / "ledger", writable=True)
    ledger.path.unlink()
    with pytest.raises(LedgerError):
        numbers(ledger, 1)
