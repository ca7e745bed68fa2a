"""Workers that hang, die or run out of memory, on a server with the default token and signing."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import Item
from covert_logits.reports.signing import Signer
from covert_logits.web.confinement import memory_capped
from covert_logits.web.signed_reports import public_pem
from covert_logits.web.worker import TaskFailed, Worker

from .service import serving
from .support import KEY_FILE, MARKED

PAYLOAD, TEXT = MARKED[0]
FILES = {"fatal.txt": TEXT, "fine.txt": TEXT}


@pytest.fixture(scope="module")
def service(key, tmp_path_factory):
    Examiner(key).examine(Item.of_content("compiled before the time limit counts", TEXT))
    options = "--key", KEY_FILE, "--workers", 1, "--time-limit", 3, "--rate-limit", 1000
    with serving(tmp_path_factory.mktemp("service"), *options) as running:
        yield running


def kill_unseen(service, workers):
    """The server is paused meanwhile, so that it gives no task to one that is still dying."""
    (server := psutil.Process(service.process.pid)).suspend()
    for worker in workers:
        worker.kill()
        while worker.status() != "zombie" or worker.num_threads() > 1:
            time.sleep(0.01)
    server.resume()


def test_by_default_it_is_on_loopback_with_a_fresh_token_and_a_lasting_signature(service, key):
    assert service.url.startswith("http://127.0.0.1:")
    assert len(service.token) == 64
    assert service.detect(TEXT, token="").status == 401
    assert service.verify(service.detect(TEXT).data)["authentic"]
    assert service.request("/v1/public-key").data == public_pem(Signer.derived_from(key))
    assert "pass --sign" in service.log()
    assert '"name": "operator"' in service.log()
    assert service.token not in service.log()


def test_the_rate_limit_can_be_set(service):
    response = service.upload({"rows.jsonl": '{"text": "a row"}\n' * 1001})
    assert response.status == 429
    assert "1,000 texts a minute" in response.json()["detail"]


@pytest.mark.parametrize("fate", ["took too long", "crashed"])
def test_a_file_that_stops_its_reader_fails_alone(service, fate):
    service.upload(FILES)  # so that no reader is still starting
    while any(worker.status() != "sleeping" for worker in service.workers()):
        time.sleep(0.1)
    readers = service.workers()[1:]
    for reader in readers:
        reader.suspend()
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(service.upload, FILES)
        for _ in range(10):
            assert service.detect(TEXT).json()["payload"] == PAYLOAD
        assert not upload.done()
        if fate == "crashed":
            kill_unseen(service, readers)
        else:
            while len(left := [reader for reader in readers if reader.is_running()]) == 2:
                time.sleep(0.02)
            left[0].resume()
        failed, fine = upload.result().json()["records"]
    assert (failed["verdict"], failed["source"]) == ("error", "fatal.txt")
    assert fate in failed["error"]
    assert fine["payload"] == PAYLOAD


def test_a_worker_that_died_while_idle_fails_nothing(service):
    kill_unseen(service, service.workers()[:1])
    assert service.detect(TEXT).json()["payload"] == PAYLOAD


def test_stopping_leaves_no_process(service):
    workers = service.workers()
    service.process.terminate()
    assert service.process.wait(20) == 0
    assert psutil.wait_procs(workers, 5)[1] == []
    assert "Traceback" not in service.log()


def allocate(mib, state):
    with memory_capped(64 << 20):
        return len(bytearray(mib << 20))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a reader's memory")
def test_a_task_past_the_memory_cap_fails():
    worker = Worker(None)
    assert worker.run(partial(allocate, 16), 60) == 16 << 20
    with pytest.raises(TaskFailed, match="out of memory"):
        worker.run(partial(allocate, 128), 60)
    assert not worker.is_alive


def test_an_unforeseen_error_is_logged_without_its_message(caplog):
    with pytest.raises(TaskFailed, match="crashed"):
        Worker("submitted text").run(float, 60)
    assert "ValueError at worker.py" in caplog.text
    assert "submitted" not in caplog.text
