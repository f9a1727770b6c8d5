"""/v1/embeddings, and several models in one server."""

import base64
import json

import numpy as np
import openai
import pytest

from support.encoders import WIDTH, embeddings, make_encoder, make_texts, token_ids, unit, write_json
from support.fuzzing import check_cases, mutate_json
from support.server import serve

CHAT = [{"role": "user", "content": "Hi"}]
OTHER_MODEL = "embeddings of .* were asked for, and .* answered: do not mix their vectors\n"


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = make_encoder(tmp_path_factory.mktemp("embedder"))
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "w9 "}})
    return folder


@pytest.fixture(scope="module")
def alone(embedder):
    with serve(f"--embedding-model={embedder}", key="secret", warnings=f"({OTHER_MODEL})*") as endpoint:
        yield endpoint


def vectors(reply):
    return np.array([item.embedding for item in reply.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["the client's base64", "float"])
def test_embeddings_come_in_order(alone, embedder, options):
    texts = make_texts(50)
    reply = alone.client.embeddings.create(model="any", input=texts, **options)
    np.testing.assert_allclose(vectors(reply), embeddings(texts), atol=1e-5)
    assert [item.index for item in reply.data] == list(range(50))
    assert reply.model == str(embedder)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(len(token_ids(text)) for text in texts)


def test_base64_is_little_endian_float32(alone):
    [item] = alone.client.embeddings.create(model="any", input="w1 w2", encoding_format="base64").data
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(item.embedding), "<f4"), embeddings(["w1 w2"])[0], 1e-4)


@pytest.mark.parametrize("fields", [{"prompt_name": "query"}, {"prompt": "w9 "}])
def test_a_prompt(alone, fields):
    reply = alone.client.embeddings.create(model="any", input="w1", extra_body=fields)
    np.testing.assert_allclose(vectors(reply), embeddings(["w9 w1"]), atol=1e-5)


def test_token_ids_and_dimensions(alone):
    reply = alone.client.embeddings.create(model="any", input=token_ids("w3 w4"), dimensions=3)
    np.testing.assert_allclose(vectors(reply), [unit(embeddings(["w3 w4"])[0, :3])], atol=1e-5)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "input is required"),
        ({"input": []}, "at least 1"),
        ({"input": ["w1"] * 2049}, "2048"),
        ({"input": [5, 6]}, "send text"),
        ({"input": [1, 9000, 2]}, "below 44"),
        ({"input": [[]]}, "0 tokens"),
        ({"input": [1] * 401}, "1 to 400"),
        ({"input": "w1", "dimensions": WIDTH + 1}, f"the model has {WIDTH}"),
        ({"input": "w1", "encoding_format": "hex"}, "base64"),
        ({"input": "w1", "prompt_name": "code"}, "it has query"),
        ({"input": [1, 5, 2], "prompt_name": "query"}, "cannot go before token ids"),
    ],
)
def test_a_bad_request_names_its_cause(alone, body, cause):
    status, text = alone.fetch("POST", "/v1/embeddings", body)
    assert status == 400
    assert cause in json.loads(text)["error"]["message"]


def test_fuzzed_bodies(alone):
    body = {"input": ["w1 w2", token_ids("w3")], "model": "any", "encoding_format": "base64", "dimensions": 3}
    assert alone.fetch("POST", "/v1/embeddings", body)[0] == 200

    def check(rng):
        mutated = mutate_json(body, rng)
        status, text = alone.fetch("POST", "/v1/embeddings", mutated)
        assert (status, "data" in json.loads(text)) in ((200, True), (400, False)), (mutated, text)
        return status == 200

    check_cases(check, 20, must_work=0.1)


def test_the_key_guards_embeddings(alone):
    assert alone.fetch("POST", "/v1/embeddings", {"input": "w1"}, headers={})[0] == 401


def test_a_route_without_its_model_says_how_to_get_one(alone):
    assert alone.fetch("GET", "/health")[0] == 200
    with pytest.raises(openai.NotFoundError, match="no text model"):
        alone.client.chat.completions.create(model="any", messages=CHAT)


def test_text_and_embeddings_in_one_server(tiny_fp32, embedder):
    with serve(tiny_fp32, "--embedding-model", embedder, warnings=OTHER_MODEL.replace(".*", "'other'", 1)) as both:
        assert [model.id for model in both.client.models.list()] == [str(tiny_fp32), str(embedder)]
        reply = both.client.chat.completions.create(
            model="any", messages=CHAT, max_tokens=3, extra_body={"min_tokens": 3}
        )
        assert reply.usage.completion_tokens == 3
        for name in (str(embedder), "other", "other"):  # One warning is logged.
            reply = both.client.embeddings.create(model=name, input="w7")
            np.testing.assert_allclose(vectors(reply), embeddings(["w7"]), atol=1e-5)
        assert both.metric('embedding_requests_total{outcome="done"}') == 3
