"""The pages, in Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import Item
from covert_logits.reports.page import opening_sentence

from .service import CHECKERS, issue, serving, token_of, write_tokens
from .support import KEY_FILE, MARKED, UNMARKED, marked_ids, seeded_key

PAYLOAD, TEXT = MARKED[0]
LARGE_PAYLOAD = 2**64 - 3
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        required = os.environ.get("COVERT_REQUIRE_ALL") == "1"
        (pytest.fail if required else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def wide_key():
    return seeded_key(payload_bits=64)


@pytest.fixture(scope="module")
def service(browser, key, wide_key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    wide_key.save(folder / "wide.json")
    options = "--key", KEY_FILE, "--key", folder / "wide.json", "--tokens", write_tokens(folder)
    options += "--ledger", issue(folder / "ledger", key, PAYLOAD), "--workers", 1
    with serving(folder, *options, "--max-upload", 1) as running:
        yield running


@pytest.fixture
def page(browser, service):
    """On a small phone. Each test also shows that nothing else is loaded, and nothing breaks."""
    context = browser.new_context(viewport={"width": 320, "height": 640}, has_touch=True)
    page, urls, faults = context.new_page(), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    page.goto(service.url)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert faults == []
    assert all(url.startswith((service.url, "file:")) and "?" not in url for url in urls)
    context.close()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").tap()
    expect(page.get_by_role("heading", name="Check a text")).to_be_visible()


def check(page, text):
    page.get_by_label("Paste the text").fill(text)
    page.get_by_role("button", name="Check", exact=True).tap()
    return page.get_by_role("region", name="Result")


def download(page, link, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=link).tap()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def verify(page, path):
    page.get_by_role("link", name="Verify a report").tap()
    page.get_by_label("Choose a signed report").set_input_files(path)
    page.get_by_role("button", name="Verify", exact=True).tap()
    return page.get_by_role("region", name="Result")


def test_from_signing_in_to_a_download_by_keyboard(page, service, key):
    def press(*keys):
        for name in keys:
            page.keyboard.press(name)

    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text("wrong")
    press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("isn't a valid token")
    page.keyboard.insert_text(service.token)
    press("Enter")
    expect(page.get_by_role("heading", name="Check a text")).to_be_focused()
    press("Tab")
    page.keyboard.insert_text(TEXT)
    press("Tab", "Tab", "Enter")
    expect(page.get_by_role("region", name="Result")).to_be_focused()
    examiner = Examiner(key, ledger=service.folder / "ledger")
    record = examiner.examine(Item.of_content("pasted", TEXT)).record
    expect(page.locator(".opening")).to_have_text(opening_sentence(record))
    with page.expect_download() as started:
        press("Tab", "Enter")
    assert "customer-17" in started.value.path().read_text()


def test_downloads_verify_until_they_are_changed(page, service, wide_key, tmp_path):
    sign_in(page, service.token)
    text = wide_key.vocabulary.decode(marked_ids(wide_key, LARGE_PAYLOAD, 1200))
    expect(check(page, f"é😀 {text}")).to_contain_text(str(LARGE_PAYLOAD))
    html, as_json = (download(page, link, tmp_path) for link in ("signed report", "as JSON"))
    assert json.loads(as_json.read_text())["payload"] == LARGE_PAYLOAD
    for path in (html, as_json):
        expect(result := verify(page, path)).to_contain_text("Authentic.")
        expect(result).to_contain_text(str(LARGE_PAYLOAD))
        payloads = (str(LARGE_PAYLOAD + step).encode() for step in (0, 1))
        (changed := tmp_path / "changed").write_bytes(path.read_bytes().replace(*payloads, 1))
        expect(verify(page, changed)).to_contain_text("Not authentic.")
        expect(page.locator("#verify-page .report")).to_have_count(0)
    page.goto(html.as_uri())
    expect(page.locator(".opening")).to_contain_text(str(LARGE_PAYLOAD))


def test_dropped_files_show_progress_and_then_a_summary(page, service):
    sign_in(page, service.token)
    files = {f"{MARKUP}.txt": f"{TEXT} {MARKUP}", "essay.txt": UNMARKED[0]}
    dropped = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const name in files) transfer.items.add(new File([files[name]], name));
            return transfer;
        }""",
        files,
    )
    readers = service.workers()[1:]
    for reader in readers:
        reader.suspend()
    try:
        page.dispatch_event("body", "drop", {"dataTransfer": dropped})
        expect(page.get_by_role("status")).to_have_text("Reading: 0 of 2 done")
        expect(page.get_by_role("progressbar")).to_be_visible()
    finally:
        for reader in readers:
            reader.resume()
    expect(page.locator(".summary tbody tr")).to_have_count(2)
    expect(page.locator(".summary")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="essay.txt").tap()
    expect(page.get_by_role("heading", name="essay.txt")).to_be_in_viewport()


def test_a_checker_sees_a_verdict_and_then_the_rate_limit(page, service):
    sign_in(page, token := token_of(CHECKERS[0]))
    expect(check(page, TEXT)).to_contain_text("recovered")
    assert str(PAYLOAD) not in page.content()
    assert "customer-17" not in page.content()
    while service.detect(TEXT, token=token).status == 200:
        pass
    expect(check(page, UNMARKED[0])).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("10 texts a minute")


def test_mistakes_are_explained_and_signing_out_forgets(page, service):
    sign_in(page, service.token)
    check(page, " ")
    expect(page.get_by_role("alert")).to_contain_text("Paste a text")
    large = {"name": "large.txt", "mimeType": "text/plain", "buffer": bytes(2 << 20)}
    page.get_by_label("Or choose files").set_input_files(large)
    check(page, "")
    expect(page.get_by_role("alert")).to_contain_text("1 MiB")
    page.reload()
    expect(check(page, TEXT)).to_contain_text("customer-17")
    page.get_by_role("button", name="Sign out").tap()
    assert "customer-17" not in page.content()
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie") == "0"
