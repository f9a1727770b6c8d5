"""Every family that converts, against transformers and in onnxruntime-genai, on small random checkpoints."""

import json
import shutil

import numpy as np
import onnxruntime_genai as genai
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, Gemma3Config, Gemma3ForConditionalGeneration

from ortgen.convert import convert
from support.checkpoints import FAMILY_CONFIGS, LONGROPE, VOCAB_SIZE, make_checkpoint
from support.plain_ort import PlainOrt

# Longer than every window (8) and every scaling threshold (32) below.
TOKENS = np.random.default_rng(0).integers(3, VOCAB_SIZE, size=72)
TRAINED = {"original_max_position_embeddings": 32}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
YARN = {"type": "yarn", "factor": 16.0, **TRAINED}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}

CASES = {family: (family, {}) for family in FAMILY_CONFIGS} | {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32, "hidden_act": "gelu"}),
    "llama-llama3": ("llama", {"rope_scaling": LLAMA3, "tie_word_embeddings": True}),
    "llama-linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
    "llama-dynamic": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 4.0}}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "qwen2-window": ("qwen2", WINDOW | {"max_window_layers": 1}),
    "qwen2-window-unused": ("qwen2", {"sliding_window": 8, "max_window_layers": 0}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": YARN}),
    "qwen3-yarn": ("qwen3", {"rope_scaling": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 1.0}}),
    "qwen3-layer-types": ("qwen3", WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    "phi3-window": ("phi3", {"sliding_window": 8}),
    "phi3-longrope": ("phi3", LONGROPE),
    "phi3-partial": ("phi3", LONGROPE | {"hidden_size": 128, "partial_rotary_factor": 0.5}),
    "gemma3-linear": ("gemma3_text", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    "smollm3-window": ("smollm3", WINDOW | {"no_rope_layers": [0, 1]}),
    "gpt2-scales": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 96, "tie_word_embeddings": False}),
    "gpt2-unscaled": ("gpt2", {"scale_attn_weights": False}),
}


def load_transformers(checkpoint):
    # Only the eager attention applies Gemma's soft cap.
    model, report = AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.eval().requires_grad_(False)


def expected_logits(model, tokens):
    return model(torch.tensor(tokens)[None]).logits[0].numpy()


def converted(checkpoint, precision="fp32"):
    folder = checkpoint.with_name(f"{checkpoint.name}-{precision}")
    convert(checkpoint, folder, precision=precision, fast=True, progress=False)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(case, tmp_path):
    family, overrides = CASES[case]
    checkpoint = make_checkpoint(tmp_path / "written-by-4", family, **overrides)
    model = load_transformers(checkpoint)
    # transformers 5 saves the same settings under other keys.
    model.save_pretrained(tmp_path / "written-by-5", max_shard_size="100KB")
    for source in (checkpoint, tmp_path / "written-by-5"):
        ours = PlainOrt(converted(source))
        for length, prefill in [(32, 4), (33, 33), (72, 40)]:
            tokens = TOKENS[:length]
            np.testing.assert_allclose(ours.logits(tokens, prefill), expected_logits(model, tokens), atol=5e-4)


# Each changes the logits of some family.
STRAY_KEYS = {
    "attn_logit_softcapping": 0.5,
    "final_logit_softcapping": 2.0,
    "query_pre_attn_scalar": 4,
    "partial_rotary_factor": 0.5,
    "sliding_window_pattern": 1,
    "rope_local_base_freq": 50.0,
    "no_rope_layers": [0, 1],
    "no_rope_layer_interval": 1,
    "scale_attn_weights": False,
    "scale_attn_by_inverse_layer_idx": True,
    "hidden_act": "gelu",
    "hidden_activation": "silu",
    "activation_function": "silu",
    "layer_norm_epsilon": 0.1,
    "rms_norm_eps": 0.2,
    "is_causal": True,
    "head_dim": 32,
    "max_window_layers": 0,
    "sliding_window": 8,
    "use_sliding_window": True,
}
LAYER_TYPES = {"sliding_window": 8, "use_sliding_window": True, "layer_types": ["full_attention", "sliding_attention"]}
LAYER_TYPES |= {"head_dim": 16}  # transformers' Ministral has no default
PARTIAL = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}}
STRAY_CASES = [(family, keys) for family in FAMILY_CONFIGS for keys in (STRAY_KEYS, LAYER_TYPES)]


@pytest.mark.parametrize(("family", "keys"), [*STRAY_CASES, ("llama", PARTIAL)])
def test_a_key_counts_only_where_transformers_reads_it(family, keys, tmp_path):
    keys = {key: value for key, value in keys.items() if (family, key) != ("gpt2", "head_dim")}
    checkpoint = make_checkpoint(tmp_path / "checkpoint", family, **keys)
    expected = load_transformers(checkpoint)(torch.tensor(TOKENS)[None], use_cache=False).logits[0].numpy()
    np.testing.assert_allclose(PlainOrt(converted(checkpoint)).logits(TOKENS), expected, atol=5e-4)


def test_gemma3s_wrapper_keeps_its_own_keys_from_the_text_model(tmp_path):
    folder = make_checkpoint(tmp_path / "text", "gemma3_text", final_logit_softcapping=2.0)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(
        text_config=json.loads((folder / "config.json").read_text()),
        vision_config=vision | {"image_size": 32},
        mm_tokens_per_image=4,
        no_rope_layer_interval=1,
    )
    model = Gemma3ForConditionalGeneration(config).eval().requires_grad_(False)
    model.model.language_model.load_state_dict(load_transformers(folder).model.state_dict())
    model.save_pretrained(tmp_path / "whole")
    ours = PlainOrt(converted(tmp_path / "whole"))
    np.testing.assert_allclose(ours.logits(TOKENS), expected_logits(model, TOKENS), atol=5e-4)


def test_gemma3_with_a_vision_tower_converts_as_its_text_model(tmp_path):
    text = make_checkpoint(tmp_path / "text", "gemma3_text")
    whole = shutil.copytree(text, tmp_path / "whole")
    config = {"model_type": "gemma3", "text_config": json.loads((text / "config.json").read_text())}
    (whole / "config.json").write_text(json.dumps(config))
    tensors = {f"language_model.{name}": value for name, value in load_file(text / "model.safetensors").items()}
    save_file(tensors | {"vision_tower.probe": np.ones(4, np.float32)}, whole / "model.safetensors")
    expected = expected_logits(load_transformers(text), TOKENS)
    np.testing.assert_allclose(PlainOrt(converted(whole)).logits(TOKENS), expected, atol=5e-4)


def test_onnxruntime_genai_reads_a_tokenizer_that_names_no_class(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "checkpoint", "gpt2")
    (checkpoint / "tokenizer_config.json").write_text('{"model_max_length": 1024}')  # all that GPT-2's own holds
    expected = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).encode("Hello world").ids
    assert list(genai.Tokenizer(genai.Model(str(converted(checkpoint)))).encode("Hello world")) == expected


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int4"])
@pytest.mark.parametrize("case", [*FAMILY_CONFIGS, "phi3-longrope"])
def test_onnxruntime_genai_runs_the_folder(case, precision, tmp_path):
    family, overrides = CASES[case]
    folder = converted(make_checkpoint(tmp_path / "checkpoint", family, **overrides), precision)
    model = genai.Model(str(folder))
    tokenizer = genai.Tokenizer(model)
    assert tokenizer.decode(tokenizer.encode("Why is the sky blue?")) == "Why is the sky blue?"
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(TOKENS[:40])
    generator.append_tokens(TOKENS[40:41])
    expected = PlainOrt(folder).logits(TOKENS[:41], prefill=40)[-1]
    np.testing.assert_allclose(generator.get_logits()[0, 0], expected, atol=1e-4 if precision == "fp32" else 0.05)
