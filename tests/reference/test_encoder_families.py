"""Each family of encoders, as a small random checkpoint, against transformers."""

import numpy as np
import pytest
import torch

import ortgen as og
from ortgen.tasks.encoding.encoder import runner_of
from support.encoders import VOCABULARY, make_texts, token_ids, unit, write_modules, write_tokenizer
from support.transformers_models import make_model

# One text passes a span of attention and MPNet's last bucket, and one spells the pad token.
TEXTS = [*make_texts(8), " ".join(make_texts(12)), "w1 [PAD] w2"]
_COMMON = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 512, "pad_token_id": 3}
_SIZES = _COMMON | {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 3}
_MODERN = _SIZES | dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 1)
_BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
_DECODER = _SIZES | {"num_key_value_heads": 2, "head_dim": 16}
ENCODERS = {
    "bert": ("bert", "Bert", _SIZES | {"hidden_act": "relu"}),
    "distilbert": ("distilbert", "DistilBert", _COMMON | {"dim": 64, "hidden_dim": 96, "n_heads": 4, "n_layers": 2}),
    "roberta": ("roberta", "Roberta", _SIZES | {"type_vocab_size": 1, "layer_norm_eps": 1e-2}),
    "xlm-roberta": ("xlm-roberta", "XLMRoberta", _SIZES | {"hidden_act": "gelu_new"}),
    "camembert": ("camembert", "Camembert", _SIZES),
    "mpnet": ("mpnet", "MPNet", _SIZES | {"pad_token_id": 1}),
    "modernbert": ("modernbert", "ModernBert", _MODERN | {"local_attention": 16, "global_rope_theta": 500.0}),
    "modernbert, mean": ("modernbert", "ModernBert", _MODERN | _BIASES | {"classifier_pooling": "mean"}),
}
DECODERS = {
    "qwen3": ("qwen3", "Qwen3", _DECODER),
    "qwen2": ("qwen2", "Qwen2", _DECODER),
    "mistral": ("mistral", "Mistral", _DECODER | {"sliding_window": 20}),
}
PATHS = [("fp32", "1", 3e-5), ("fp32", "0", 3e-5), ("int8", "1", 6e-2)]


def make(folder, family, head, **more):
    model_type, name, config = family
    model = make_model(folder, config | {"model_type": model_type, "architectures": [name + head]} | more)
    for path in folder.glob("*token*.json"):
        path.unlink()
    write_tokenizer(folder)
    return model


def outputs(model):
    return [model(input_ids=torch.tensor([token_ids(text, 512)]))[0][0].numpy() for text in TEXTS]


def check(folder, monkeypatch, run, expected):
    """At each precision; on the kernels, with the same bits for a text alone."""
    for precision, tuned, error in PATHS:
        monkeypatch.setenv("ORTGEN_TUNED", tuned)
        encoder = og.Encoder(folder, threads=2, precision=precision)
        np.testing.assert_allclose(found := run(encoder, TEXTS), expected, atol=error, err_msg=f"{precision} {tuned}")
        if tuned == "1":
            loaded = runner_of(encoder).model
            assert loaded.tuning_reason.startswith("every layer runs") and loaded.skips_padding, loaded.tuning_reason
            np.testing.assert_array_equal(found, [run(encoder, text)[0] for text in TEXTS])


@pytest.mark.parametrize("name", ENCODERS)
def test_embeddings(name, tmp_path, monkeypatch):
    states = outputs(make(tmp_path / "model", ENCODERS[name], "Model"))
    check(tmp_path / "model", monkeypatch, og.Encoder.embed, [unit(tokens.mean(0)) for tokens in states])


@pytest.mark.parametrize("name", ENCODERS)
def test_classes(name, tmp_path, monkeypatch):
    labels = {"id2label": dict(enumerate("abc"))}
    odds = np.exp(outputs(make(tmp_path / "model", ENCODERS[name], "ForSequenceClassification", **labels)))
    expected = odds / odds.sum(axis=1, keepdims=True)
    check(tmp_path / "model", monkeypatch, lambda encoder, texts: encoder.classify(texts).probabilities, expected)


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_embed_by_their_last_token(name, tmp_path, monkeypatch):
    """As Qwen3's are published: a bare model's tensors, under a config that names the model with its head."""
    states = outputs(make(folder := tmp_path / "model", DECODERS[name], "Model"))
    (folder / "config.json").write_text((folder / "config.json").read_text().replace('Model"', 'ForCausalLM"'))
    write_modules(folder, {"pooling_mode_lasttoken": True}, "Normalize")
    check(folder, monkeypatch, og.Encoder.embed, [unit(tokens[-1]) for tokens in states])
