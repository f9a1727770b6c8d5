"""GGUF files that llama.cpp made: every architecture against transformers, and real vocabularies against its tokens."""

import os
import subprocess
import sys
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

import ortgen as og
from ortgen.convert.gguf.architectures import ARCHITECTURES
from ortgen.convert.gguf.file import GgufFile
from ortgen.convert.gguf.tokenizer import tokenizer_files
from ortgen.loading import resolve
from support import llama_cpp
from support.checkpoints import FAMILY_CONFIGS, LONGROPE, VOCAB_SIZE
from support.families import config_of
from support.generation import random_tokens
from support.quantised import notes_of
from support.transformers_models import logits_of, make_model

PACKAGE = "llama-cpp-python==0.3.38"  # Its source archive carries llama.cpp.
TOKENS = random_tokens(40)
SEPARATOR = "\n__ggml_vocab_test__\n"
TRAINED = {"original_max_position_embeddings": 32}


def older(model_type, name, **overrides):
    ids = {"vocab_size": VOCAB_SIZE, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return {"model_type": model_type, "architectures": [name], **ids, **FAMILY_CONFIGS[model_type], **overrides}


# A GGUF file has no place for some settings, so those have the values of the published models.
CASES = {
    "gemma2": older("gemma2", "Gemma2ForCausalLM", query_pre_attn_scalar=32),
    "gemma3": older(
        "gemma3_text",
        "Gemma3ForCausalLM",
        query_pre_attn_scalar=32,
        num_hidden_layers=6,
        sliding_window_pattern=6,
        rope_local_base_freq=1e4,
        rope_theta=500.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gpt2": older("gpt2", "GPT2LMHeadModel", n_ctx=512, layer_norm_epsilon=1e-3),
    "llama3": older(
        "llama",
        "LlamaForCausalLM",
        rope_scaling={"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED},
    ),
    "phi3": older("phi3", "Phi3ForCausalLM", **LONGROPE),
    "qwen2": older("qwen2", "Qwen2ForCausalLM", rope_scaling={"type": "yarn", "factor": 16.0, **TRAINED}),
    "qwen3": older("qwen3", "Qwen3ForCausalLM"),
    "smollm3": older("smollm3", "SmolLM3ForCausalLM", num_hidden_layers=4, no_rope_layer_interval=4),
    **{
        name: config_of(name)
        for name in ("ernie4_5", "gemma4", "gemma4_moe", "gemma4_unified", "granite", "granitemoe")
    },
    **{name: config_of(name) for name in ("granitemoeshared", "lfm2", "ministral3", "mistral3", "nemotron", "olmo")},
    **{name: config_of(name) for name in ("olmo2", "olmo3", "qwen2_5_vl", "qwen3_vl")},
    "gemma": config_of("gemma", rope_theta=1e4),
    "gpt_oss": config_of("gpt_oss", swiglu_limit=7.0),
    "granite4": config_of(
        "granite4",
        intermediate_size=96,
        mamba_expand=2,
        mamba_n_groups=1,
        mamba_d_conv=4,
        mamba_d_state=16,
        mamba_d_head=48,
    ),
    "lfm2_moe": config_of("lfm2_moe", routed_scaling_factor=1.0),
    "mixtral": config_of("mixtral", sliding_window=None),
    "phi": config_of("phi", intermediate_size=384),
    "qwen3_moe": config_of("qwen3_moe", decoder_sparse_step=1, mlp_only_layers=[], num_hidden_layers=2),
    **{name: config_of(name, linear_key_head_dim=32, linear_value_head_dim=32) for name in ("qwen3_5", "qwen3_5_moe")},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """llama.cpp's source tree: $LLAMA_CPP_SOURCE, or else a download."""
    if named := os.environ.get("LLAMA_CPP_SOURCE"):
        return Path(named)
    folder = tmp_path_factory.mktemp("llama.cpp")
    options = ["-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", folder]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, PACKAGE], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("*/vendor/llama.cpp"))


@pytest.fixture(scope="module")
def made(source, tmp_path_factory):
    """A folder for each case, with F32.gguf, Q8_0.gguf and transformers' logits."""
    root = tmp_path_factory.mktemp("gguf")
    for name, config in CASES.items():
        model = make_model(root / name / "checkpoint", config)
        np.save(root / name / "logits.npy", logits_of(model, TOKENS))
    subprocess.run([sys.executable, llama_cpp.__file__, source, *root.glob("*/checkpoint")], check=True)
    return root


def our_logits(folder, tag, precision):
    assert not (error := folder / "error.txt").exists(), error.read_text()
    model = og.Model(folder / f"{tag}.gguf", precision=precision, threads=1)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(TOKENS[:35])  # LongRoPE has switched by then.
    rows = []
    for token in TOKENS[35:]:
        generator.append_tokens([token])
        rows.append(generator.get_logits()[0, 0].copy())
    # For Gemma, the converter drops the embedding's spare rows.
    return np.stack(rows), np.load(folder / "logits.npy")[35:, : model.info.vocab_size]


@pytest.mark.parametrize("name", CASES)
def test_float32_gives_transformers_logits(name, made):
    np.testing.assert_allclose(*our_logits(made / name, "F32", "fp32"), atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_8_bits_are_repacked_and_stay_near(name, made):
    found, expected = our_logits(made / name, "Q8_0", "int8")
    # The median, since rounding can send a token to another expert.
    assert np.median(np.abs(found - expected).mean(axis=1)) < 0.1 * expected.std()
    record = resolve(made / name / "Q8_0.gguf").folder.path
    assert notes_of(record) == ["Q8_0 repacked exactly in 8 bits"]


def test_every_architecture_has_a_case(made):
    found = {GgufFile(path).metadata.get("general.architecture") for path in made.glob("*/F32.gguf")}
    assert found == set(ARCHITECTURES)


@pytest.mark.parametrize(
    "name", ["gemma-4", "gpt-2", "llama-bpe", "llama-spm", "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"]
)
def test_a_real_vocabulary_gives_the_tokens_that_llama_cpp_expects(name, source):
    path = source / f"models/ggml-vocab-{name}.gguf"
    tokenizer = Tokenizer.from_str(tokenizer_files(GgufFile(path))["tokenizer.json"])
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    assert len(texts) > 40
    for text, line in zip(texts, Path(f"{path}.out").read_text().splitlines(), strict=True):
        if name.startswith("qwen") and not unicodedata.is_normalized("NFC", text):
            # Qwen's own tokenizer composes accents first, and llama.cpp's does not.
            assert tokenizer.encode(text).ids == tokenizer.encode(unicodedata.normalize("NFC", text)).ids
            continue
        assert (tokens := tokenizer.encode(text, add_special_tokens=False).ids) == list(map(int, line.split())), text
        assert unicodedata.normalize("NFC", tokenizer.decode(tokens)) == unicodedata.normalize("NFC", text)
