"""The folders that onnxruntime-genai's builder writes for the families are tuned whole, and compute what they say."""

import numpy as np
import pytest

from ortgen import Model, Pipeline
from support.builder import run_builder
from support.families import CONFIGS, config_of
from support.generation import random_tokens
from support.oracle import mean_kl
from support.raw import all_logits
from support.transformers_models import logits_of, make_model, use_mxfp4

TOKENS = random_tokens(70)
# The builder asserts on a toy YaRN.
YARN = {"original_max_position_embeddings": 4096, "factor": 2.0}
# It reads Gemma 4's sizes from the top of the config, where transformers 5 no longer puts them.
GLOBAL = {"allow_global_per_layer_attribute_access": True}
SIZES = {"head_dim": 16, "num_key_value_heads": 2, "global_head_dim": 32, "num_global_key_value_heads": 1}
SQUARE = {"hidden_size": 64}  # It rounds the square root by which Gemma scales its embedding.
FAITHFUL = {
    "gemma": config_of("gemma", **SQUARE),
    **{name: CONFIGS[name] for name in ("ernie4_5", "granite", "granite4", "hunyuan", "mistral3", "qwen3_vl")},
    **{name: config_of(name, **GLOBAL, **SQUARE) | GLOBAL | SIZES for name in ("gemma4_moe", "gemma4_unified")},
    "gpt_oss": config_of(
        "gpt_oss",
        max_position_embeddings=8192,
        swiglu_limit=7.0,
        rope_scaling=CONFIGS["gpt_oss"]["rope_scaling"] | YARN,
    ),
}
# For these, the builder's own graph departs from transformers.
BUILT = FAITHFUL | {name: CONFIGS[name] for name in ("nemotron", "olmo", "phi")}
BUILT["ministral3"] = config_of(
    "ministral3",
    max_position_embeddings=8192,
    rope_parameters=CONFIGS["ministral3"]["text_config"]["rope_parameters"] | YARN | {"rope_theta": 1e6},
)
PRECISIONS = ("fp32", "int4")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of all the builds, and transformers' logits by family."""
    root = tmp_path_factory.mktemp("built")
    models = {name: make_model(root / name, config) for name, config in BUILT.items()}
    use_mxfp4(root / "gpt_oss", models["gpt_oss"], keep_floats=True)
    run_builder(
        root, [(root / name, root / f"{name}-{kind}", kind, "cpu", []) for name in BUILT for kind in PRECISIONS]
    )
    return root, {name: logits_of(model, TOKENS) for name, model in models.items()}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", BUILT)
def test_the_folder_is_tuned_whole(name, precision, built):
    root, expected = built
    model, stock = (Model(root / f"{name}-{precision}", threads=1, tuned=tuned) for tuned in (None, False))
    assert "every layer runs on" in model.info.reason
    found = all_logits(model, TOKENS, chunk=40)
    assert mean_kl(all_logits(stock, TOKENS, chunk=40), found) < (1e-8 if precision == "fp32" else 5e-3)
    if precision == "fp32" and name in FAITHFUL:
        np.testing.assert_allclose(found, expected[name], atol=5e-4)


def test_an_adapter_on_keys_that_are_also_values_changes_both(built, tmp_path):
    peft = pytest.importorskip("peft")
    settings = peft.LoraConfig(target_modules=["k_proj"], init_lora_weights=False, lora_alpha=4)
    adapted = peft.get_peft_model(make_model(tmp_path / "base", BUILT["gemma4_unified"]), settings)
    adapted.eval().requires_grad_(False).save_pretrained(tmp_path / "adapter")
    pipeline = Pipeline(built[0] / "gemma4_unified-fp32", threads=1, adapters={"a": tmp_path / "adapter"})
    completion = pipeline.complete(TOKENS, adapter="a", max_new_tokens=1, return_logits=True)
    np.testing.assert_allclose(completion.logits, logits_of(adapted, list(completion.tokens)), atol=5e-4)
