"""`ServerAssist` against a stand-in that can misbehave. `server/test_reading.py` has a real one."""

import json
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from covert_logits import AssistError, Detector, ServerAssist

from .support import GPT2, seeded_key
from .toy_assistants import ToyModel

API_KEY = "a-secret-api-key"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({})

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, request):
        self.server.requests.append(request)
        status, reply = self.server.failures.pop() if self.server.failures else self.reply(request)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def reply(self, request):
        toy, server = ToyModel(), self.server
        if self.headers["Authorization"] != f"Bearer {API_KEY}":
            return 401, {}
        if self.path == "/v1/models":
            return 200, {
                "data": [{"id": "adapter", "parent": "toy"}, {"id": "toy", "parent": None}]
            }
        if self.path == "/tokenize":
            ids = toy.opening(None) if "messages" in request else server.encode(request["prompt"])
            return 200, {"tokens": np.asarray(ids).tolist(), "max_model_len": server.max_length}
        ids, count = request["prompt"], request["prompt_logprobs"]
        if len(ids) >= server.max_length:
            return 400, {"error": {"message": "too long"}}
        if count > server.max_logprobs:
            return 400, {"error": {"message": f"greater than max allowed: {server.max_logprobs}"}}
        rows, found = [None], toy._predict(ids[:1], ids[1:])
        for token, own, tokens, top in zip(ids[1:], *found, strict=True):
            listed = [*zip(tokens.tolist()[:count], top, strict=False), (token, own)]
            rows.append({name: {"logprob": value} for name, value in listed})
        return 200, {"choices": [{"prompt_logprobs": rows}]}

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def key():
    return seeded_key(for_server=True)


@pytest.fixture(scope="module")
def weak(key):
    text = key.vocabulary.decode(ToyModel().answer(key, 42, 220))
    assert Detector(key).detect(text).payload is None
    return text


@pytest.fixture
def server(key, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.failures, server.encode = [], [], key.vocabulary.encode
        server.max_length, server.max_logprobs = 4096, 6
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("max_logprobs", "max_length"), [(6, 4096), (2, 40), (0, 4096)])
def test_the_servers_limits_are_followed(server, key, weak, max_logprobs, max_length):
    server.max_logprobs, server.max_length = max_logprobs, max_length
    assist = ServerAssist(f"{server.url}/v1/")
    assert Detector(key, assist=pickle.loads(pickle.dumps(assist))).detect(weak).payload == 42
    assert {request["model"] for request in server.requests[1:]} == {"toy"}


def test_a_busy_server_is_asked_again(server, key, weak):
    server.failures = [(503, {}), (429, {})]
    assert Detector(key, assist=ServerAssist(server.url)).detect(weak).payload == 42


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((401, {}), "VLLM_API_KEY"),
        ((500, {"error": f"out of memory, with {API_KEY}"}), "HTTP 500.*out of memory"),
        ((307, {}), "HTTP 307"),
        ((200, "<html>"), "as a vLLM server"),
        ((200, {"data": []}), "as a vLLM server"),
    ],
)
def test_a_failure_is_an_error_and_never_a_miss(server, key, weak, failure, message):
    server.failures = [failure]
    with pytest.raises(AssistError, match=message) as caught:
        Detector(key, assist=ServerAssist(server.url)).detect(weak)
    assert API_KEY not in str(caught.value)
    assert len(server.requests) == 1


def test_another_tokenizer_or_a_bad_address_is_refused(server, key, weak):
    server.encode = seeded_key(GPT2).vocabulary.encode
    with pytest.raises(AssistError, match="another tokenizer"):
        Detector(key, assist=ServerAssist(server.url)).detect(weak)
    for url in ("ftp://127.0.0.1", "http://", "http://me:hunter2@127.0.0.1"):
        with pytest.raises(AssistError, match="HOST:PORT") as caught:
            ServerAssist(url)
        assert "hunter2" not in str(caught.value)


def test_the_command_needs_no_torch_and_records_what_it_asked(server, key, weak, tmp_path):
    key.save(tmp_path / "key.json")
    (tmp_path / "prompt.json").write_text(
        '{"messages": [{"role": "user", "content": "?"}]}', "utf-16"
    )
    program = (
        "import sys; from covert_logits.cli.main import main\n"
        "sys.modules.update(torch=None, transformers=None); sys.exit(main())"
    )
    options = "--assist", server.url, "--prompt-file", "prompt.json", "--temperature", "1", "--json"
    command = [sys.executable, "-c", program, "detect", "--key", "key.json", *options]
    record = json.loads(subprocess.check_output(command, input=weak, text=True, cwd=tmp_path))
    assistant = record["search"]["assistant"]
    assert (record["payload"], assistant["name"]) == (42, f"toy at {server.url}")
    assert (assistant["temperature"], len(assistant["prompt_sha256"])) == (1, 64)


@pytest.mark.parametrize("runner", [("--workers", "2"), ("--ray",)], ids=["cores", "ray"])
def test_a_scan_stops_when_the_server_fails_and_resumes(
    server, key, weak, tmp_path, monkeypatch, runner
):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    key.save(tmp_path / "key.json")
    (tmp_path / "rows.jsonl").write_text((json.dumps(weak) + "\n") * 3)
    options = "--key", "key.json", "--out", "out", "--assist", server.url, *runner
    command = [sys.executable, "-m", "covert_logits", "scan", "rows.jsonl", *options]
    server.encode, encode = None, server.encode
    failed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (failed.returncode, (tmp_path / "out").read_text()) == (2, "")
    assert failed.stderr.splitlines()[-1].startswith(f"covert-logits: Can't reach {server.url}")
    server.encode = encode
    assert b"3 recovered" in subprocess.check_output(command, cwd=tmp_path)
