"""What the converted graphs compute, run by ONNX Runtime alone."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import onnx_ir
import pytest
from safetensors.numpy import load_file, save_file

from ortgen.convert import PRECISIONS, convert
from support.checkpoints import FAMILY_CONFIGS, VOCAB_SIZE, make_checkpoint
from support.oracle import NumpyLlama, mean_kl
from support.plain_ort import PlainOrt

TOKENS = np.random.default_rng(0).integers(VOCAB_SIZE, size=48)


def logits_at(precision, checkpoint, **options):
    folder = checkpoint.with_name(f"{checkpoint.name}-{precision}")
    convert(checkpoint, folder, precision=precision, progress=False, **options)
    return PlainOrt(folder).logits(TOKENS, prefill=40)


def test_fp32_matches_numpy(tiny_fp32, tiny_oracle):
    np.testing.assert_allclose(PlainOrt(tiny_fp32).logits(TOKENS, prefill=40), tiny_oracle.logits(TOKENS), atol=1e-4)


@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_every_precision_stays_near_fp32(family, tmp_path):
    checkpoint = make_checkpoint(tmp_path / family, family)
    exact = logits_at("fp32", checkpoint)
    assert mean_kl(exact, logits_at("fp16", checkpoint)) < 1e-4
    assert mean_kl(exact, logits_at("int8", checkpoint)) < 5e-3
    assert mean_kl(exact, logits_at("int4", checkpoint, fast=True)) < 0.3


@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_calibration_beats_plain_rounding(family, tmp_path):
    checkpoint = make_checkpoint(tmp_path / family, family)
    # With a narrow embedding, activations are correlated as a trained model's are; white noise offers nothing to fit.
    tensors = load_file(checkpoint / "model.safetensors")
    for name in tensors.keys() & {"model.embed_tokens.weight", "transformer.wte.weight", "transformer.wpe.weight"}:
        tensors[name] = tensors[name][:, :4] @ tensors[name][:4] * 3
    save_file(tensors, checkpoint / "model.safetensors")
    exact = logits_at("fp32", checkpoint)
    calibrated, plain = (logits_at("int4", checkpoint, fast=fast) for fast in (False, True))
    assert np.square(calibrated - exact).mean() < 0.6 * np.square(plain - exact).mean()


@pytest.mark.parametrize("tied", [False, True])
def test_widths_that_end_inside_a_block(tied, tmp_path):
    sizes = {"hidden_size": 48, "intermediate_size": 70, "num_attention_heads": 3, "num_key_value_heads": 1}
    checkpoint = make_checkpoint(tmp_path / "odd", tie_word_embeddings=tied, vocab_size=389, **sizes)
    exact = NumpyLlama(checkpoint).logits(TOKENS)
    assert mean_kl(exact, logits_at("int8", checkpoint)) < 5e-3
    assert mean_kl(exact, logits_at("int4", checkpoint)) < 0.3


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
def test_sharded_checkpoints_of_any_float_type(dtype, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "sharded", dtype=dtype, shards=3, attention_bias=True, mlp_bias=True)
    np.testing.assert_allclose(logits_at("fp32", checkpoint), NumpyLlama(checkpoint).logits(TOKENS), atol=1e-4)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_tied_embedding_is_stored_once(precision, tmp_path):
    def table_count(tied):
        checkpoint = make_checkpoint(tmp_path / str(tied), tie_word_embeddings=tied, vocab_size=389)
        convert(checkpoint, tmp_path / "out", precision=precision, fast=True, progress=False)
        weights = onnx_ir.load(tmp_path / "out/model.onnx").graph.initializers
        return sum(389 in value.shape.dims and "scales" not in name for name, value in weights.items())

    assert (table_count(tied=True), table_count(tied=False)) == (1, 2)


def test_a_head_trained_apart_wins_over_the_tied_flag(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "tuned")
    config = checkpoint / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text(encoding="utf-8")) | {"tie_word_embeddings": True}))
    np.testing.assert_allclose(logits_at("fp32", checkpoint), NumpyLlama(checkpoint).logits(TOKENS), atol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_loud_channels_do_not_drown_a_quantised_head(tied, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "gpt2", "gpt2", tie_word_embeddings=tied)
    # As in the trained GPT-2: two channels are huge, and push every logit almost equally.
    tensors, loud = load_file(checkpoint / "model.safetensors"), [5, 40]
    tensors["transformer.ln_f.weight"][loud], tensors["transformer.ln_f.bias"][loud] = 15, 200
    head = tensors["transformer.wte.weight" if tied else "lm_head.weight"]
    head[:, loud] = -0.3 + 0.002 * head[:, loud]
    save_file(tensors, checkpoint / "model.safetensors")
    assert mean_kl(logits_at("fp32", checkpoint), logits_at("int8", checkpoint)) < 5e-3


def test_a_window_counts_the_current_token(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "mistral", "mistral", num_hidden_layers=1, sliding_window=8)
    logits, oracle = logits_at("fp32", checkpoint), NumpyLlama(checkpoint)
    # One layer sees only its window, and rotary positions are relative.
    for end in (20, 48):
        np.testing.assert_allclose(logits[end - 1], oracle.logits(TOKENS[end - 8 : end])[-1], atol=1e-4)


def test_longrope_switches_tables_just_past_its_threshold(tmp_path):
    def model(name, **scaling):
        overrides = {"original_max_position_embeddings": 32, "rope_scaling": {"type": name, **scaling}}
        folder = tmp_path / f"{name}-fp32"
        convert(make_checkpoint(tmp_path / name, "phi3", **overrides), folder, precision="fp32", progress=False)
        return PlainOrt(folder)

    switching = model("longrope", short_factor=[1] * 8, long_factor=[4] * 8, attention_factor=1)
    for length, fixed in [(32, model("default")), (33, model("linear", factor=4))]:
        np.testing.assert_allclose(switching.logits(TOKENS[:length]), fixed.logits(TOKENS[:length]), atol=1e-5)


def test_gemma_at_fp16_survives_a_residual_stream_beyond_its_range(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "gemma", "gemma3_text")
    tensors = load_file(checkpoint / "model.safetensors")
    tensors["model.layers.0.post_feedforward_layernorm.weight"][:2] = 3e5
    save_file(tensors, checkpoint / "model.safetensors")
    assert mean_kl(logits_at("fp32", checkpoint), logits_at("fp16", checkpoint)) < 1e-3


@pytest.mark.parametrize(("family", "tables"), [("llama", 1), ("gemma3_text", 2), ("gpt2", 0)])
def test_layers_share_their_rotary_tables(family, tables, tmp_path):
    checkpoint = make_checkpoint(
        tmp_path / family, family, **{"n_layer" if family == "gpt2" else "num_hidden_layers": 4}
    )
    convert(checkpoint, tmp_path / "out", progress=False)
    weights = onnx_ir.load(tmp_path / "out/model.onnx").graph.initializers
    assert sum(name.startswith("cos_cache") for name in weights) == tables


def test_memory_does_not_grow_with_the_number_of_layers(tmp_path):
    def peak(layers):
        checkpoint = make_checkpoint(tmp_path / str(layers), num_hidden_layers=layers, intermediate_size=4096)
        tracemalloc.start()
        try:
            convert(checkpoint, tmp_path / "out", precision="fp32", progress=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    layer_bytes = 3 * 4096 * 64 * 4
    assert peak(8) < peak(2) + layer_bytes
