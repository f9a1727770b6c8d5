"""/v1/rerank and /v2/rerank, through Cohere's client and as Jina's API is called."""

import json
from concurrent.futures import ThreadPoolExecutor

import cohere
import numpy as np
import pytest

from ortgen.convert import convert
from support import bert
from support.encoders import make_texts, token_ids
from support.fuzzing import check_cases, mutate_json
from support.server import serve

QUERY, DOCUMENTS = "w3 w9", make_texts(12)
SCORES = bert.scores(QUERY, DOCUMENTS)
BEST = np.argsort(-SCORES).tolist()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker")
    convert(bert.make_bert(folder / "checkpoint", 1), folder / "model", precision="fp32", progress=False)
    with serve(f"--rerank-model={folder / 'model'}", key="secret") as endpoint:
        yield endpoint


def rerank(server, version=cohere.Client, key="secret", **fields):
    with version(api_key=key, base_url=server.url) as client:
        return client.rerank(**{"model": "any", "query": QUERY, "documents": DOCUMENTS} | fields).results


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
def test_coheres_clients_get_the_best_first(server, version):
    results = rerank(server, version, top_n=5)
    assert [result.index for result in results] == BEST[:5]
    np.testing.assert_allclose([result.relevance_score for result in results], SCORES[BEST[:5]], atol=1e-5)


def test_documents_may_be_objects(server):
    documents = [{"body": text, "id": str(index)} for index, text in enumerate(DOCUMENTS)]
    results = rerank(server, documents=documents, rank_fields=["body"], return_documents=True, top_n=99)
    assert [(result.document.text, result.document.id) for result in results] == [(DOCUMENTS[i], str(i)) for i in BEST]
    assert rerank(server, return_documents=False)[0].document is None


def test_a_documents_number_that_no_float_holds_comes_back_as_null(server):
    status, text = server.fetch("POST", "/v1/rerank", b'{"query": "w1", "documents": [{"text": "w2", "size": 1e999}]}')
    assert (status, json.loads(text)["results"][0]["document"]) == (200, {"text": "w2", "size": None})


def test_a_limit_on_each_documents_tokens(server):
    [result] = rerank(server, cohere.ClientV2, documents=["w1 w2 w3 w4"], max_tokens_per_doc=2)
    assert result.relevance_score == pytest.approx(bert.scores(QUERY, ["w1 w2"])[0], abs=1e-5)


def test_jinas_request_gets_documents_and_usage(server):
    body = {"model": "any", "query": QUERY, "documents": [{"text": DOCUMENTS[0]}, *DOCUMENTS[1:]], "top_n": 2}
    reply = json.loads(server.fetch("POST", "/v1/rerank", body)[1])
    assert [result["document"] for result in reply["results"]] == [{"text": DOCUMENTS[index]} for index in BEST[:2]]
    assert reply["usage"]["total_tokens"] == sum(len(token_ids(f"{QUERY} {text}")) + 1 for text in DOCUMENTS)


def test_concurrent_requests_get_their_own_scores(server):
    def score(text):
        _, reply = server.fetch("POST", "/v1/rerank", {"query": QUERY, "documents": [text]})
        return json.loads(reply)["results"][0]["relevance_score"]

    before = server.metric("rerank_passes_total")
    with ThreadPoolExecutor(12) as pool:
        np.testing.assert_allclose(list(pool.map(score, DOCUMENTS)), SCORES, atol=1e-5)
    assert 1 <= server.metric("rerank_passes_total") - before <= len(DOCUMENTS)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"documents": ["w1"] * 2049}, "2048"),
        ({"documents": ["w1", {"image": "cat.png"}]}, "documents.1 has no text"),
        ({"top_n": 0}, "top_n"),
        ({"max_chunks_per_doc": 4}, "max_chunks_per_doc"),
    ],
)
def test_a_bad_request_names_its_cause(server, fields, cause):
    with pytest.raises(cohere.BadRequestError, match=cause):
        rerank(server, **fields)


def test_the_key_no_documents_and_absent_models(server):
    with pytest.raises(cohere.UnauthorizedError):
        rerank(server, key="wrong")
    assert rerank(server, documents=[]) == []
    assert "--embedding-model" in server.fetch("POST", "/v1/embeddings", {"input": "w1"})[1]


def test_fuzzed_bodies(server):
    body = {"query": "w1", "documents": ["w2", {"text": "w3"}], "top_n": 1, "rank_fields": ["text"]}

    def check(rng):
        mutated = mutate_json(body | {"max_tokens_per_doc": 9}, rng)
        status, text = server.fetch("POST", rng.choice(["/v1/rerank", "/v2/rerank"]), mutated)
        assert (status, "results" in json.loads(text)) in ((200, True), (400, False)), (mutated, text)
        return status == 200

    check_cases(check, 20, must_work=0.1)
