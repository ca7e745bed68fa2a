"""Record numbers through SIGKILL, two API-server processes, callers and exhaustion."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from covert_logits import Detector

from ..support import seeded_key
from .launch import Server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restart")
    seeded_key(payload_bits=8).save(folder / "key.json")
    return folder


def stream_into(server, streams, tokens):
    with suppress(Exception):  # the server dies under it
        for chunk in server.complete(max_tokens=tokens, stream=True):
            streams.setdefault(chunk.id, []).append(chunk.choices[0].text)


def test_after_sigkill_every_text_resolves_to_its_own_row(tiny_folder, folder):
    flags = "--covert-watermark", folder / "key.json", "--covert-replica", "3/4"
    streams = {}
    with Server(tiny_folder, folder, *flags) as server, ThreadPoolExecutor(16) as pool:
        for _ in range(16):
            pool.submit(stream_into, server, streams, 400)
            time.sleep(0.2)
        deadline = time.monotonic() + 200
        while len(streams) < 16 or min(len("".join(s).split()) for s in streams.values()) < 80:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        server.kill()
    with Server(tiny_folder, folder, *flags, "--api-server-count", 2) as server:
        assert server.metric("covert_numbers_left_ratio") == 0.75
        assert server.metric("covert_ledger_up") == 1
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda _: stream_into(server, streams, 80), range(16)))
            list(pool.map(lambda _: server.complete(max_tokens=1), range(32)))
        with pytest.raises(openai.InternalServerError, match="All 64 record numbers"):
            server.complete()
        assert server.metric('covert_requests_total{outcome="marked"}') == 48
        assert server.metric("covert_numbers_left_ratio") == server.metric("covert_ledger_up") == 0
        server.stop()
    assert [path.name for path in folder.glob("ledger*")] == ["ledger.sqlite"]
    assert "record numbers are left" in server.log.read_text()
    owners = {int(row["payload"]): row["request_id"] for row in server.rows()}
    assert sorted(owners) == list(range(192, 256))
    assert len(streams) == 32
    detector = Detector(seeded_key(payload_bits=8))
    for request_id, pieces in streams.items():
        assert owners[detector.detect("".join(pieces)).payload].startswith(request_id)
