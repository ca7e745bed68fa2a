"""The ledger's file: sharing, closing and copying it."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from covert_logits.serving.ledger import Ledger, LedgerError, disks

from .support import DATA
from .test_ledger import numbers

# Root may write to any folder, so the reader gives that right up once it has imported all.
READ_AS_A_GUEST = """import os, sys
from covert_logits.serving.ledger import Ledger
if os.geteuid() == 0:
    os.chroot(sys.argv[1]), os.chdir("/"), os.setuid(65534)
else:
    os.chdir(sys.argv[1])
print(len(list(Ledger("ledger").find())))"""


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "text").write_text("This is no database. " * 20)
    with sqlite3.connect(tmp_path / "other") as database:
        database.execute("CREATE TABLE things (name)")
    for name in ("text", "other"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(LedgerError):
            Ledger(tmp_path / name, writable=True)
        assert (tmp_path / name).read_bytes() == before


def test_a_deleted_ledger_is_noticed(tmp_path):
    ledger = Ledger(tmp_path / "ledger", writable=True)
    ledger.path.unlink()
    with pytest.raises(LedgerError):
        numbers(ledger, 1)


def test_the_last_to_close_leaves_one_complete_file(tmp_path):
    first, second = (Ledger(tmp_path / "ledger", writable=True) for _ in "ab")
    reader = Ledger(tmp_path / "ledger")
    numbers(first, 2)
    first.close()
    numbers(second, 3)
    assert len(list(reader.find())) == 5
    second.close()
    assert len(list(reader.find())) == 5
    assert [path.name for path in tmp_path.iterdir()] == ["ledger"]


@pytest.mark.parametrize("state", ["closed", "killed", "killed, with its index", "version 1"])
def test_a_copy_in_a_read_only_folder_is_read_whole(tmp_path, state):
    ledger, copy = Ledger(tmp_path / "ledger", writable=True), tmp_path / "copy"
    numbers(ledger, 5)
    if state == "closed":
        ledger.close()
    copy.mkdir()
    for path in tmp_path.glob("ledger*"):
        if "index" in state or not path.name.endswith("-shm"):
            subprocess.run(["cp", path, copy], check=True)  # opening it here would drop our locks
    if state == "version 1":
        (copy / "ledger-wal").unlink()
        shutil.copy(DATA / "ledger-v1.sqlite", copy / "ledger")
    for path in copy.iterdir():
        path.chmod(0o444)
    copy.chmod(0o555)
    count = int(subprocess.check_output([sys.executable, "-c", READ_AS_A_GUEST, copy]))
    assert count == (4 if state == "version 1" else 5)


def test_a_checkpoint_never_runs_beside_a_commit(tmp_path):
    """That pair is what loses rows in SQLite up to 3.51.2, whose own locks allow it."""
    writer, closer = (Ledger(tmp_path / "ledger", writable=True) for _ in "ab")
    with ThreadPoolExecutor() as pool:
        with writer.database.transaction():
            closed = pool.submit(closer.close)
            assert not wait([closed], timeout=1.5).done
        closed.result()


def test_the_documented_backup_holds_every_row_of_a_live_ledger(tmp_path):
    numbers(ledger := Ledger(tmp_path / "ledger", writable=True), 5)
    with closing(sqlite3.connect(f"file:{ledger.path}?mode=ro", uri=True)) as database:
        database.execute(f"VACUUM INTO '{tmp_path / 'backup'}'")
    assert list(Ledger(tmp_path / "backup").find()) == list(ledger.find())


def test_a_network_disk_is_refused_for_writing_only(tmp_path, monkeypatch):
    folder = tmp_path / "a share"
    (folder / "local").mkdir(parents=True)
    Ledger(folder / "ledger", writable=True).close()
    place = os.fspath(folder).replace(" ", r"\040")
    mounts = f"a / ext4 rw 0 0\nhost:/ {place} nfs4 rw 0 0\nb {place}/local xfs rw 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(disks, "MOUNTS", tmp_path / "mounts")
    with pytest.raises(LedgerError, match=r"network disk \(nfs4\)"):
        Ledger(folder / "ledger", writable=True)
    assert list(Ledger(folder / "ledger").find()) == []
    assert numbers(Ledger(folder / "local/ledger", writable=True), 1)
