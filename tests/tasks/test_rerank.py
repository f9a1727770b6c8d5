"""Pairs of texts, against NumPy and the `tokenizers` library's own cutting."""

import itertools

import numpy as np
import pytest
import tokenizers
from numpy.testing import assert_allclose
from onnx import TensorProto
from tokenizers import processors

import ortgen as og
from ortgen.tasks.encoding.encoder import runner_of
from support import bert
from support.bert import make_bert
from support.encoders import WEIGHTS, WORDS, make_encoder, make_texts, token_ids, update_json, write_json

QUERY, DOCUMENTS = "w3 w9 w1", make_texts(30)
SEP, CLS = ("[SEP]", 2), ("[CLS]", 1)
FRAMES = {
    "bert": processors.BertProcessing(SEP, CLS),
    "roberta": processors.RobertaProcessing(SEP, CLS),
    "reversed": processors.TemplateProcessing("$A [SEP]", "$A:1 [SEP] [SEP] $B:0 [CLS]:1", [SEP, CLS]),
    "none": processors.ByteLevel(),
}


def load(folder, **options):
    return og.Encoder(folder, threads=1, precision="fp32", **options)


@pytest.mark.parametrize("classes", [1, 2])
def test_scores_come_in_the_order_given(tmp_path, classes):
    encoder = load(make_bert(tmp_path, classes))
    scores = encoder.rerank(QUERY, iter(DOCUMENTS))
    assert scores.dtype == np.float32
    assert_allclose(scores, bert.scores(QUERY, DOCUMENTS, classes), atol=1e-5)
    assert (encoder.rerank(QUERY, []).shape, encoder.rerank(QUERY, "w1 w2").shape) == ((0,), (1,))


@pytest.mark.parametrize("classes", [1, 2])
@pytest.mark.parametrize("layout", [{}, {"ids": TensorProto.INT32}, {"shape": (4, 80)}], ids=str)
def test_an_export_reranks(tmp_path, monkeypatch, classes, layout):
    monkeypatch.setitem(WEIGHTS, "head", WEIGHTS["head"][:, :classes])
    update_json(make_encoder(tmp_path, output="logits", **layout) / "config.json", id2label=None)
    first, expected = token_ids(QUERY), []
    for second in (token_ids(document)[1:] for document in DOCUMENTS):
        x = WEIGHTS["words"][first + second] + WEIGHTS["types"][[0] * len(first) + [1] * len(second)]
        x += WEIGHTS["places"][: len(x)]
        logits = np.tanh(x[0] + x.mean(axis=0)) @ WEIGHTS["head"]
        expected.append(1 / (1 + np.exp(logits[:-1].sum() - logits[-1])))
    assert_allclose(load(tmp_path).rerank(QUERY, DOCUMENTS), expected, atol=1e-5)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("frame", FRAMES)
def test_pairs_are_cut_longest_first(tmp_path, frame, side):
    backend = tokenizers.Tokenizer.from_file(str(make_bert(tmp_path, 1) / "tokenizer.json"))
    backend.post_processor = FRAMES[frame]
    backend.save(str(tmp_path / "tokenizer.json"))
    update_json(tmp_path / "tokenizer_config.json", truncation_side=side)
    runner, lengths = runner_of(load(tmp_path)), [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 70, 71, 160]
    documents = [" ".join((WORDS * 4)[-length:]) for length in lengths]
    for limit, length in itertools.product((12, 13), lengths):
        runner.limit_to(limit)
        backend.enable_truncation(limit, direction=side)
        query = " ".join((WORDS * 4)[:length])
        expected = [backend.encode(query, document) for document in documents]
        found = runner.tokenize_pairs(query, documents)
        assert [(row.tokens, row.types) for row in found] == [(row.ids, row.type_ids) for row in expected]


def test_a_default_prompt_goes_before_the_query(tmp_path):
    prompts = {"prompts": {"ask": "w7 "}, "default_prompt_name": "ask"}
    write_json(make_bert(tmp_path, 1) / "config_sentence_transformers.json", prompts)
    assert_allclose(load(tmp_path).rerank(QUERY, DOCUMENTS), bert.scores(f"w7 {QUERY}", DOCUMENTS), atol=1e-5)


def test_a_regression_model_reranks_but_does_not_classify(tmp_path):
    encoder = load(make_bert(tmp_path, 1, problem_type="regression"))
    assert_allclose(encoder.rerank(QUERY, DOCUMENTS), bert.scores(QUERY, DOCUMENTS), atol=1e-5)
    with pytest.raises(og.ArgumentError, match="regression"):
        encoder.classify("w1")


def test_mistakes_are_named(tmp_path):
    encoder = load(make_bert(tmp_path / "reranker", 1))
    for model, query, documents, cause in [
        (encoder, ["w1"], "w2", "the query must"),
        (encoder, "w1", {"text": "w2"}, "documents must be a string or a list"),
        (encoder, "w1", ["w2", None], "document 1 must"),
        (load(tmp_path / "reranker", max_length=4), "w1", "w2", "a pair needs at least 5"),
        (load(make_encoder(tmp_path / "embedder")), "w1", "w2", "needs a cross-encoder"),
        (load(make_encoder(tmp_path / "classifier", output="logits")), "w1", "w2", "has 3 classes"),
    ]:
        with pytest.raises(og.ArgumentError, match=cause):
            model.rerank(query, documents)
