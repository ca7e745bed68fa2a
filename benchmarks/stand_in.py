"""A server that answers `--assist URL` at once, so that only the reader's side is timed."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": "model"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            ids = self.server.vocabulary.encode(request.get("prompt", "Hello")).tolist()
            return self.answer({"tokens": ids, "max_model_len": 4096})
        ranks = range(request["prompt_logprobs"])
        rows = [{token + n: {"logprob": -1 - n / 2} for n in ranks} for token in request["prompt"]]
        return self.answer({"choices": [{"prompt_logprobs": rows}]})

    def answer(self, reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in(vocabulary):
    """Yields its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.vocabulary = vocabulary
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
