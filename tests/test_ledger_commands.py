"""`covert-logits ledger`, and detection with several ledgers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from covert_logits.examine.examiner import Examiner
from covert_logits.serving.ledger import Entry, Ledger, RepeatedPayloadError, upkeep

from .support import DATA, MARKED
from .test_ledger import NUMBERED, numbers

SMALL = range(8)


@pytest.fixture
def find(cli):
    def found(location, *options):
        code, output, _ = cli("ledger", "find", "--ledger", location, "--json", *options)
        assert code == (0 if output else 1)
        return [json.loads(line) for line in output.splitlines()]

    return found


def backdate(ledger, caller, time="2020-01-01T00:00:00.000+00:00"):
    with ledger.database.transaction():
        ledger.database.query("UPDATE responses SET time = ? WHERE caller = ?", time, caller)


def test_rows_are_found_by_payload_request_caller_and_time(location, find, cli):
    ledger = Ledger(location, writable=True)
    ledger.record("one", SMALL, [Entry("cmpl-a-0", "m", "blue", 5, covert_id="c0ffee")])
    ledger.record("two", SMALL, [Entry("cmpl-ab", "m", "=red\x1b", 5), Entry("x", "m", None)])
    backdate(ledger, "blue")

    def requests(*options):
        return [row["request_id"] for row in find(location, *options)]

    assert requests() == ["cmpl-a-0", "cmpl-ab", "x"]
    assert requests("--payload", "0x5") == ["cmpl-a-0", "cmpl-ab"]
    assert requests("--payload", 5, "--key-id", "two") == ["cmpl-ab"]
    for name in ("cmpl-a", "cmpl-a-0", "c0ffee"):
        assert requests("--request", name) == ["cmpl-a-0"]
    assert requests("--caller", "blue") == requests("--until", "2020-01-01") == ["cmpl-a-0"]
    assert requests("--since", "2021-01-01") == requests("--key-id", "tw") == ["cmpl-ab", "x"]
    assert requests("--caller", "%") == requests("--payload", 6) == []
    assert "\t5\t'=red\ufffd\tm\t" in cli("ledger", "find", "--ledger", location)[1]


def test_pruned_and_erased_numbers_never_come_again(location, cli, find):
    ledger, asked = Ledger(location, writable=True), Entry("r", "m", "old", 7, "request", True)
    ledger.record("key", SMALL, [asked])
    given = numbers(ledger, 2, range(4), entry=NUMBERED._replace(caller="old"))
    given += numbers(ledger, 2, range(4), entry=NUMBERED._replace(caller="red", mode="caller"))[:1]
    backdate(ledger, "old")
    prune = "ledger", "prune", "--ledger", location, "--older-than"
    assert "3 rows" in cli(*prune, "90d", "--dry-run")[1]
    assert "no rows" in cli(*prune, "2020-01-01")[1]
    assert len(find(location)) == 5
    assert "3 rows" in cli(*prune, "90d")[1]
    assert "2 rows" in cli("ledger", "erase", "--ledger", location, "--caller", "red")[1]
    assert find(location) == ledger.caller_payloads("key") == []
    assert isinstance(ledger.record("key", SMALL, [asked])[0], RepeatedPayloadError)
    given += numbers(ledger, 1, SMALL, entry=NUMBERED._replace(caller="red", mode="caller"))
    *rest, refused = ledger.record("key", SMALL, [NUMBERED] * 4)
    assert sorted(given + [row.payload for row in rest]) == [*range(7)]
    assert "are used" in str(refused)


@pytest.mark.parametrize("age", ["90", "3m", "-1d", "2999-01-01", "yesterday"])
def test_an_unclear_age_deletes_nothing(new_location, cli, find, age):
    numbers(Ledger(location := new_location("sqlite"), writable=True), 1)
    code, _, error = cli("ledger", "prune", "--ledger", location, f"--older-than={age}")
    assert (code, "--older-than" in error, len(find(location))) == (2, True, 1)


def test_an_erased_caller_goes_in_both_spellings_and_no_option_is_dropped(location, cli, find):
    entries = [NUMBERED._replace(caller=name, mode="caller") for name in ("équipe", "Ã©quipe", "b")]
    (ledger := Ledger(location, writable=True)).record("key", SMALL, entries)
    erase = "ledger", "erase", "--ledger", location, "--caller", "équipe"
    with pytest.raises(SystemExit):
        cli(*erase, "--caller", "b")
    assert "2 rows" in cli(*erase)[1]
    assert [row["payload"] for row in find(location)] == ledger.caller_payloads("key")


def test_an_erased_name_is_gone_from_the_files(tmp_path, cli):
    server = Ledger(tmp_path / "ledger", writable=True)
    for name in ("kept-caller", "gone-caller") * 20:
        numbers(server, 1, entry=NUMBERED._replace(caller=name, mode="caller"))
    cli("ledger", "erase", "--ledger", server.path, "--caller", "gone-caller")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"kept-caller" in stored, b"gone-caller" in stored) == (True, False)


def test_imports_are_whole_and_add_nothing_twice(location, new_location, cli, find, tmp_path):
    old, other = shutil.copy(DATA / "ledger-v1.sqlite", tmp_path), new_location("sqlite")
    with Ledger(other, writable=True) as source:
        source.record("key", SMALL, [NUMBERED] * 3 + [Entry("unmarked\0", "m", None)])
    assert cli("ledger", "import", "--ledger", location, old, other)[1].count("0 there") == 2
    for own, copied in zip(find(old) + find(other), find(location), strict=True):
        assert (
            own | {"request_id": own["request_id"].replace("\0", "?")}
        ).items() <= copied.items()
    again = cli("ledger", "import", "--ledger", location, other, location)[1]
    assert (again.count(" 0 rows added"), "same numbers" in again) == (2, False)
    assert "4 rows added, 4 there" in cli("ledger", "import", "--ledger", other, location)[1]
    assert (DATA / "ledger-v1.sqlite").read_bytes() == (tmp_path / "ledger-v1.sqlite").read_bytes()
    taken = {row["payload"] for row in find(other, "--key-id", "key")} - {None}
    cli("ledger", "prune", "--ledger", location, "--older-than", "0h")
    assert {*numbers(Ledger(location, writable=True), 5, SMALL)} == {*SMALL} - taken


@pytest.mark.parametrize("origins", [(2, 5), (2, 2)], ids=["two ledgers", "a ledger and its copy"])
def test_an_import_says_when_both_ledgers_gave_a_number(
    location, new_location, cli, find, monkeypatch, origins
):
    first, second = location, new_location("sqlite")
    for place, origin in zip((first, second), origins, strict=True):
        monkeypatch.setattr("secrets.randbelow", lambda _, origin=origin: origin)
        with Ledger(place, writable=True) as ledger:
            numbers(ledger, 8, SMALL)
    assert "up to 8 of the same" in cli("ledger", "import", "--ledger", first, second)[1]
    assert len(find(first, "--payload", 3)) == 2


def test_upkeep_fails_no_request_of_a_live_server(location, new_location, cli, monkeypatch):
    monkeypatch.setattr(upkeep, "ROWS_A_TURN", 100)
    with Ledger(other := new_location("sqlite"), writable=True) as source:
        source.record("key", range(2**32), [NUMBERED._replace(caller=c) for c in "ab" * 1000])
        backdate(source, "a")
    server, given = Ledger(location, writable=True), []

    def look_after():
        commands = ("import", other), ("prune", "--older-than", "1d"), ("erase", "--caller", "b")
        return [cli("ledger", name, "--ledger", location, *rest)[0] for name, *rest in commands]

    with ThreadPoolExecutor() as pool:
        done = pool.submit(look_after)
        while not done.done():
            given += numbers(server, 1)
    assert done.result() == [0, 0, 0]
    assert [row["payload"] for row in server.find()] == given


def test_detection_reads_every_ledger_and_later_rows(
    location, new_location, key, records, tmp_path
):
    (payload, text), other = MARKED[0], new_location("sqlite")
    Ledger(other, writable=True).record(key.key_id, SMALL, [Entry("other", "m", None, payload + 1)])
    ledger = Ledger(location, writable=True)
    examiner = Examiner(key, ledger=[location, other])
    ledger.record(key.key_id, SMALL, [Entry("wanted", "m", "blue", payload)])
    assert (examiner.refresh(), examiner.refresh()) == (True, False)
    assert examiner.search.description["ledger"]["numbers"] == 2
    (tmp_path / "answer.txt").write_text(text)
    for first, second in ((location, other), (other, location)):
        (found,) = records(tmp_path / "answer.txt", "--ledger", first, "--ledger", second)
        assert [row["request_id"] for row in found["ledger"]] == ["wanted"]
        assert found["search"]["ledger"]["numbers"] == 2
