"""Every family with the keys of its published config, against transformers: converted, on both paths."""

import json
from functools import cache

import numpy as np
import onnxruntime_genai as genai
import pytest
from safetensors.numpy import load_file, save_file

from ortgen import Model
from ortgen.convert import convert
from support.families import CONFIGS, config_of
from support.generation import random_tokens
from support.hooks import cache_bytes, new_sequence, raw_forward
from support.oracle import mean_kl
from support.plain_ort import PlainOrt
from support.raw import all_logits, feed
from support.transformers_models import logits_of, make_model, use_mxfp4

# Past every window (9), scaling threshold (32), cache block (32), recurrent chunk (64) and attention span (256).
TOKENS = random_tokens(270)
SHORT = TOKENS[:70]
PUBLISHED_MROPE = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
PUBLISHED_MROPE |= {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
IN_PLAIN_ORT = [name for name in CONFIGS if name != "gemma4_moe"]  # On the CPU, its experts have no GELU.


class Made:
    """A family's checkpoint, transformers' logits for TOKENS, and its conversions."""

    def __init__(self, root, config):
        self.root, self.checkpoint = root, root / "checkpoint"
        self.model = make_model(self.checkpoint, config)
        self.expected = logits_of(self.model, TOKENS)

    def folder(self, precision):
        if not (folder := self.root / precision).exists():
            convert(self.checkpoint, folder, precision=precision, fast=True, progress=False)
        return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return cache(lambda name: Made(tmp_path_factory.mktemp(name), CONFIGS[name]))


def whole(folder, threads=1):
    model = Model(folder, threads=threads)
    assert "every layer runs on" in model.info.reason
    return model


def stock(folder):
    return Model(folder, threads=1, tuned=False)


@pytest.mark.parametrize("load", [stock, whole])
@pytest.mark.parametrize("name", CONFIGS)
def test_fp32_gives_transformers_logits(name, load, made):
    found = all_logits(load(made(name).folder("fp32")), TOKENS, chunk=67)
    np.testing.assert_allclose(found, made(name).expected, atol=5e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_checkpoint_that_transformers_5_saves_converts_alike(name, made, tmp_path):
    made(name).model.save_pretrained(tmp_path / "in", save_original_format=False, max_shard_size="300KB")
    convert(tmp_path / "in", tmp_path / "out", precision="fp32", progress=False)
    np.testing.assert_allclose(all_logits(stock(tmp_path / "out"), SHORT), made(name).expected[:70], atol=5e-4)


@pytest.mark.parametrize(("precision", "most"), [("fp16", 1e-3), ("int8", 0.02), ("int4", 0.3)])
@pytest.mark.parametrize("name", CONFIGS)
def test_every_precision_stays_near_on_both_paths(name, precision, most, made):
    folder = made(name).folder(precision)
    found = all_logits(stock(folder), SHORT, chunk=69)
    assert mean_kl(made(name).expected[:70], found) < most
    assert mean_kl(found, all_logits(whole(folder), SHORT)) < min(most, 0.02)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_do_not_depend_on_the_batch_the_chunks_or_the_threads(name, made):
    folder = made(name).folder("int4")
    alone = all_logits(whole(folder), SHORT)
    model = whole(folder, threads=2)
    first, second, other = (new_sequence(model) for _ in range(3))
    feeds = [(other, TOKENS[100:110], 0), (first, SHORT[:41], 3), (second, SHORT[:20], 1)]
    assert np.array_equal(np.reshape(raw_forward(model, feeds), (4, -1)), alone[[38, 39, 40, 19]])
    raw_forward(model, [(second, SHORT[20:50], 0)])
    assert np.array_equal(feed(model, (first, SHORT[41:42]), (second, SHORT[50:])), alone[[41, *range(50, 70)]])


@pytest.mark.parametrize("name", IN_PLAIN_ORT)
def test_onnxruntime_genai_runs_the_folder(name, made):
    model = genai.Model(str(made(name).folder("fp32")))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(np.array(TOKENS[:40]))
    generator.append_tokens(np.array(TOKENS[40:41]))
    np.testing.assert_allclose(generator.get_logits()[0, 0], made(name).expected[40], atol=5e-4)


@pytest.mark.parametrize("name", ["gemma4", "hunyuan", "lfm2", "ministral3", "olmo2", "phi", "qwen3_5"])
def test_calibration_beats_plain_rounding(name, tmp_path):
    # With narrow embeddings, activations are correlated as a trained model's are.
    made = Made(tmp_path, config_of(name, max_position_embeddings=48))
    tensors = load_file(made.checkpoint / "model.safetensors")
    for key in [key for key in tensors if "embed_tokens" in key]:
        tensors[key] = tensors[key][:, :4] @ tensors[key][:4] * 5
    save_file(tensors, made.checkpoint / "model.safetensors")
    convert(made.checkpoint, tmp_path / "calibrated", precision="int4", progress=False)
    folders = (made.folder("fp32"), tmp_path / "calibrated", made.folder("int4"))
    exact, calibrated, plain = (PlainOrt(folder).logits(TOKENS[:48]) for folder in folders)
    assert np.square(calibrated - exact).mean() < 0.6 * np.square(plain - exact).mean()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("granitemoe", {"intermediate_size": 45}),
        ("gemma4", {"hidden_size": 80, "hidden_size_per_layer_input": 24}),
        ("lfm2_moe", {"use_expert_bias": False, "routed_scaling_factor": 1.0, "num_experts_per_tok": 1}),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 9, "attention_bias": True}),
        ("phi", {"tie_word_embeddings": True}),
        # The published models' heads and numbers of experts.
        ("gemma4", {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 8, "num_key_value_heads": 1}),
        ("gemma4_unified", {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 16}),
        ("gpt_oss", {"num_attention_heads": 64, "num_key_value_heads": 8, "num_local_experts": 32}),
        ("phi", {"hidden_size": 160, "num_attention_heads": 2, "num_key_value_heads": 2, "partial_rotary_factor": 0.4}),
        (
            "qwen3_5_moe",
            {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "num_experts": 256}
            | {"rope_parameters": PUBLISHED_MROPE, "num_experts_per_tok": 64, "moe_intermediate_size": 32},
        ),
    ],
)
def test_unusual_sizes_and_settings(name, overrides, tmp_path):
    made = Made(tmp_path, config_of(name, **overrides))
    np.testing.assert_allclose(all_logits(whole(made.folder("fp32")), SHORT), made.expected[:70], atol=5e-4)
    for load in (stock, whole):
        assert mean_kl(made.expected[:70], all_logits(load(made.folder("int8")), SHORT)) < 0.02


def test_the_published_choice_of_8_experts_among_256(tmp_path):
    """Only at float32: a random router has so many near ties that int8 changes which experts it picks."""
    made = Made(tmp_path, config_of("qwen3_5_moe", num_experts=256, num_experts_per_tok=8, moe_intermediate_size=32))
    for load in (stock, whole):
        np.testing.assert_allclose(all_logits(load(made.folder("fp32")), SHORT), made.expected[:70], atol=5e-4)


def test_layers_that_share_keys_and_values_share_a_cache(made, tmp_path):
    def cache_size(folder):
        model = whole(folder)
        feed(model, (sequence := new_sequence(model), SHORT))
        return cache_bytes(model), sequence

    # Of its six layers, the last three repeat the cache of the first three.
    apart = Made(tmp_path, config_of("gemma4", num_kv_shared_layers=0))
    assert 2 * cache_size(made("gemma4").folder("fp32"))[0] == cache_size(apart.folder("fp32"))[0]


def test_mxfp4_experts_are_kept_exactly_at_int8(tmp_path):
    made = Made(tmp_path, CONFIGS["gpt_oss"])
    use_mxfp4(made.checkpoint, made.model)
    config = CONFIGS["gpt_oss"] | {"quantization_config": {"quant_method": "mxfp4"}}
    (made.checkpoint / "config.json").write_text(json.dumps(config))
    expected = logits_of(made.model, SHORT)
    np.testing.assert_allclose(all_logits(whole(made.folder("fp32")), SHORT), expected, atol=5e-4)
    for precision, most, note in [("int8", 5e-3, "repacked exactly in 8"), ("int4", 0.3, "rounded again to 4")]:
        assert mean_kl(expected, all_logits(whole(made.folder(precision)), SHORT)) < most
        record = json.loads((made.folder(precision) / "ortgen_conversion.json").read_text())
        assert record["quantised_source"] == [f"MXFP4 {note} bits"]


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_experts_keep_their_zero_points(bits, tmp_path):
    made, random, half = Made(tmp_path, CONFIGS["mixtral"]), np.random.default_rng(0), 1 << bits - 1
    tensors = load_file(made.checkpoint / "model.safetensors")
    floats, packed = dict(tensors), dict(tensors)
    for name in [name for name in tensors if ".experts." in name]:
        rows, columns = tensors[name].shape
        levels = packed[name] = random.integers(-half, half, (rows, columns), np.int8)
        zeros = packed[f"{name}_zero_point"] = random.integers(-half // 2, half // 2, (rows, columns // 32), np.int8)
        scales = packed[f"{name}_scale"] = random.choice(np.float32([0.125, 0.25]) / half, zeros.shape)
        floats[name] = (levels.astype(np.float32) - zeros.repeat(32, axis=1)) * scales.repeat(32, axis=1)
    save_file(floats, made.checkpoint / "model.safetensors")
    precision = f"int{bits}"
    exact = all_logits(whole(made.folder("fp32")), SHORT)
    rounded = mean_kl(exact, all_logits(whole(made.folder(precision)), SHORT))

    scheme = {"format": "int-quantized", "config_groups": {"all": {"weights": {"num_bits": bits, "group_size": 32}}}}
    config = CONFIGS["mixtral"] | {"quantization_config": {"quant_method": "compressed-tensors", **scheme}}
    (made.checkpoint / "config.json").write_text(json.dumps(config))
    save_file(packed, made.checkpoint / "model.safetensors")
    convert(made.checkpoint, tmp_path / "out", precision=precision, progress=False)
    record = json.loads((tmp_path / "out/ortgen_conversion.json").read_text())
    assert record["quantised_source"] == [f"int{bits} repacked exactly in {bits} bits"]
    for load in (stock, whole):  # The other matrices are rounded as before.
        assert mean_kl(exact, all_logits(load(tmp_path / "out"), SHORT)) < rounded + 2e-3
