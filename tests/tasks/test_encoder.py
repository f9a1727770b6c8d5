"""Encoder, against NumPy."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import ortgen as og
from ortgen.tasks.encoding.length_batches import length_batches, packed_batches
from support import encoders as oracle
from support.encoders import WIDTH, make_encoder, make_texts, update_json, write_json, write_modules
from support.system import needs_symlinks

TEXTS = make_texts(70)


def load(folder, **options):
    return og.Encoder(folder, threads=1, **options)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"tokenizer": "tokenizer"},
        {"graph": "onnx/model.onnx"},
        {"graph": "onnx/model.onnx", "tokenizer": "onnx"},
        {"types": False},
        {"mask": False},
        {"positions": True},
        {"ids": onnx.TensorProto.INT32},
        {"shape": (1, "s")},
        {"shape": (4, 64)},
        {"output": "output_0"},
    ],
    ids=str,
)
def test_every_layout_embeds_in_order(tmp_path, layout):
    vectors = load(make_encoder(tmp_path, **layout)).embed(TEXTS)
    assert vectors.dtype == np.float32
    assert_allclose(vectors, oracle.embeddings(TEXTS, types=layout.get("types", True)), atol=1e-5)


@needs_symlinks
def test_a_file_a_variant_and_linked_weights(tmp_path):
    folder = make_encoder(tmp_path, graph="onnx/model_quantized.onnx")
    graph = folder / "onnx/model_quantized.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="weights")
    (folder / "onnx/weights").rename(folder / "blob")
    (folder / "onnx/weights").symlink_to(folder / "blob")
    for encoder in (load(graph), load(folder, precision="int8")):
        assert_allclose(encoder.embed("w1"), oracle.embeddings(["w1"]), atol=1e-5)
    with pytest.raises(og.ModelError, match="no fp16 model; it has int8"):
        load(folder, precision="fp16")


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, lambda x: [*x.max(0), *x.mean(0)]),
        ({"pooling_mode": ["mean", "cls"]}, lambda x: [*x.mean(0), *x[0]]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda x: x.sum(0) / len(x) ** 0.5),
        ({"pooling_mode": "weightedmean"}, lambda x: np.arange(1, len(x) + 1) @ x / sum(range(len(x) + 1))),
    ],
)
def test_pooling_follows_the_models_files(tmp_path, pooling, expected):
    write_modules(make_encoder(tmp_path), pooling)
    assert_allclose(load(tmp_path).embed(TEXTS), [expected(oracle.token_vectors(text)) for text in TEXTS], atol=1e-5)


def test_dense_layer_prompt_case_and_length(tmp_path):
    write_modules(make_encoder(tmp_path), {"pooling_mode": "cls"}, "Dense", "Normalize")
    weight, bias = oracle.WEIGHTS["head"].T.copy(), np.float32([1, 0, -1])
    write_json(tmp_path / "2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 5, "do_lower_case": True})
    write_json(tmp_path / "config_sentence_transformers.json", {"prompts": {"q": "w9 "}, "default_prompt_name": "q"})
    expected = oracle.unit(np.tanh(weight @ oracle.token_vectors("w9 w1 w2")[0] + bias))
    assert_allclose(load(tmp_path).embed(["W1 W2 W3"]), [expected], atol=1e-5)


def test_named_and_given_prompts(tmp_path):
    prompts = {"query": "w9 ", "document": "", "passage": "w8 w7 "}
    write_json(
        make_encoder(tmp_path) / "config_sentence_transformers.json",
        {"prompts": prompts, "default_prompt_name": "query"},
    )
    encoder = load(tmp_path)
    assert encoder.prompts == prompts
    names = [({"prompt_name": name}, "w8 w7 w1") for name in ("passage", "corpus")]
    for choice, read in [({}, "w9 w1"), *names, ({"prompt": "w5 "}, "w5 w1"), ({"prompt": ""}, "w1")]:
        assert_allclose(encoder.embed("w1", **choice), oracle.embeddings([read]), atol=1e-5)
    for choice, cause in [
        ({"prompt_name": "code"}, "it has query, doc"),
        ({"prompt_name": "query", "prompt": ""}, "both"),
    ]:
        with pytest.raises(og.ArgumentError, match=cause):
            encoder.embed("w1", **choice)


def test_a_prompt_may_be_left_out_of_the_pooling(tmp_path):
    write_modules(make_encoder(tmp_path), {"pooling_mode": "mean", "include_prompt": False})
    tokens = oracle.token_vectors("w8 w7 w1")
    assert_allclose(load(tmp_path).embed("w1", prompt="w8 w7 "), [tokens[3:].mean(0)], atol=1e-5)
    assert_allclose(load(tmp_path).embed("w8 w7 w1"), [tokens.mean(0)], atol=1e-5)


def test_a_graph_that_pools_is_read_as_it_is(tmp_path):
    encoder = load(make_encoder(tmp_path, output="sentence_embedding"))
    assert_allclose(encoder.embed(TEXTS), oracle.logits(TEXTS), atol=1e-5)


@pytest.mark.parametrize("text", ["w1 w2 " * 250, "w3 " + "w1 w2 " * 9000, "w3" + " " * 9000 + "w1 " * 500], ids=len)
@pytest.mark.parametrize("max_length", [None, 6])
def test_long_texts_lose_their_end(tmp_path, text, max_length):
    encoder = load(make_encoder(tmp_path), max_length=max_length)
    assert_allclose(encoder.embed([text]), oracle.embeddings([text], max_length=max_length or 400), atol=1e-5)


def test_the_models_own_limit(tmp_path):
    update_json(make_encoder(tmp_path) / "config.json", model_type="roberta")
    assert load(tmp_path).max_length == 398
    update_json(tmp_path / "tokenizer_config.json", model_max_length=100)
    assert (load(tmp_path).max_length, load(tmp_path, max_length=200).max_length) == (100, 200)


def test_classify(tmp_path):
    labels, probabilities = load(make_encoder(tmp_path, output="logits")).classify(TEXTS)
    odds = np.exp(oracle.logits(TEXTS))
    assert_allclose(probabilities, odds / odds.sum(axis=1, keepdims=True), atol=1e-5)
    assert labels == [oracle.CLASSES[best] for best in odds.argmax(axis=1)]
    update_json(tmp_path / "config.json", problem_type="multi_label_classification")
    assert_allclose(load(tmp_path).classify(TEXTS).probabilities, odds / (1 + odds), atol=1e-5)
    with pytest.raises(og.ArgumentError, match="is a classifier"):
        load(tmp_path).embed(TEXTS)


def test_pad_token_as_an_object(tmp_path):
    write_json(make_encoder(tmp_path) / "tokenizer_config.json", {"pad_token": {"content": "[PAD]", "lstrip": False}})
    assert_allclose(load(tmp_path).embed(TEXTS), oracle.embeddings(TEXTS), atol=1e-5)


LEFT = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: update_json(f / "tokenizer_config.json", padding_side="left"), "pads on the left"),
        (lambda f: update_json(f / "tokenizer.json", padding=LEFT), "pads on the left"),
        (lambda f: update_json(f / "tokenizer_config.json", pad_token=None), "has no pad token"),
        (lambda f: update_json(f / "tokenizer_config.json", pad_token="<x>"), "lacks its pad token '<x>'"),
        (lambda f: (f / "tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda f: (f / "model.onnx").unlink(), "optimum-cli export"),
        (lambda f: (f / "model.onnx").write_bytes((f / "model.onnx").read_bytes()[:999]), "truncated"),
        (lambda f: make_encoder(f, output="token logits"), "logits for every token"),
        (lambda f: update_json(make_encoder(f, output="logits") / "config.json", id2label={"0": "a"}), "0 to 2"),
        (lambda f: write_modules(f, {"pooling_mode": "median"}), "median"),
        (lambda f: write_modules(f, {"pooling_mode": "cls"}, "LSTM"), "LSTM"),
        (lambda f: (f / "modules.json").write_text(json.dumps([{"type": "x", "path": ".."}])), "outside"),
    ],
)
def test_an_unusable_model_is_refused_with_the_reason(tmp_path, damage, cause):
    damage(make_encoder(tmp_path))
    with pytest.raises(og.ModelError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize("option", [{"threads": 0}, {"spin": "no"}, {"max_length": 401}, {"max_length": 2}], ids=str)
def test_a_bad_option_is_named(tmp_path, option):
    with pytest.raises(og.ArgumentError, match=next(iter(option))):
        og.Encoder(make_encoder(tmp_path), **option)


def test_bad_texts_leave_it_usable(tmp_path):
    encoder = load(make_encoder(tmp_path))
    for texts, cause in [(None, "NoneType"), (b"a", "bytes"), (["a", 5], "text 1 must"), (["\ud800"], "surrogate")]:
        with pytest.raises(og.ArgumentError, match=cause):
            encoder.embed(texts)
    with pytest.raises(og.ArgumentError, match="is an embedding model"):
        encoder.classify(TEXTS)
    assert encoder.embed([]).shape == (0, WIDTH)
    assert_allclose(encoder.embed(iter(["", "w1"])), oracle.embeddings(["", "w1"]), atol=1e-5)


def test_threads_share_an_encoder(tmp_path):
    encoder, jobs = load(make_encoder(tmp_path)), [make_texts(count) for count in range(20, 36)]
    with ThreadPoolExecutor(4) as pool:
        for texts, vectors in zip(jobs, pool.map(encoder.embed, jobs), strict=True):
            assert_allclose(vectors, oracle.embeddings(texts), atol=1e-5)


def test_batches_hold_texts_of_like_length():
    assert list(length_batches([8, 300, 16, 15, 8, 16, 16, 9], 48)) == [[1], [2, 5, 6], [3], [7, 0, 4]]


def test_packed_batches_count_real_tokens_and_bound_the_padding():
    assert list(packed_batches([8, 300, 16, 15, 8, 16, 16, 9], 48)) == [[1], [2, 5, 6], [3, 7, 0, 4]]
    assert list(map(len, packed_batches([24] + [1] * 24, 48))) == [9, 16]
