"""Searching among the numbers that a ledger gave out."""

import json
import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import Detector, InputError
from covert_logits.detection import budget, search
from covert_logits.detection.decoding import propose
from covert_logits.detection.decoding.scores import pattern_scores
from covert_logits.detection.decoding.shortlist import Shortlist
from covert_logits.examine import issued
from covert_logits.examine.issued import IssuedNumbers
from covert_logits.format import words
from covert_logits.format.message import Codebook
from covert_logits.serving.ledger import Entry, Ledger
from covert_logits.serving.row_filter import RowFilter

from .support import assert_calibrated, human_text, marked_ids, reseeded, seeded_key


@pytest.fixture(scope="module")
def key():
    return seeded_key(for_server=True)


def shortlist(key, count):
    payloads = words.from_integers(range(count), key.message_bits)
    return {key.key_id: Shortlist.of(Codebook(key), payloads)}


def write(path, key, payloads, caller=None, model="model", time=None):
    ledger = Ledger(path, writable=True)
    ledger.record(key.key_id, range(1), [Entry("id", model, caller, p) for p in payloads])
    if time:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE responses SET time = ? WHERE caller = ?", (time, caller))
    return ledger


def test_fewer_numbers_need_less_text_and_others_are_still_found(key):
    texts, counts = [marked_ids(key, seed, 28, seed) for seed in range(60)], []
    for listed in (None, shortlist(key, 300_000), shortlist(key, 60)):
        found = Detector(key, issued=listed).detect_each(texts)
        counts.append(sum(one.payload == seed for seed, one in enumerate(found)))
        assert Detector(key, issued=listed).detect(marked_ids(key, 2**31, 60)).payload == 2**31
    assert counts[0] + 8 <= counts[1] <= counts[2] - 8, counts


@pytest.mark.parametrize("bits", [20, 32, 48, 100])
def test_the_sieve_keeps_what_an_exact_search_ranks_first(bits):
    key = seeded_key(for_server=True, payload_bits=bits)
    codebook, (listed,) = Codebook(key), shortlist(key, 50_000).values()
    codewords, rng = codebook.codewords(listed.messages), np.random.default_rng(bits)
    for sent in range(20):
        signs = 1 - 2.0 * np.unpackbits(codewords[sent].view(np.uint8), bitorder="little")
        outputs = 6 * signs / len(signs) ** 0.5 + rng.standard_normal(len(signs))
        first = listed.messages[pattern_scores(codewords, outputs).argmax()]
        messages, beliefs = listed.best(codebook, outputs, 256)
        assert messages[beliefs.argmax()].tolist() == first.tolist()


@pytest.mark.parametrize("settings", [{}, {"payload_bits": 6, "nonce_bits": 0}], ids=str)
def test_there_is_no_cap_on_candidates(settings):
    key = seeded_key(**settings)
    many, ids = range(min(40_000, 2**key.payload_bits - 9)), marked_ids(key, 50, 60)
    assert Detector(key).detect(ids, candidates=many).payload == 50
    other = marked_ids(key, 2**key.payload_bits - 1, 300)
    assert Detector(key).detect(other, candidates=many).payload is None


def test_pooling_with_more_callers_than_16_384(cli, tmp_path):
    (key := seeded_key()).save(tmp_path / "key.json")
    ledger = Ledger(tmp_path / "ledger", writable=True)
    callers = [Entry("r", "m", f"c{i}", mode="caller") for i in range(17_000)]
    payload = ledger.record(key.key_id, range(17_000), callers)[123].payload
    rows = (json.dumps(marked_ids(key, payload, 20, seed)) for seed in range(8))
    (replies := tmp_path / "replies.jsonl").write_text("\n".join(rows))
    options = "--key", tmp_path / "key.json", "--ledger", ledger.path
    assert 'caller "c123"' in cli("detect", *options, "--pool", replies)[1]


def errors(key, count, numbers, *, marked, length=40):
    """p-values of false marks, or of wrong payloads in text that carries one outside the ledger."""
    human, p_values = key.vocabulary.encode(human_text()), []
    for seed in range(count):
        own = reseeded(key, seed)
        ids = marked_ids(own, numbers, length, seed) if marked else human[seed * 40 :][:length]
        found = Detector(own, alpha=0.1, issued=shortlist(own, numbers)).detect(ids)
        payloads = {found.payload, *(span.payload for span in found.spans)}
        wrong = [s.p_value for s in found.spans if s.payload != numbers] or [found.p_value]
        p_values.append(1.0 if marked and payloads <= {None, numbers} else min(wrong))
    return p_values


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "another payload"])
@pytest.mark.parametrize(("numbers", "count"), [(20, 1000), (9000, 300)])
def test_the_bound_holds_with_a_ledger(key, numbers, count, marked):
    assert_calibrated(errors(key, count, numbers, marked=marked))


def test_the_bound_holds_where_windows_only_look_their_lists_up(key, monkeypatch):
    monkeypatch.setattr(search, "_WINDOW_VISITS", 0)
    small = seeded_key(for_server=True, payload_bits=12)
    assert_calibrated(errors(small, 400, 1000, marked=False, length=300))


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "another payload"])
def test_control_a_whole_share_for_each_number_is_noticed(key, monkeypatch, marked):
    monkeypatch.setattr(propose, "_normalised", np.zeros_like)
    monkeypatch.setattr(budget, "shortlist_shares", lambda exclusive: (1.0, 1.0))
    with pytest.raises(AssertionError):
        assert_calibrated(errors(key, 100, 20, marked=marked))


def test_filters_narrow_the_numbers(key, tmp_path):
    write(
        path := tmp_path / "ledger", key, [1, 2, 2], "a", "small", "2027-01-01T23:59:59.999+00:00"
    )
    write(path, key, [3, None], "b'; --", "large", "2027-01-02T00:00:00.000+00:00")
    ledger = write(path, reseeded(key, 1), [4], "c")

    def numbers(**given):
        return ledger.issued(key.key_id, 32, RowFilter.of(**given)).payloads[:, 0].tolist()

    assert numbers() == [1, 2, 3]
    assert numbers(until="2027-01-01") == numbers(until=date(2027, 1, 1)) == [1, 2]
    assert numbers(since="2027-01-02") == numbers(since="2027-01-02T01:00+01:00") == [3]
    assert numbers(since="2027-01-01 23:59:59z", until="2027-01-02T00:00") == [1, 2, 3]
    assert numbers(caller="b'; --") == numbers(model="large") == [3]
    assert numbers(caller="a", model="large") == []
    for bad in ({"since": "01/02/2027"}, {"since": "2027-01-02", "until": "2027-01-01"}):
        with pytest.raises(InputError, match="since"):
            RowFilter.of(**bad)


@given(st.sampled_from([8, 32, 33, 64, 65, 256]), st.data())
def test_payloads_of_any_size_come_out_of_the_ledger_whole(bits, data):
    payloads = data.draw(st.lists(st.integers(0, 2**bits - 1), max_size=6))
    rows = words.distinct(words.from_decimal(",".join(map(str, payloads * 2)), bits))
    assert sorted(map(words.to_integer, rows)) == sorted(set(payloads))


def test_the_index_is_kept_topped_up_and_rebuilt(key, tmp_path, monkeypatch):
    def numbers(ledger):
        (listed,) = IssuedNumbers([ledger], [key]).shortlists.values()
        return sorted(Codebook(key).payloads(listed.messages))

    monkeypatch.setattr(issued, "INDEX_FROM", 5)
    path = tmp_path / "ledger"
    assert numbers(write(path, key, range(6))) == [*range(6)]
    (index,) = tmp_path.glob(".*.index")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE responses SET payload = '99' WHERE id = 1"
        )  # only a rebuild sees it
    ledger = write(path, key, [6])
    assert numbers(ledger) == [*range(7)]
    index.write_bytes(index.read_bytes()[:-30])
    assert numbers(ledger) == [*range(1, 7), 99]
    other = write(tmp_path / "other", key, range(10, 18))
    index.rename(index.with_name(index.name.replace("ledger", "other")))
    assert numbers(other) == [*range(10, 18)]


def test_the_command_searches_narrows_and_says_what_it_did(cli, key, tmp_path):
    key.save(tmp_path / "key.json")
    write(path := tmp_path / "ledger", key, range(1, 20_000), "others")
    write(path, key, [0], "blue")
    texts = [marked_ids(key, 0, 24, seed=1), marked_ids(key, 2**31, 60)]
    (rows := tmp_path / "texts.jsonl").write_text("\n".join(map(json.dumps, texts)))
    options = rows, "--key", tmp_path / "key.json", "--ledger", path
    assert json.loads(cli("detect", *options, "--json")[1].splitlines()[0])["payload"] is None
    output = cli("detect", *options, "--caller", "blue")[1]
    assert 'request id "id' in output
    assert f"no row has the payload {2**31}" in output
    cli("scan", *options, "--caller", "blue", "--workers", 2, "--out", out := tmp_path / "out")
    first, second = map(json.loads, out.read_text().splitlines())
    assert (first["payload"], second["payload"], second["ledger"]) == (0, 2**31, [])
    assert first["search"]["ledger"] == RowFilter(caller="blue")._asdict() | {"numbers": 1}
    assert "No row" in cli("detect", *options, "--caller", "Blue")[2]
    assert "need --ledger" in cli("detect", *options[:3], "--caller", "blue")[2]


@pytest.mark.parametrize("bits", [32, 64, 100])
@given(st.data())
def test_merging_gives_each_number_once_and_names_the_new_ones(bits, data):
    numbers = st.lists(st.integers(0, 3) | st.integers(0, 2**bits - 1))
    old, more = data.draw(numbers), data.draw(numbers)
    known = words.distinct(words.from_integers(old, bits))
    both, new = words.merged(known, words.from_integers(more, bits))
    assert both.tolist() == words.distinct(words.from_integers(old + more, bits)).tolist()
    assert sorted(map(words.to_integer, new)) == sorted({*more} - {*old})


@pytest.mark.parametrize("settings", [{}, {"for_server": True}], ids=str)
def test_a_refresh_sorts_and_permutes_only_the_new_numbers(tmp_path, monkeypatch, settings):
    key, sizes = seeded_key(**settings), []
    numbers = IssuedNumbers([write(tmp_path / "ledger", key, range(500))], [key])
    write(tmp_path / "ledger", key, [1000, 700])
    with monkeypatch.context() as patch:
        sort, permute = np.sort, Codebook.with_nonces
        patch.setattr(np, "sort", lambda rows: sizes.append(len(rows)) or sort(rows))
        patch.setattr(
            Codebook, "with_nonces", lambda *all: sizes.append(len(all[1])) or permute(*all)
        )
        assert [numbers.refresh(), numbers.refresh()] == [True, False]
        (listed,), codebook = numbers.shortlists.values(), Codebook(key)
        assert listed.holds(codebook, codebook.messages([700, 701], [0])).tolist() == [True, False]
    assert max(sizes) == 2
    assert {*codebook.payloads(listed.messages)} == {*range(500), 700, 1000}


def test_a_pool_of_callers_reads_no_other_numbers(cli, tmp_path, monkeypatch):
    (key := seeded_key()).save(tmp_path / "key.json")
    ledger = Ledger(tmp_path / "ledger", writable=True)
    (row,) = ledger.record(key.key_id, range(9), [Entry("r", "m", "blue", mode="caller")])
    (replies := tmp_path / "replies.jsonl").write_text(json.dumps(marked_ids(key, row.payload, 60)))
    monkeypatch.delattr(Ledger, "issued")
    options = "--key", tmp_path / "key.json", "--ledger", ledger.path
    assert 'caller "blue"' in cli("detect", *options, "--pool", replies)[1]
