"""A real `vllm serve` on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import openai

from covert_logits.serving.ledger import Ledger

from ..support import ROOT

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(ROOT),
}
ENGINE = {
    "worker_cls": "tests.server.cpu_worker.Worker",
    "compilation_config": {"custom_ops": ["none"]},
    "enforce_eager": True,
    "dtype": "float32",
    "max_model_len": 512,
    "max_num_seqs": 16,
    "kv_cache_memory_bytes": 1 << 29,
}
API_KEY = "test-api-key"


def serve_command(model, *flags):
    engine = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}".replace("'", '"'))
        for name, value in ENGINE.items()
    ]
    vllm = Path(sys.executable).with_name("vllm")
    return list(map(str, [vllm, "serve", model, "--host=127.0.0.1", *engine, *flags]))


class Server:
    def __init__(self, model, folder, *flags, environment=None, ledger=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}", Path(folder, f"server-{port}.log")
        self.ledger = ledger or Path(folder, "ledger.sqlite")
        own = "--port", port, "--served-model-name", "model", "--api-key", API_KEY
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                serve_command(model, *own, *flags),
                env=os.environ | ENVIRONMENT | (environment or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=API_KEY, max_retries=0)

    def __enter__(self):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.get("/health")
                return self
            time.sleep(0.3)
        self.kill()
        raise AssertionError(f"The server didn't start:\n{self.log.read_text()[-6000:]}")

    def __exit__(self, *error):
        self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def get(self, path):
        request = urllib.request.Request(
            self.url + path, headers={"Authorization": f"Bearer {API_KEY}"}
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.read().decode()

    def post(self, path, body, key=API_KEY):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=300) as response:
            return json.load(response)

    def stop(self):
        """As an orchestrator does."""
        self.process.terminate()
        self.process.wait(120)

    def metric(self, prefix):
        lines = self.get("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    def rows(self):
        with Ledger(self.ledger) as ledger:
            return list(ledger.find())

    def finished_rows(self):
        for _ in range(100):
            if all(row["evidence_bits"] is not None for row in self.rows()):
                break
            time.sleep(0.1)
        return self.rows()

    def complete(self, prompt="Once upon a time", max_tokens=60, **options):
        """Options that the OpenAI API lacks go in the request's body."""
        own = {name: options.pop(name) for name in ("stream", "extra_headers") if name in options}
        body = {"min_tokens": max_tokens, "return_token_ids": True, **options}
        return self.client.completions.create(
            model="model", prompt=prompt, max_tokens=max_tokens, extra_body=body, **own
        )
