"""The chat page in headless Chromium, against a real server. Screenshots are left in pytest's temporary folder."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.server import make_served_model, serve, serve_thinking, wait_until
from support.vision import data_url, make_vision_model, picture

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
CODE = f"def shout(text):\n    return text.upper() + '{MARKUP}'  # and a comment that is wider than a phone"
ANSWER = f"Call `shout`, like **this**:\n\n```python\n{CODE}\n```\n\nThat is 2 * 3 * 4."
URL = "https://example.org/" + "a" * 80
KEY = "ключ’х"  # noqa: RUF001 (Its last byte is white space in Latin-1.)
QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
CANCELLED = 'generations_total{outcome="cancelled"}'
# Delays the second half of the server's reply until `release()`, as a slow network would.
HOLD_HALF = """() => {
    const direct = fetch, released = new Promise((resolve) => { window.release = resolve; });
    window.fetch = async (...request) => {
        const bytes = new Uint8Array(await (await direct(...request)).arrayBuffer()), half = bytes.length >> 1;
        return new Response(new ReadableStream({async start(stream) {
            stream.enqueue(bytes.subarray(0, half));
            await released;
            stream.enqueue(bytes.subarray(half));
            stream.close();
        }}));
    };
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium on the PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        expect.set_options(timeout=30_000)
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(make_served_model(tmp_path_factory.mktemp("open"))) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """It needs a key, and its context is short."""
    with serve(make_served_model(tmp_path_factory.mktemp("locked"), 512), "--api-key", KEY) as endpoint:
        yield endpoint


class Chat:
    """The page. The model is random, so each request is amended with what the server should make it say."""

    def __init__(self, page):
        self.page, self.fields, self.sent = page, {}, []
        self.box, self.alert = page.get_by_label("Message"), page.get_by_role("alert")
        page.route("**/chat/completions", self._amend)

    def _amend(self, route):
        self.sent.append([message["content"] for message in route.request.post_data_json["messages"]])
        if self.fields is not None:  # or else the request hangs, as in a long queue
            route.continue_(post_data=route.request.post_data_json | self.fields)

    def will_answer(self, text):
        self.fields = {"lark_grammar": f"start: {json.dumps(text)}"}

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def type(self, text):
        """Into whatever has the focus, and then Enter. Autofocus may come after the page has loaded."""
        expect(self.page.locator(":focus")).to_be_visible()
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def ask(self, question, answer):
        self.will_answer(answer)
        self.box.fill("")
        count = self.page.locator(".assistant[aria-busy=false]").count()
        self.type(question)
        expect(self.page.locator(".assistant[aria-busy=false]")).to_have_count(count + 1)

    def tab_to(self, target):
        for _ in range(12):
            self.page.keyboard.press("Shift+Tab")
            if target.evaluate("target => target === document.activeElement"):
                return
        pytest.fail("the keyboard cannot reach it")

    def double_click(self, name):
        box = self.button(name).bounding_box()
        self.page.mouse.dblclick(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)


@pytest.fixture
def chat(browser):
    urls, crashes = [], []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: crashes.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and crashes.append(line.text))
        yield Chat(page)
        page.unroute_all(behavior="ignoreErrors")
    assert not crashes and all(url.startswith("http://127.0.0.1:") for url in urls)


@pytest.mark.parametrize("width, scheme", [(320, "light"), (390, "dark"), (1280, "light")])
def test_everything_fits_the_window(chat, locked, tmp_path, width, scheme):
    page = chat.page

    def check(name):
        page.screenshot(path=tmp_path / f"{name}-{width}.png")
        assert page.evaluate("[document.documentElement.scrollWidth, log.scrollWidth]") == [width, width]
        for control in page.locator("header button, footer :is(button, input, textarea):visible").all():
            expect(control).to_be_in_viewport(ratio=1)

    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    page.goto(locked.url)
    chat.box.fill(URL)
    page.get_by_label("API key").fill("k" * 51)
    chat.button("Use key").click()
    expect(chat.alert).to_have_text("That API key is wrong.")
    check("key")
    chat.type(KEY)
    expect(chat.alert).to_be_hidden()
    chat.ask(URL, ANSWER)
    chat.type(URL * 3)
    expect(chat.alert).to_contain_text("too long")
    check("chat")


def test_by_keyboard_alone(chat, locked):
    page = chat.page
    page.goto(locked.url)
    expect(chat.alert).to_have_text("This server needs an API key.")
    chat.type("“wrong”")
    expect(chat.alert).to_have_text("That API key is wrong.")
    chat.type(KEY)
    expect(chat.box).to_be_focused()

    chat.will_answer(ANSWER)
    page.keyboard.type("Two")
    page.keyboard.press("Shift+Enter")
    chat.type("lines")
    expect(page.locator("[aria-busy=false]")).to_contain_text("That is")
    assert chat.sent == [["Two\nlines"]]
    chat.tab_to(chat.button("Copy"))
    page.clock.install(time=0)
    page.clock.pause_at(3600)  # The button says "Copied" for two seconds only.
    page.keyboard.press("Enter")
    expect(chat.button("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == CODE
    page.clock.resume()

    chat.tab_to(chat.button("New chat"))
    page.keyboard.press("Enter")
    expect(page.locator("#log")).to_be_empty()
    chat.fields = None
    chat.type("Again")
    expect(chat.button("Stop")).to_be_enabled()
    page.keyboard.press("Escape")
    expect(chat.box).to_have_value("Again")


def test_code_is_rendered_and_markup_stays_text(chat, server):
    page = chat.page
    page.goto(server.url)
    chat.ask(MARKUP, MARKUP + ANSWER)
    assert page.locator(".answer > :not(figure)").all_text_contents() == [
        *(MARKUP + "Call ", "shout", ", like ", "this", ":", "That is 2 * 3 * 4."),
    ]
    assert (page.locator("pre").text_content(), page.locator(".user").text_content()) == (CODE, MARKUP)
    expect(page.locator("pre")).to_have_css("font-family", re.compile("monospace"))
    expect(page.locator("#status")).to_have_text(re.compile(r"\d+ tokens, [\d.]+ tokens/s"))
    assert page.locator("#log img, #log b").count() == 0


def test_thinking_is_folded_away(chat, tmp_path):
    with serve_thinking(make_served_model(tmp_path), tmp_path) as thinker:
        chat.page.goto(thinker.url)
        chat.fields = {"regex": "Yes", "reasoning_budget": 12, "temperature": 0}
        chat.type("Hello")
        expect(chat.page.locator(".answer")).to_have_text("Yes")
        expect(chat.page.locator(".thought")).to_be_hidden()
        chat.tab_to(chat.page.get_by_text("Thinking", exact=True))
        chat.page.keyboard.press("Enter")
        expect(chat.page.locator(".thought")).to_be_visible()
        expect(chat.page.locator(".thought")).not_to_be_empty()


def test_past_the_context(chat, locked):
    chat.page.goto(locked.url)
    expect(chat.alert).to_be_visible()
    chat.type(KEY)
    expect(chat.box).to_be_focused()
    chat.type("x " * 600)
    expect(chat.alert).to_have_text("This message is too long for the model. Shorten it.")
    expect(chat.box).to_have_value("x " * 600)

    chat.ask("Hello", "x " * 600)
    expect(chat.page.locator(".cut")).to_have_text("Cut off: the context is full")
    expect(chat.alert).to_contain_text("Start a new chat.")
    chat.type("More")
    expect(chat.alert).to_contain_text("Shorten your message, or start a new chat.")
    chat.button("New chat").click()
    chat.will_answer("Fine")
    chat.type("")
    expect(chat.page.locator(".answer")).to_have_text("Fine")
    assert chat.sent[-1] == ["More"]


def test_a_question_without_an_answer_comes_back(chat, server):
    chat.page.goto(server.url)
    chat.fields = None
    chat.type("Question")
    chat.page.keyboard.type("word")
    chat.button("Stop").click()
    expect(chat.box).to_have_value("Question\n\nword")
    expect(chat.box).to_be_focused()
    chat.fields = {"n": 99}
    chat.type("")
    expect(chat.alert).to_contain_text("99")
    expect(chat.box).to_have_value("Question\n\nword")
    expect(chat.page.locator("#log")).to_be_empty()


def test_double_clicks_act_once_and_a_stopped_answer_is_marked(chat, server):
    page, cancelled = chat.page, server.metric(CANCELLED)
    page.goto(server.url)
    chat.fields = {"min_tokens": 60_000}
    chat.box.fill("Go on")
    chat.double_click("Send")
    expect(page.locator(".answer")).not_to_be_empty()
    assert server.metric(CANCELLED) == cancelled
    chat.box.fill("Next")
    chat.double_click("Stop")
    expect(page.locator(".cut")).to_have_text("Stopped")
    wait_until(lambda: server.metric(CANCELLED) == cancelled + 1)
    expect(chat.box).to_have_value("Next")
    assert chat.sent == [["Go on"]]


def test_a_selection_outlasts_the_answer(chat, server):
    page, answer = chat.page, "Keep this" + " and more" * 20 + "."
    page.goto(server.url)
    page.evaluate(HOLD_HALF)  # The tiny model can finish a whole answer between two of the page's frames.
    chat.will_answer(answer)
    chat.type("Hello")
    words = page.locator(".answer span")
    expect(words).to_have_text(re.compile(r"^Keep this[^.]*$"))
    chat.box.blur()
    words.evaluate("({firstChild: text}) => getSelection().setBaseAndExtent(text, 0, text, 9)")
    page.evaluate("release()")
    expect(page.locator("[aria-busy=false] .answer")).to_have_text(answer)
    assert page.evaluate("String(getSelection())") == "Keep this"


def test_a_reload_keeps_the_chat_and_the_draft(chat, server):
    page = chat.page
    page.goto(server.url)
    chat.ask("One", ANSWER)
    chat.fields = {"regex": "a{50000}"}
    chat.type("Two")
    expect(page.locator(".answer").last).to_contain_text("aaa")
    chat.box.fill("Three")
    page.reload()
    expect(page.locator(".cut")).to_have_text(["", "Interrupted"])
    expect(chat.box).to_have_value("Three")
    chat.ask("Three", "Yes")
    assert chat.sent[-1][:3] == ["One", ANSWER, "Two"]
    chat.button("New chat").click()
    page.reload()
    expect(page.locator("#log")).to_be_empty()


def test_pictures_are_attached_pasted_removed_and_sent(browser, server, tmp_path):
    cat, dog = data_url(picture()), data_url(picture(seed=1))
    picture().save(tmp_path / "cat.png")
    (tmp_path / "notes.png").write_text("not a picture")
    paste = """async (url) => {
        const clipboardData = new DataTransfer();
        const bytes = Uint8Array.from(atob(url.split(",")[1]), (c) => c.charCodeAt());
        clipboardData.items.add(new File([bytes], "image.png", {type: "image/png"}));
        document.activeElement.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
    }"""
    with serve(make_vision_model(tmp_path, "idefics3")) as seeing, browser.new_page() as page:
        chat = Chat(page)
        page.goto(seeing.url)
        for name in ("notes.png", "cat.png"):
            with page.expect_file_chooser() as chooser:
                chat.button("Add picture").click()
            chooser.value.set_files(tmp_path / name)
        expect(chat.button("Remove picture")).to_have_count(2)
        chat.type("Why?")
        expect(chat.alert).to_contain_text("image 1 (in message 0) is not an image")
        chat.button("Remove picture 1").click()
        chat.ask("Why?", "A cat.")
        page.evaluate(paste, dog)
        expect(chat.button("Remove picture")).to_have_count(1)
        page.reload()
        chat.ask("And this?", "A dog.")
        sent = [[part.get("text") or part["image_url"]["url"] for part in content] for content in chat.sent[-1][::2]]
        assert sent == [[cat, "Why?"], [dog, "And this?"]]
        assert page.locator(".user img").evaluate_all("images => images.map((image) => image.naturalWidth)") == [60, 60]
        page.screenshot(path=tmp_path / "pictures.png")

        page.goto(server.url)
        expect(page.locator("#model")).not_to_be_empty()
        expect(chat.button("Add picture")).to_be_hidden()
        page.evaluate(paste, dog)
        expect(chat.alert).to_have_text("This model takes no pictures.")
