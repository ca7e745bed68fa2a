"""A real vLLM server's throughput, with and without the flag."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.server.launch import Server
from tests.support import KEY_FILE

from .report import table
from .setup import SMALL
from .timing import compared, side_by_side

TOKENS = 16


def measure(run):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        flags = "--covert-watermark", KEY_FILE, "--covert-ledger", Path(folder, "ledger.sqlite")
        with Server(SMALL, folder, *flags) as marked, Server(SMALL, folder) as plain:
            for streams, sampling in ((1, {}), (16, {}), (16, {"temperature": 0.7, "top_p": 0.9})):

                def load(server, streams=streams, sampling=sampling):
                    with ThreadPoolExecutor(streams) as pool:
                        list(
                            pool.map(
                                lambda _: server.complete(max_tokens=TOKENS, **sampling),
                                range(streams),
                            )
                        )

                seconds = side_by_side(
                    [lambda: load(marked), lambda: load(plain)], run.count(10, 2)
                )
                rows.append([streams, "low" if sampling else "T = 1", *compared(seconds / TOKENS)])
    return {
        "serving": table(["Streams", "Sampling", "Marked, ms a step", "Unmarked", "Ratio"], rows)
    }
