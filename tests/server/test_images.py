"""Images in each protocol, through the official clients."""

import asyncio
import base64
import threading

import anthropic
import openai
import pytest
from prometheus_client import CollectorRegistry

import ortgen as og
from ortgen.chat.request import ChatRequest
from ortgen.model.tower import Tower
from ortgen.server.errors import ApiError
from ortgen.server.service import TextService
from ortgen.tasks.text.job import chat_job
from support.damage import damage_header
from support.fuzzing import check_cases, mutate_json
from support.server import chat_reply, serve, wait_until
from support.vision import data_url, encoded, make_vision_model, picture, user

CAT, DOG = picture(), picture(seed=1)
ASKED = {"max_new_tokens": 20, "do_sample": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_vision_model(tmp_path_factory.mktemp("seeing"), "qwen3_vl")


@pytest.fixture(scope="module")
def seeing(folder):
    with serve(folder) as endpoint:
        yield endpoint


def asking(url, text="Why?"):
    return [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]}
    ]


def block(image):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(encoded(image)).decode()}
    return {"type": "image", "source": source}


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_fuzzed_parts(seeing, path):
    def check(rng):
        is_damaged, file = rng.random() < 0.4, encoded(CAT, rng.choice(["PNG", "JPEG"]))
        data = base64.b64encode(damage_header(file, rng, len(file)) if is_damaged else file).decode()
        url = f"data:image/png;base64,{data}"
        part = {
            "/v1/chat/completions": {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
            "/v1/responses": {"type": "input_image", "image_url": url, "detail": "auto"},
            "/v1/messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        }[path]
        messages = [{"role": "user", "content": [part]}]
        messages = messages if is_damaged else mutate_json(messages, rng)
        body = (
            {"input": messages, "max_output_tokens": 1}
            if "responses" in path
            else {"messages": messages, "max_tokens": 1}
        )
        status, text = seeing.fetch("POST", path, body)
        assert status in (200, 400), (body, text)
        return status == 200

    check_cases(check, 20, must_work=0.1)


def test_each_protocol_gives_the_pipelines_reply(seeing, folder):
    pipeline = og.Pipeline(folder)
    cat, dog = (pipeline.complete([user(image, "Why?")], **ASKED) for image in (CAT, DOG))
    assert cat.text != dog.text
    for image, expected in ((CAT, cat), (DOG, dog)):
        reply = chat_reply(seeing, asking(data_url(image)))
        assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (expected.text, expected.tokens_in)
        content = [block(image), {"type": "text", "text": "Why?"}]
        message = {"model": "any", "messages": [{"role": "user", "content": content}]}
        assert seeing.anthropic.messages.count_tokens(**message).input_tokens == expected.tokens_in
        greedy = {"max_tokens": 20, "extra_body": {"temperature": 0}}
        assert seeing.anthropic.messages.create(**message, **greedy).content[0].text == expected.text
        content = [
            {"type": "input_image", "image_url": data_url(image), "detail": "auto"},
            {"type": "input_text", "text": "Why?"},
        ]
        options = {"model": "any", "temperature": 0, "max_output_tokens": 20}
        response = seeing.client.responses.create(input=[{"role": "user", "content": content}], **options)
        assert response.output_text == expected.text
    follow_up = seeing.client.responses.create(input="Hello", previous_response_id=response.id, **options)
    chat = [user(DOG, "Why?"), {"role": "assistant", "content": dog.text}, user("Hello")]
    assert follow_up.output_text == pipeline.complete(chat, **ASKED).text
    assert follow_up.usage.input_tokens_details.cached_tokens >= dog.tokens_in - 1


def test_a_tools_result_may_be_an_image(seeing):
    def count(*result):
        call = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [call]}]
        turns.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": list(result)}]}
        )
        return seeing.anthropic.messages.count_tokens(model="any", messages=turns).input_tokens

    assert count(block(CAT), block(DOG)) - count(block(CAT)) == 2 + 8 * 5


def test_no_path_is_opened_and_no_address_fetched(seeing, tmp_path):
    (path := tmp_path / "cat.png").write_bytes(encoded(CAT))
    for url in (str(path), path.as_uri(), f"{seeing.url}/health", f" {data_url(CAT)}"):
        with pytest.raises(openai.BadRequestError, match="must be a data URL"):
            chat_reply(seeing, asking(url))
        with pytest.raises(openai.BadRequestError, match="must be a data URL"):
            seeing.client.responses.create(
                model="any", input=[{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
            )
        with pytest.raises(anthropic.BadRequestError, match="base64"):
            content = [{"type": "image", "source": {"type": "url", "url": url}}]
            seeing.anthropic.messages.count_tokens(model="any", messages=[{"role": "user", "content": content}])
    part = {"type": "image_url", "image_url": data_url(DOG), "image": str(path), "path": str(path)}
    smuggling = [{"role": "user", "content": [part, {"type": "text", "text": "Why?"}]}]
    assert chat_reply(seeing, smuggling).choices == chat_reply(seeing, asking(data_url(DOG))).choices
    named = {"role": "user", "content": [{"type": "image", "image": str(path)}]}
    for route in ("/v1/chat/completions", "/v1/messages/count_tokens", "/tokenize", "/apply-template"):
        assert seeing.fetch("POST", route, {"messages": [named]})[0] == 400


def test_a_photograph_may_be_larger_than_a_text(seeing):
    large = data_url(picture(1200, 900))
    assert len(large) > 2 << 20
    assert chat_reply(seeing, asking(large)).usage.completion_tokens > 0
    for messages in (asking(large, "x" * (2 << 20)), asking(data_url(CAT), large)):
        with pytest.raises(openai.APIStatusError, match="apart from its images") as refusal:
            chat_reply(seeing, messages)
        assert refusal.value.status_code == 413


def test_requests_that_wait_for_the_tower_count_and_can_be_cancelled(tmp_path, monkeypatch):
    runs, released, run = [], threading.Event(), Tower.run
    monkeypatch.setattr(Tower, "run", lambda *given: (runs.append(1), released.wait(60), run(*given))[-1])
    service = TextService(og.Pipeline(make_vision_model(tmp_path, "idefics3")), CollectorRegistry(), 40)
    jobs = [chat_job(service.chat.prepare(ChatRequest([user(picture(seed=seed))])), {}) for seed in range(40)]

    async def crowd():
        waiting = [asyncio.create_task(service.prepare(job, "")) for job in jobs]
        await asyncio.to_thread(wait_until, lambda: runs)
        assert (await service.raw_prompt("Hello")).tokens
        with pytest.raises(ApiError, match="40"):
            service.new_share(1)
        for task in waiting:
            task.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)
        released.set()
        await service.prepare(jobs[0], "")

    asyncio.run(crowd())
    service.stop()
    assert len(runs) == 1 + len(jobs[0].prompt.images.starts)


def test_what_is_no_image_is_the_clients_error(seeing, server):
    with pytest.raises(openai.BadRequestError, match=r"image 1 \(in message 0\) is not an image"):
        chat_reply(seeing, asking("data:image/png;base64,AAAA"))
    with pytest.raises(openai.BadRequestError, match="damaged image"):
        chat_reply(seeing, asking("data:;base64," + base64.b64encode(encoded(CAT, "JPEG")[:900]).decode()))
    with pytest.raises(openai.BadRequestError, match="takes no images"):
        chat_reply(server, asking(data_url(CAT)))
