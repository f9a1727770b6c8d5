"""The builder's folders for the recurrent families, against transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ortgen as og
from support.builder import run_builder
from support.families import FULL, LINEAR, config_of
from support.generation import random_tokens, start
from support.oracle import mean_kl
from support.raw import all_logits
from support.transformers_models import logits_of, make_model

TOKENS = random_tokens(270)
_QWEN = {"layer_types": [LINEAR, FULL, LINEAR, LINEAR]}
CONFIGS = {
    "lfm2": config_of("lfm2", layer_types=["conv", "conv", FULL, "conv"]),
    "lfm2_moe": config_of("lfm2_moe"),
    "qwen3_5": config_of("qwen3_5", **_QWEN),
    "qwen3_5_moe": config_of("qwen3_5_moe", **_QWEN),
}
pytestmark = pytest.mark.parametrize("name", CONFIGS)


def add_draft_head(checkpoint):
    """Qwen3.5's published weights have a multi-token prediction head, which the builder exports beside the decoder."""
    tensors, layer = load_file(checkpoint / "model.safetensors"), "model.language_model.layers.1."
    head = {name.replace(layer, "mtp.layers.0."): tensor for name, tensor in tensors.items() if name.startswith(layer)}
    norm = head["mtp.layers.0.input_layernorm.weight"]
    head |= {f"mtp.{name}.weight": norm for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    head["mtp.fc.weight"] = np.eye(len(norm), 2 * len(norm), dtype=np.float32)
    save_file(tensors | head, checkpoint / "model.safetensors", metadata={"format": "pt"})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("hybrids")


@pytest.fixture(scope="module")
def expected(root):
    """Builds root/name-precision for each, and returns transformers' logits by name."""
    models = {name: make_model(root / name, config) for name, config in CONFIGS.items()}
    for name in ("qwen3_5", "qwen3_5_moe"):
        models[name].save_pretrained(root / name, save_original_format=False)  # The head's experts must be stacked.
        (root / name / "config.json").write_text(json.dumps(CONFIGS[name]))
        add_draft_head(root / name)
    logits = {name: logits_of(model, TOKENS) for name, model in models.items()}
    kinds = ("fp32", "int4")
    run_builder(root, [(root / name, root / f"{name}-{kind}", kind, "cpu", []) for name in CONFIGS for kind in kinds])
    return logits


@pytest.mark.filterwarnings("error:.*unknown key")
@pytest.mark.parametrize("tuned", [True, False])
def test_fp32_gives_transformers_logits(name, tuned, root, expected):
    model = og.Model(root / f"{name}-fp32", threads=2, tuned=tuned)
    assert model.info.reason.startswith("every layer") == tuned, model.info.reason
    for chunk in (1, 13, 270):
        np.testing.assert_allclose(all_logits(model, TOKENS, chunk), expected[name], atol=2e-3)

    batch = start(model, [TOKENS[:40], TOKENS[:9] + [0] * 31], batch_size=2)
    np.testing.assert_allclose(batch.get_logits()[:, 0], expected[name][[39, 8]], atol=2e-3)


def test_int4_is_tuned_whole_and_exact_and_as_near_as_the_stock_path(name, root, expected):
    tuned, stock = (og.Model(root / f"{name}-int4", threads=2, tuned=flag) for flag in (True, False))
    assert tuned.info.reason.startswith("every layer"), tuned.info.reason
    whole = all_logits(tuned, TOKENS)
    for chunk in (1, 13, 40):
        assert (all_logits(tuned, TOKENS, chunk) == whole).all()
    assert mean_kl(expected[name], whole) < 1.05 * mean_kl(expected[name], all_logits(stock, TOKENS)) + 0.001
