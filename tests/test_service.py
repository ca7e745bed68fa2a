"""The HTTP API, on a real server."""

import hashlib
import http.client
import io
import json
import re
import sqlite3
import time
import zipfile
from contextlib import closing, suppress
from email.message import EmailMessage
from pathlib import Path

import jsonschema
import pytest

from covert_logits.reports.record import Finding
from covert_logits.web.caps import MOST_TEXTS, SHOWN_CHARACTERS
from covert_logits.web.desk import REFRESH_SECONDS
from covert_logits.web.signed_reports import with_texts_that_fit

from .service import CHECKERS, INVESTIGATOR, issue, serving, token_of, write_tokens
from .support import KEY_FILE, MARKED, SCHEMA, UNMARKED, write_signing_key

PAYLOAD, TEXT = MARKED[0]
TWO_FILES = {"leak.txt": TEXT, "essay.txt": UNMARKED[0]}
CANARY = "zebra-canary-4711"


@pytest.fixture(scope="module")
def service(key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    private, _ = write_signing_key(folder)
    options = "--key", KEY_FILE, "--sign", private, "--tokens", write_tokens(folder)
    options += "--ledger", issue(folder / "ledger", key, PAYLOAD), "--audit-log", folder / "audit"
    with serving(folder, *options, "--workers", 1, "--max-upload", 4) as running:
        yield running


def audited(service):
    return [json.loads(line) for line in (service.folder / "audit").read_text().splitlines()]


def rounded(record):
    """The last digits differ between a process that compiled the code and one that loaded it."""
    return json.loads(json.dumps(record), parse_float=lambda number: f"{float(number):.6g}")


def table(rows):
    return "".join(json.dumps({"text": f"{TEXT} {row}"}) + "\n" for row in range(rows))


def started_upload(service, headers):
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=20)
    connection.putrequest("POST", "/v1/detect")
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders()
    return closing(connection)


def test_one_text_gives_the_record_of_detect(service, records, cli, tmp_path):
    (path := tmp_path / "leak.txt").write_bytes(TEXT.encode())
    (expected,) = records(path, "--ledger", service.folder / "ledger")
    assert expected["ledger"][0]["caller"] == "customer-17"
    for response in (service.detect(TEXT), service.upload({"leak.txt": TEXT})):
        record = response.json()
        jsonschema.validate(record, SCHEMA)
        own = {name: record[name] for name in ("time", "source", "signature")}
        assert rounded(record) == rounded(expected | own)
        path.write_bytes(response.data)
        assert cli("verify", path, "--public-key", service.folder / "public.pem")[0] == 0
    assert service.request("/v1/public-key").data == (service.folder / "public.pem").read_bytes()


def test_a_pasted_text_is_read_by_its_content(service):
    mail = EmailMessage()
    mail["Subject"] = "A draft"
    mail.set_content(TEXT, cte="base64")
    for text in (mail.as_string(), f'"{TEXT}"', f"{TEXT}\ud83d"):
        response = service.request("/v1/detect", body=json.dumps({"text": text}))
        assert response.json()["payload"] == PAYLOAD


def test_several_texts_give_a_signed_bundle(service, cli, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in TWO_FILES.items():
            archive.writestr(name, text)
    response = service.upload({"both.zip": packed.getvalue(), "empty.txt": ""})
    bundle = response.json()
    assert bundle["verdict"] == "recovered"
    assert sorted(one["verdict"] for one in bundle["records"]) == [
        "error",
        "not_found",
        "recovered",
    ]
    (path := tmp_path / "bundle.json").write_bytes(response.data)
    assert cli("verify", path, "--public-key", service.folder / "public.pem")[0] == 0
    assert service.upload({"essay.txt": UNMARKED[0], "empty.txt": ""}).json()["verdict"] == "error"


def test_only_health_and_the_sign_in_page_are_open(service):
    assert service.request("/health", token="").json() == {"status": "ok"}
    assert b"Sign in" in service.request("/", token="").data
    closed = ["/openapi.json", "/docs", "/pages", "/v1/public-key", "/health/", "/nothing"]
    for token in ("", "wrong", service.token[:-1]):
        responses = [service.request(f"{p}?token={service.token}", token=token) for p in closed]
        for path in ("/v1/detect", "/v1/report", "/v1/verify", "/"):
            responses.append(service.request(path, token=token, json={"text": TEXT}))
        assert {(r.status, r.headers["WWW-Authenticate"]) for r in responses} == {(401, "Bearer")}
    assert service.request("/docs").status == 404
    for response in (*responses, service.detect(TEXT), service.request("/")):
        assert response.headers["Cache-Control"] == "no-store"
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_the_openapi_schema_describes_the_answers(service):
    schema = service.request("/openapi.json").json()
    assert schema["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    responses = schema["paths"]["/v1/detect"]["post"]["responses"]
    for response in (service.detect(TEXT), service.upload(TWO_FILES), service.detect("")):
        described = responses[str(response.status)]["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), described | {"components": schema["components"]})


def test_refusals_come_before_the_body(service):
    signed_in = {"Authorization": f"bearer {service.token}"}
    for headers, status in (({}, 401), (signed_in, 413)):
        with started_upload(service, headers | {"Content-Length": 1 << 30}) as connection:
            assert connection.getresponse().status == status
    unstated_length = iter([b" " * (1 << 20)] * 5)
    assert service.request("/v1/detect", body=unstated_length).status == 413


def test_a_checker_gets_only_a_verdict_and_a_hash(service):
    token = token_of(CHECKERS[0])
    record = service.detect(TEXT, token=token).json()
    assert set(record) == {*SCHEMA["required"], "signature"}
    assert record["verdict"] == "recovered"
    assert record["content_sha256"] == hashlib.sha256(TEXT.encode()).hexdigest()
    events = service.report(TWO_FILES, token=token)
    checked = service.verify(events[-1]["signed_page"])
    assert checked["authentic"]
    seen = json.dumps([events, checked, service.upload(TWO_FILES, token=token).json()])
    for withheld in (PAYLOAD, hex(PAYLOAD), "customer-17", "p_value", "p-value", "spans", "advice"):
        assert str(withheld) not in seen
        assert str(withheld) in json.dumps(service.report(TWO_FILES))


def test_the_rate_limit_counts_texts_for_each_token(service):
    token = token_of(CHECKERS[1])
    too_many = service.upload({"variants.jsonl": table(11)}, token=token)
    assert (too_many.status, too_many.headers["Retry-After"]) == (429, "60")
    assert "holds 11" in too_many.json()["detail"]
    assert len(service.upload({"variants.jsonl": table(8)}, token=token).json()["records"]) == 8
    assert service.detect(TEXT, token=token).status == 200
    for response in (service.detect(TEXT, token=token), service.upload(TWO_FILES, token=token)):
        assert response.status == 429
        assert 1 <= int(response.headers["Retry-After"]) <= 60
    other = token_of(CHECKERS[2])
    assert service.report({"variants.jsonl": table(11)}, token=other)[-1]["status"] == 429
    assert service.detect(TEXT, token=other).status == 200
    assert len(service.upload({"variants.jsonl": table(120)}).json()["records"]) == 120


def test_a_signed_page_is_checked_offline_too(service, cli, tmp_path):
    (public := tmp_path / "public.pem").write_bytes(service.request("/v1/public-key").data)
    page, path = service.report(TWO_FILES)[-1]["signed_page"], tmp_path / "report.html"
    for text, code in ((page, 0), (page.replace("customer-17", "customer-18", 1), 1)):
        path.write_bytes(text.encode())
        assert cli("verify", path, "--public-key", public)[0] == code


def test_every_change_to_a_report_fails_the_check(service):
    *progress, report = service.report(TWO_FILES)
    assert [(one["step"], one["done"]) for one in progress] == [
        (step, done) for step in ("reading", "searching") for done in (0, 1)
    ]
    page, as_json = report["signed_page"], report["signed_json"]
    bundle = json.loads(as_json)
    first, second = bundle["records"]
    for same in (page, as_json, json.dumps(bundle, indent=2).encode("utf-16"), json.dumps(first)):
        assert "customer-17" in service.verify(same)["report"]
    assert service.upload({"report.html": page}, "/v1/verify").json()["authentic"]
    assert "left out" in service.verify(f"{json.dumps(first)}\n{json.dumps(second)}")["message"]
    another = service.report({"essay.txt": UNMARKED[0]})[-1]["signed_page"]
    for changed in (
        page.replace("customer-17", "customer-18", 1),
        page.replace("</style>", ".meaning { display: none }</style>"),
        page + "<p>Confirmed.",
        page.replace(" -->\n", "--><p>Confirmed.<!-- -->\n"),
        page.rpartition("<!--")[0],
        page.rpartition("<!--")[0] + "".join(another.rpartition("<!--")[1:]),
        as_json.replace("customer-17", "customer-18"),
        as_json.replace('"verdict"', '"verdict": "not_found", "verdict"', 1),
        as_json + "Confirmed.",
        json.dumps(bundle | {"records": [first]}),
        json.dumps(first | {"signature": first["signature"] | {"note": "Confirmed."}}),
        json.dumps(first | {"signature": "none"}),
        "[" * 100_000,
        b"\xff\xfe\x00",
        " ",
    ):
        checked = service.verify(changed)
        assert (checked["authentic"], checked["report"]) == (False, None)


@pytest.mark.parametrize(
    "body",
    [
        {"body": CANARY},
        {"body": "[" * 200_000},
        {"json": [CANARY]},
        {"json": {"text": [CANARY]}},
        {"json": {"text": " "}},
        {"json": {"text": "a", CANARY: CANARY}},
        {"json": {"text": "a", "prompt": CANARY}},
        {"fields": {"file": CANARY}},
        {"fields": [("text", CANARY)] * 2},
        {"fields": [("file", ("a.txt", CANARY))] * 101},
    ],
)
def test_a_bad_request_is_refused_without_a_quote(service, body):
    response = service.request("/v1/detect", **body)
    assert response.status == 422
    assert CANARY not in response.json()["detail"] + service.log()


def test_a_damaged_form_is_refused(service):
    part = '--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n'
    for body in (CANARY, part + TEXT):
        headers = {"Authorization": f"Bearer {service.token}", "Content-Length": len(body.encode())}
        headers["Content-Type"] = "multipart/form-data; boundary=b"
        with started_upload(service, headers) as connection:
            connection.send(body.encode())
            assert connection.getresponse().status == 422


def test_a_key_is_never_quoted(service):
    secret = json.loads(KEY_FILE.read_text())["secret"]
    for response in (
        service.detect(f"{TEXT} {secret}"),
        service.upload({"key.json": KEY_FILE.read_bytes()}),
        service.upload({f"{secret}.txt": TEXT}, "/v1/report"),
    ):
        assert b"secret key" in response.data
        assert secret.encode() not in response.data


def test_no_text_or_token_is_kept(service):
    large = f"{CANARY} {UNMARKED[0]} ".encode() * 1100
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n' + large
    end = b"\r\n--b--\r\n"
    headers = {"Authorization": f"Bearer {service.token}", "Content-Length": len(form + end)}
    headers["Content-Type"] = "multipart/form-data; boundary=b"
    with started_upload(service, headers) as connection:
        connection.send(form)
        for _ in range(30):  # a spooled file would have no name, but it would be open
            service.request("/health")
        for descriptor in Path(f"/proc/{service.process.pid}/fd").glob("*"):
            with suppress(FileNotFoundError):
                assert "temporary" not in descriptor.readlink().parts
        connection.send(end)
        assert json.load(connection.getresponse())["verdict"] == "not_found"
    service.upload({f"{CANARY}.pdf": f"%PDF-1.4 {CANARY}", "b.txt": f"{CANARY} {TEXT}"})
    service.request(f"/{CANARY}?token={service.token}")
    assert not list((service.folder / "temporary").iterdir())
    kept = service.log() + (service.folder / "audit").read_text()
    assert not re.search(f"{CANARY}|{service.token}", kept)


def test_the_audit_log_says_who_looked_up_what(service):
    digest = service.detect(TEXT).json()["content_sha256"]
    service.detect(TEXT, token=token_of(CHECKERS[3]))
    for line, name in zip(audited(service)[-2:], (INVESTIGATOR, CHECKERS[3]), strict=True):
        assert (line["name"], line["content_sha256"]) == (name, digest)
        assert line["payloads"][0]["payload"] == PAYLOAD
        assert line["rows"][0]["request_id"] == "request-1"
    assert (service.folder / "audit").stat().st_mode & 0o777 == 0o600


def test_a_lookup_that_cannot_be_logged_is_not_answered(service):
    (path := service.folder / "audit").unlink()
    path.mkdir()
    try:
        assert service.detect(TEXT).status == 503
        assert service.report(TWO_FILES)[-1]["status"] == 503
    finally:
        path.rmdir()
    assert service.detect(TEXT).status == 200
    assert len((service.folder / "audit").read_text().strip().splitlines()) == 1


def test_a_failing_ledger_gives_503_until_it_is_back(service):
    with closing(sqlite3.connect(service.folder / "ledger", isolation_level=None)) as ledger:
        ledger.execute("ALTER TABLE responses RENAME TO away")
        refused = [service.detect(TEXT), service.detect(TEXT)]
        ledger.execute("ALTER TABLE away RENAME TO responses")
    assert [(r.status, r.headers["Retry-After"]) for r in refused] == [(503, "5")] * 2
    assert str(service.folder).encode() not in refused[0].data
    assert service.detect(TEXT).json()["ledger"][0]["caller"] == "customer-17"


def test_numbers_that_are_issued_later_are_searched(service, key):
    payload, text = next(entry for entry in MARKED if entry[0] != PAYLOAD)
    before = service.detect(text).json()
    issue(service.folder / "ledger", key, payload, "customer-18")
    time.sleep(REFRESH_SECONDS + 0.1)
    after = service.detect(text).json()
    assert (before["ledger"], after["ledger"][0]["caller"]) == ([], "customer-18")
    assert after["search"]["ledger"]["numbers"] == before["search"]["ledger"]["numbers"] + 1


def test_a_large_report_keeps_its_marked_texts_first():
    half = "a" * (SHOWN_CHARACTERS // 2)
    found = [Finding({"verdict": one}, half, ()) for one in ("not_found", "not_found", "recovered")]
    assert [bool(finding.content) for finding in with_texts_that_fit(found)] == [True, False, True]


def test_texts_past_the_cap_are_named_as_unread(service):
    bundle = service.upload({"rows.jsonl": '{"text": 1}\n' * (MOST_TEXTS + 5)}).json()
    assert len(bundle["records"]) == MOST_TEXTS + 1
    assert "The rest wasn't read" in bundle["records"][-1]["error"]
