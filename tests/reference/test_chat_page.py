"""The chat page in headless Chromium, against a real server."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.server import make_served_model, serve, wait_until

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium on the PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        expect.set_options(timeout=60_000)
        yield browser.new_page()


def test_a_conversation(page, tmp_path):
    requests, crashes, forced = [], [], {}
    page.on("request", lambda request: requests.append(request))
    page.on("pageerror", lambda error: crashes.append(error))
    # The model is random, so the server is told what to make it say.
    page.route("**/chat/completions", lambda route: route.continue_(post_data=route.request.post_data_json | forced))

    def say(text, **options):
        forced.clear()
        forced.update(options)
        page.get_by_label("Message").fill(text)
        page.get_by_label("Message").press("Enter")

    with serve(make_served_model(tmp_path), key="secret") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("secret")
        page.get_by_role("button", name="Use key").click()
        expect(page.locator("#model")).to_have_text(str(tmp_path / "model"))

        say(MARKUP, regex=MARKUP.replace(".", r"\."))
        expect(page.locator(".assistant")).to_have_text(MARKUP)
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        expect(page.locator("#status")).to_have_text(re.compile(r"\d+ tokens, [\d.]+ tokens/s"))
        assert page.locator("#log img, #log b").count() == 0

        say("Go on", min_tokens=60_000)
        expect(page.locator(".assistant").nth(1)).not_to_be_empty()
        page.get_by_role("button", name="Stop").click()
        wait_until(lambda: server.metric('generations_total{outcome="cancelled"}') == 1)
        assert [message["content"] for message in requests[-1].post_data_json["messages"]] == [MARKUP, MARKUP, "Go on"]

        say("Refused", n=99)
        expect(page.get_by_role("alert")).to_contain_text("99")
        expect(page.get_by_label("Message")).to_have_value("Refused")
        page.get_by_role("button", name="New chat").click()
        expect(page.locator("#log")).to_be_empty()
        assert all(request.url.startswith(server.url) for request in requests)
    assert not crashes
