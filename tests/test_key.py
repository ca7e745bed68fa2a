import json
import stat
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import CovertLogitsError, Detector, Key, KeyFileError, PayloadError
from covert_logits.format.message import Codebook

from .support import KEY_FILE, SMOL, marked_ids, seeded_key

FIELDS = json.loads(KEY_FILE.read_text())


def test_a_saved_key_is_private_whole_and_never_replaced(tmp_path):
    key, path = Key.generate(SMOL), tmp_path / "key.json"
    key.save(path)
    with pytest.raises(KeyFileError, match="never overwritten"):
        Key.generate(SMOL).save(path)
    assert Key.load(path) == key != Key.generate(SMOL)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [file.name for file in tmp_path.iterdir()] == ["key.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_key_saved_by_an_editor_opens(key, tmp_path, encoding):
    path = tmp_path / "key.json"
    path.write_text(json.dumps(FIELDS, indent=4, sort_keys=True), encoding, newline="\r\n")
    assert Key.load(path) == key


@pytest.mark.parametrize("field", sorted(FIELDS))
@pytest.mark.parametrize("remove", [False, True])
def test_the_key_id_commits_to_every_field(tmp_path, field, remove):
    fields = FIELDS | {field: "00" if isinstance(FIELDS[field], str) else -1}
    if remove:
        del fields[field]
    (tmp_path / "key.json").write_text(json.dumps(fields))
    with pytest.raises(KeyFileError, match="damaged"):
        Key.load(tmp_path / "key.json")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "key.json").write_text(json.dumps(FIELDS | {"version": 3}))
    with pytest.raises(KeyFileError, match="upgrade"):
        Key.load(tmp_path / "key.json")


def test_the_secret_is_in_no_repr_or_traceback(key, tmp_path):
    (tmp_path / "cut.json").write_text(KEY_FILE.read_text()[:400])
    with pytest.raises(KeyFileError) as caught:
        Key.load(tmp_path / "cut.json")
    report = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    assert caught.value.__context__ is None
    assert FIELDS["secret"] not in "".join(report.format()) + repr(key) + repr(Detector(key))


@pytest.mark.parametrize("payload", [-1, 2**32, 1.0, "7", None, True])
def test_a_payload_that_does_not_fit_is_an_error(key, payload):
    with pytest.raises(PayloadError):
        key.checked_payload(payload)


@pytest.mark.parametrize(
    "settings",
    [{"payload_bits": 257}, {"nonce_bits": -1}, {"presence_bits": 8}, {"context_widths": (3, 3)}],
)
def test_bad_settings_name_their_argument(settings):
    with pytest.raises(CovertLogitsError, match=next(iter(settings))):
        Key.generate(SMOL, **settings)


@pytest.mark.parametrize(
    ("payload_bits", "nonce_bits"), [(1, 0), (1, 8), (8, 0), (8, 8), (33, 8), (128, 8), (256, 32)]
)
def test_every_payload_size_round_trips(payload_bits, nonce_bits):
    key = seeded_key(payload_bits=payload_bits, nonce_bits=nonce_bits)
    for payload in (0, 2**payload_bits - 1):
        ids = marked_ids(key, payload, 90 + 3 * payload_bits // 2)
        assert Detector(key).detect(ids[10:]).payload == payload


@pytest.mark.parametrize("nonce_bits", [0, 8])
def test_a_key_without_payload_bits_shows_presence(nonce_bits):
    key = seeded_key(payload_bits=0, nonce_bits=nonce_bits)
    found = Detector(key).detect(marked_ids(key, 0, 50))
    assert (found.verdict, found.payload, len(found.spans)) == ("marked", None, 1)


@given(st.integers(1, 256), st.data())
def test_the_permutation_is_invertible(bits, data):
    codebook = Codebook(seeded_key(None, payload_bits=bits, nonce_bits=2))
    payload = data.draw(st.integers(0, 2**bits - 1))
    messages = codebook.messages([payload], range(4))
    assert codebook.payloads(messages) == [payload] * 4
    assert len({message.tobytes() for message in messages}) == 4
