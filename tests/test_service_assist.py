"""The service with an assistant's server, which `test_server_assist.py` provides."""

from . import test_server_assist
from .service import serving

key, server, weak = test_server_assist.key, test_server_assist.server, test_server_assist.weak


def test_a_prompt_reaches_the_assistant_and_its_failure_is_no_miss(key, server, weak, tmp_path):
    key.save(path := tmp_path / "key.json")
    with serving(tmp_path, "--key", path, "--assist", server.url, "--workers", 1) as service:

        def ask(prompt):
            return service.request("/v1/detect", json={"text": weak, "prompt": prompt})

        record = ask("Why?").json()
        assert record["payload"] == 42
        assert [{"role": "user", "content": "Why?"}] in [r.get("messages") for r in server.requests]
        form = service.request("/v1/detect", fields={"file": ("a.txt", weak), "prompt": "Why?"})
        assert form.json()["search"] == record["search"]
        assert service.detect(weak).json()["search"]["assistant"]["prompt_sha256"] is None
        assert b'id="prompt"' in service.request("/pages").data

        asked = len(server.requests)
        assert [ask(bad).status for bad in (7, [], path.read_text()[:2000])] == [422] * 3
        assert len(server.requests) == asked

        server.failures = [(400, {"error": {"message": weak}})]
        failed = service.detect(weak)
        assert failed.status == 503
        assert weak[:30] not in failed.json()["detail"] + service.log()
        assert service.detect(weak).json()["payload"] == 42
