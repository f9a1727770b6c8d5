"""Encoder checkpoints: what they convert to, which files are used, and what is refused."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ortgen as og
from ortgen.convert import convert
from ortgen.tasks.encoding.encoder import runner_of
from support import bert, encoders
from support.bert import make_bert
from support.encoders import VOCABULARY, make_encoder, make_texts, token_ids, write_json, write_modules
from support.hub import serve_hub

TEXTS = make_texts(24)
HAS_KERNELS = og._core.instruction_sets() != ["portable"]


def embed(spec, **options):
    return og.Encoder(spec, threads=1, **options).embed(TEXTS)


@pytest.mark.parametrize("tuned", ["1", "0"])
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("fp16", 2e-3), (None, 1e-2)])
def test_each_precision_gives_the_models_vectors(tmp_path, monkeypatch, precision, error, tuned):
    monkeypatch.setenv("ORTGEN_TUNED", tuned)
    vectors = embed(make_bert(tmp_path), precision=precision)
    assert_allclose(vectors, bert.embeddings(TEXTS), atol=error)


@pytest.mark.skipif(not HAS_KERNELS, reason="this CPU has no tuned path")
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("classes", [0, 1])
def test_it_runs_whole_and_a_result_does_not_depend_on_its_batch(tmp_path, precision, classes):
    alone, together = (og.Encoder(make_bert(tmp_path, classes), threads=n, precision=precision) for n in (1, 2))
    assert runner_of(alone).model.tuning_reason.startswith("every layer runs") and runner_of(alone).model.skips_padding

    def run(encoder, texts):
        return encoder.rerank("w1 w2", texts) if classes else encoder.embed(texts)

    assert_array_equal(run(together, TEXTS), [run(alone, text)[0] for text in TEXTS])


def test_a_converted_folder_stands_alone_and_can_be_converted_over(tmp_path):
    write_modules(source := make_bert(tmp_path / "source"), {"pooling_mode": "cls"})
    for precision in ("int8", "fp32"):
        convert(source, tmp_path / "out", precision=precision, progress=False)
    shutil.rmtree(source)
    expected = [bert.token_vectors(token_ids(text))[0] for text in TEXTS]
    assert_allclose(embed(tmp_path / "out", precision="fp32"), expected, atol=1e-4)
    with pytest.raises(og.ArgumentError, match="already converted"):
        embed(tmp_path / "out", precision="int8")
    with pytest.raises(og.ModelError, match="is an encoder"):
        og.Model(tmp_path / "out")


def test_a_changed_module_is_converted_again(tmp_path):
    write_modules(make_bert(tmp_path), {"pooling_mode": "cls"})
    assert embed(tmp_path).shape[1] == bert.WIDTH
    write_json(tmp_path / "1_Pooling/config.json", {"pooling_mode": ["cls", "max"]})
    assert embed(tmp_path).shape[1] == 2 * bert.WIDTH


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_berts_have_a_word_list_and_tensorflows_names(tmp_path, encoding):
    make_bert(tmp_path, rename=lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"))
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text("\r\n".join([*VOCABULARY, ""]), encoding, newline="")
    write_json(tmp_path / "tokenizer_config.json", {"do_lower_case": True, "mask_token": "[UNK]"})
    assert_allclose(og.Encoder(tmp_path, precision="fp32").embed("W1 w22"), bert.embeddings(["w1 w22"]), atol=1e-5)
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY[:20]), encoding="utf-8")
    with pytest.raises(og.ModelError, match=r"vocab\.txt is cut short"):
        embed(tmp_path)


def test_a_tokenizer_may_pad_on_the_left_or_not_at_all(tmp_path):
    write_json(make_bert(tmp_path) / "tokenizer_config.json", {"padding_side": "left"})
    assert_allclose(embed(tmp_path, precision="fp32"), bert.embeddings(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"position_embedding_type": "alibi"}, "must be 'absolute'"),
        ({"architectures": ["BertForTokenClassification"]}, "must embed or classify whole texts"),
        ({"architectures": ["BertForSequenceClassification"]}, "no tensor ending in classifier.weight"),
        ({"hidden_act": "mish"}, "'mish' is not supported"),
        ({"num_hidden_layers": 1}, "ends at layer 0"),
        ({"intermediate_size": 8}, r"implies the shape \[8, 32\]"),
        ({"num_attention_heads": 5}, "must be a multiple"),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"model_type": "deberta-v2"}, "known architectures are bert, .*optimum-cli export"),
    ],
)
def test_what_cannot_convert_is_refused_with_the_reason(tmp_path, config, cause):
    with pytest.raises(og.ModelError, match=cause):
        embed(make_bert(tmp_path, **config))


def test_int4_is_refused(tmp_path):
    with pytest.raises(og.ArgumentError, match="fp32, fp16, int8, not int4"):
        embed(make_bert(tmp_path), precision="int4")


def with_export(folder):
    """The export is another model, so the vectors show which one ran."""
    return make_bert(make_encoder(folder, graph="onnx/model.onnx"))


def test_a_folders_export_comes_first(tmp_path):
    assert_allclose(embed(with_export(tmp_path)), encoders.embeddings(TEXTS), atol=1e-5)
    assert_allclose(embed(tmp_path, precision="int8"), bert.embeddings(TEXTS), atol=1e-2)


@pytest.mark.parametrize(
    ("ending", "precisions"),
    [
        ("", [None, "fp32"]),
        ("_quantized", [None, "int8", "quantized"]),
        ("_uint8", ["int8", "uint8"]),
        ("_q4", ["int4", "q4"]),
        *((f"_{name}", [None, name]) for name in ("int8", "fp16", "q4f16", "bnb4")),
    ],
)
def test_an_export_comes_first_at_each_precision(hub, ending, precisions):
    folder = make_bert(make_encoder(hub.root / "lab/both", graph=f"onnx/model{ending}.onnx"))
    for precision in precisions:
        for spec in (folder, "lab/both"):
            assert_allclose(embed(spec, precision=precision), encoders.embeddings(TEXTS), atol=1e-5)
    assert not np.char.endswith(hub.sent, ".safetensors").any()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        yield server


def test_a_hub_checkpoint_is_fetched_and_converted_once(hub):
    write_modules(make_bert(hub.root / "lab/bert"), {"pooling_mode": ["mean", "cls"]})
    first = embed("lab/bert")
    hub.asked.clear()
    assert_array_equal(embed("lab/bert"), first)
    assert (first.shape[1], hub.asked) == (2 * bert.WIDTH, [])


def test_a_repositorys_export_stays_the_default_after_a_conversion(hub):
    with_export(hub.root / "lab/both")
    assert_allclose(embed("lab/both", precision="int8"), bert.embeddings(TEXTS), atol=1e-2)
    with pytest.MonkeyPatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(og.ModelError, match="copy in its cache lacks"):
            embed("lab/both")
    assert_allclose(embed("lab/both"), encoders.embeddings(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "later", "cause"),
    [
        ("cls", ["LSTM"], "lists Transformer, Pooling, LSTM"),
        ("median", [], "must choose among the pooling modes"),
        ("cls", ["Dense"], "has the activation ReLU"),
    ],
)
def test_a_module_that_cannot_run_is_refused_before_the_weights_are_touched(hub, tmp_path, pooling, later, cause):
    write_modules(source := make_bert(hub.root / "lab/bert"), {"pooling_mode": pooling}, *later)
    write_json(source / "2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.ReLU"})
    with pytest.raises(og.ModelError, match=cause):
        embed("lab/bert")
    assert not np.char.endswith(hub.sent, ".safetensors").any()
    with pytest.raises(og.ModelError, match=cause):
        convert(source, tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_a_reranker_may_list_no_pooling(tmp_path):
    write_json(make_bert(tmp_path, 1) / "modules.json", [{"path": "", "type": "sentence_transformers.Transformer"}])
    assert og.Encoder(tmp_path, precision="fp32").rerank("w1 w2", TEXTS).shape == (len(TEXTS),)


def test_weights_that_cannot_convert_are_not_fetched(hub):
    make_bert(hub.root / "lab/other", model_type="deberta-v2")
    with pytest.raises(og.ModelError, match="cannot convert model_type 'deberta-v2'"):
        embed("lab/other")
    assert not np.char.endswith(hub.sent, ".safetensors").any()
