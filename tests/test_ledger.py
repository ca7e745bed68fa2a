"""What holds for a ledger in either database."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits.serving.ledger import Entry, Evidence, Ledger, LedgerError, RepeatedPayloadError
from covert_logits.serving.ledger.numbering import NumberCounter

NUMBERED = Entry("request", "model", None, mode="record")


def numbers(ledger, count, span=range(2**32), key_id="key", entry=NUMBERED):
    return [ledger.record(key_id, span, [entry])[0].payload for _ in range(count)]


def side_by_side(location, work, count=6):
    """Servers that start at the same moment, each with its own connection."""
    start = threading.Barrier(count)

    def server(_):
        start.wait()
        with Ledger(location, writable=True) as ledger:
            return work(ledger)

    with ThreadPoolExecutor(count) as pool:
        return [one for part in pool.map(server, range(count)) for one in part]


def test_numbers_never_repeat_across_connections_and_restarts(location):
    def work(ledger):
        return numbers(ledger, 10, range(100, 220))

    assert sorted(side_by_side(location, work) + side_by_side(location, work)) == [*range(100, 220)]


def test_reserves_of_a_large_range_never_overlap(location):
    def work(ledger):
        batches = (ledger.record("key", range(2**32), [NUMBERED] * 300) for _ in range(8))
        return [row for batch in batches for row in batch]

    rows = side_by_side(location, work)
    assert len({row.payload for row in rows}) == len(rows) == 14_400
    stored = Ledger(location).database.query("SELECT id, payload FROM responses")
    assert {(row, int(payload)) for row, payload in stored} == set(rows)


def test_replicas_agree_on_callers_and_on_repeats(location):
    callers = [NUMBERED._replace(mode="caller", caller=f"team-{i}") for i in range(10)]
    asked = [Entry("r", "m", None, i, "request", must_be_new=True) for i in (*range(10), 0)]
    found = side_by_side(location, lambda ledger: ledger.record("a", range(2**32), callers))
    assert len({row.payload for row in found}) == 10
    found = side_by_side(location, lambda ledger: ledger.record("b", range(2**32), asked))
    served = [row.payload for row in found if not isinstance(row, RepeatedPayloadError)]
    assert sorted(served) == [*range(10)]


def test_running_out_is_an_error_and_a_new_key_starts_afresh(location):
    ledger = Ledger(location, writable=True)
    *issued, refused = ledger.record("old", range(4), [NUMBERED] * 5)
    assert sorted(row.payload for row in issued) == [0, 1, 2, 3]
    assert "new key" in str(refused)
    assert sorted(numbers(ledger, 4, range(4), "new")) == [0, 1, 2, 3]


def test_a_restarted_server_knows_what_is_left_before_any_request(location):
    numbers(Ledger(location, writable=True), 3, range(4))
    restarted = Ledger(location, writable=True)
    assert restarted.record("key", range(4), []) == []
    assert restarted.share_left("key", range(4)) == 0.25
    assert len(list(restarted.find())) == 3


def test_a_changed_range_or_mode_skips_numbers_that_are_taken(location):
    ledger = Ledger(location, writable=True)
    ledger.record("key", range(8), [Entry("r", "m", None, 6, "request")])
    issued = numbers(ledger, 4, range(4)) + numbers(ledger, 3, range(8))
    assert sorted(issued) == [0, 1, 2, 3, 4, 5, 7]


@given(st.integers(0, 19), st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), max_size=4))
def test_a_counter_gives_each_free_number_once(origin, spans):
    counter, avoided = NumberCounter(range(10, 30), origin), [range(a, a + n) for a, n in spans]
    first = counter.take(3, avoided)
    assert all(any(number in part for part in counter.spent) for number in first)
    assert sorted(first + counter.take(99, avoided)) == sorted(
        {*range(10, 30)}.difference(*avoided)
    )


def test_a_database_that_went_back_in_time_repeats_no_number(location):
    ours, other = Ledger(location, writable=True), Ledger(location, writable=True)
    given = numbers(ours, 3) + numbers(other, 3)
    with other.database.transaction():
        other.database.query("DELETE FROM responses")
        other.database.query("UPDATE counters SET issued = 0")
    given += [row.payload for row in ours.record("key", range(2**32), [NUMBERED] * 3000)]
    assert len(set(given)) == len(given)


def test_two_ledgers_for_one_key_start_apart(new_location):
    first, second = (
        numbers(Ledger(new_location("sqlite"), writable=True), 3, range(2**256)) for _ in "ab"
    )
    assert not set(first) & set(second)


def test_a_caller_keeps_a_number(location):
    ledger, names = Ledger(location, writable=True), ("a", "b'; -- %s ? \\ \N{SNOWMAN}", "a")
    entries = [NUMBERED._replace(caller=name, mode="caller") for name in names]
    a, b, again = ledger.record("key", range(2**200), entries)
    assert a.payload == again.payload != b.payload
    assert [row["caller"] for row in Ledger(location).rows("key", b.payload)] == [names[1]]


def test_rows_are_finished_or_withdrawn(location):
    ledger = Ledger(location, writable=True)
    done, withdrawn, open_ = ledger.record("key", range(2**32), [NUMBERED] * 3)
    ledger.finish({done.row: Evidence(61.25, 200, 0.5, 0.75)})
    ledger.withdraw([withdrawn.row])
    found = [(row["payload"], row["evidence_bits"], row["num_tokens"]) for row in ledger.find()]
    assert found == [(done.payload, 61.25, 200), (open_.payload, None, None)]


def test_a_reader_creates_and_changes_nothing(location):
    for options in ({}, {"writable": True, "create": False}):
        with pytest.raises(LedgerError, match=r"No such file|holds no covert-logits ledger"):
            Ledger(location, **options)
    Ledger(location, writable=True).close()
    with pytest.raises(LedgerError, match="isn't open for writing"):
        numbers(Ledger(location), 1)
