"""The tuned path on the files that onnxruntime-genai's builder writes."""

from pydoc_data.topics import topics

import numpy as np
import onnxruntime_genai as genai
import pytest
import torch

import ortgen
from support.builder import build_all
from support.checkpoints import CONTEXT_LENGTH, LONGROPE
from support.generation import random_tokens
from support.oracle import mean_kl
from support.raw import all_logits

WHOLE = "every layer runs on"
# name: family, architecture, config overrides, precision, the builder's options (it fails on our Gemma 3 and SmolLM3)
BUILDS = {
    "llama-fp32": ("llama", "Llama", {"tie_word_embeddings": True}, "fp32", []),
    "llama-int8": ("llama", "Llama", {}, "int8", []),
    "llama-asymmetric": ("llama", "Llama", {}, "int4", ["is_symmetric=false"]),
    "mistral": ("mistral", "Mistral", {"sliding_window": None}, "int4", []),
    "qwen2": ("qwen2", "Qwen2", {}, "int4", []),
    "qwen2-pruned": ("qwen2", "Qwen2", {}, "fp32", ["prune_lm_head=true"]),
    "qwen3": ("qwen3", "Qwen3", {}, "int4", []),
    "phi3": ("phi3", "Phi3", {"original_max_position_embeddings": CONTEXT_LENGTH}, "int4", []),
    "phi3-longrope": ("phi3", "Phi3", LONGROPE, "fp32", []),
    "gemma2": ("gemma2", "Gemma2", {}, "int4", []),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_all(tmp_path_factory.mktemp("built"), BUILDS, "cpu")


def upstream_logits(folder, tokens):
    model = genai.Model(str(folder))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(np.array(tokens, np.int32))
    return generator.get_output("logits")[0]


@pytest.mark.parametrize("tuned", [True, False], ids=["tuned", "stock"])
@pytest.mark.parametrize("name", BUILDS)
def test_the_builders_families_give_upstreams_logits(built, name, tuned):
    model, tokens = ortgen.Model(built / name, threads=1, tuned=tuned), random_tokens(70)
    assert (WHOLE in model.info.reason) == tuned
    start = 32 if "longrope" in name else 0  # One long pass rotates the early positions by the long tables too.
    start = -1 if "pruned" in name else start  # onnxruntime-genai has only the last position.
    found, expected = all_logits(model, tokens, 40)[start:], upstream_logits(built / name, tokens)[start:]
    if BUILDS[name][3] == "fp32":
        np.testing.assert_allclose(found, expected, atol=3e-4)
    else:
        assert mean_kl(expected, found) < 0.01


def test_the_kernels_cost_no_quality(smollm_builder_int4, smollm_transformers):
    tuned, stock = (ortgen.Model(smollm_builder_int4, tuned=choice) for choice in (True, False))
    assert WHOLE in tuned.info.reason
    tokens = ortgen.Tokenizer(tuned).encode(" ".join(topics["execmodel"].split()))[:512].tolist()
    truth, logits = smollm_transformers(torch.tensor([tokens])).logits[0].numpy(), all_logits(tuned, tokens)
    assert mean_kl(truth, logits) <= 1.05 * mean_kl(truth, all_logits(stock, tokens)) + 0.001
    assert np.array_equal(all_logits(ortgen.Model(smollm_builder_int4, threads=1), tokens, 7), logits)
