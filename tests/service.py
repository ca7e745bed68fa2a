"""`covert-logits serve` in a process of its own, on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import urllib3

from covert_logits.serving.ledger import Entry, Ledger

INVESTIGATOR = "team-blue"
CHECKERS = ("help-desk", "press-office", "front-desk", "night-shift")


def token_of(name):
    return f"{name}-0123456789abcdef"


def write_tokens(folder):
    roles = {INVESTIGATOR: "investigator", **dict.fromkeys(CHECKERS, "checker")}
    path = folder / "tokens"
    path.write_text("".join(f"{name} {role} {token_of(name)}\n" for name, role in roles.items()))
    return path


def issue(ledger_path, key, payload, caller="customer-17"):
    with Ledger(ledger_path, writable=True) as ledger:
        ledger.record(key.key_id, range(1), [Entry("request-1", "support-chat", caller, payload)])
    return ledger_path


@dataclass
class Service:
    process: subprocess.Popen
    folder: Path
    url: str
    token: str

    def __post_init__(self):
        self._http = urllib3.PoolManager(maxsize=16, retries=False, timeout=600)

    def request(self, path, *, token=None, **body):
        headers = {} if token == "" else {"Authorization": f"Bearer {token or self.token}"}
        return self._http.request(
            "POST" if body else "GET", self.url + path, headers=headers, **body
        )

    def detect(self, text, **options):
        return self.request("/v1/detect", json={"text": text}, **options)

    def upload(self, files, path="/v1/detect", **options):
        return self.request(path, fields=[("file", file) for file in files.items()], **options)

    def report(self, files, **options):
        response = self.upload(files, "/v1/report", **options)
        return [json.loads(line) for line in response.data.splitlines()]

    def verify(self, content):
        body = content if isinstance(content, bytes) else content.encode()
        return self.request("/v1/verify", body=body).json()

    def workers(self):
        """Oldest first, which puts those for short texts before those for files."""
        alive = (p for p in psutil.Process(self.process.pid).children() if p.status() != "zombie")
        workers = (p for p in alive if "--multiprocessing-fork" in p.cmdline())
        return sorted(workers, key=lambda p: (p.create_time(), p.pid))

    def log(self):
        return (self.folder / "stderr").read_text()


@contextmanager
def serving(folder, *options):
    (temporary := folder / "temporary").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "covert_logits", "serve", "--port", "0", *map(str, options)]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with (
        (folder / "stderr").open("w") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=environment, text=True
        ) as process,
    ):
        try:
            token, line = token_of(INVESTIGATOR), process.stdout.readline()
            if line.startswith("Token: "):
                token, line = line.split()[-1], process.stdout.readline()
            assert line.startswith("Serving on "), (folder / "stderr").read_text()
            yield Service(process, folder, line.split()[-1], token)
        finally:
            process.terminate()
