"""Adapters that PEFT made and saved give PEFT's logits and tokens."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import ortgen
from support.builder import build_all
from support.checkpoints import CONTEXT_LENGTH, FAMILY_CONFIGS, make_checkpoint
from support.families import CONFIGS
from support.generation import continuation, random_tokens
from support.raw import all_logits
from support.transformers_models import make_model

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = random_tokens(20)
BUILT = {"llama": {}, "phi3": {"original_max_position_embeddings": CONTEXT_LENGTH}, "qwen3": {}}
SETTINGS = {
    "patterns": {"rank_pattern": {"q_proj": 3, r"1\.mlp\.up_proj": 20}, "alpha_pattern": {"^model.layers.0.*": 1}},
    "rank-stabilised": {"use_rslora": True, "rank_pattern": {"v_proj": 2}},
    "head": {"target_modules": ["lm_head", "k_proj"]},
    "one layer": {"target_modules": ["q_proj", "down_proj"], "layers_to_transform": [1]},
}


def save_adapter(checkpoint, folder, base=None, **settings):
    torch.manual_seed(0)
    defaults = {"lora_alpha": 5, "target_modules": "all-linear", "init_lora_weights": False, "task_type": "CAUSAL_LM"}
    base = base or AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation="eager")
    adapted = peft.get_peft_model(base, peft.LoraConfig(**defaults | settings)).eval()
    adapted.save_pretrained(folder)
    return adapted


def check(checkpoint, folder, base=None, **settings):
    adapted = save_adapter(checkpoint, folder, base, **settings)
    model = ortgen.Model(folder, precision="fp32", threads=1)
    assert "every layer runs on" in model.info.reason
    tokens = TOKENS + continuation(model, TOKENS, 12)
    with torch.no_grad():
        expected = adapted(torch.tensor([tokens])).logits[0].numpy()
    np.testing.assert_allclose(all_logits(model, tokens), expected, atol=3e-4)
    assert expected.argmax(1)[len(TOKENS) - 1 : -1].tolist() == tokens[len(TOKENS) :]


@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_every_projection_of_each_family(tmp_path, family):
    check(make_checkpoint(tmp_path / "base", family), tmp_path / "adapter")


@pytest.mark.parametrize("name", CONFIGS)
def test_every_linear_layer_of_each_published_family(tmp_path, name):
    base = make_model(tmp_path / "base", CONFIGS[name])
    targets = [name for name, module in base.named_modules() if type(module) is torch.nn.Linear and name != "lm_head"]
    check(tmp_path / "base", tmp_path / "adapter", base, target_modules=targets, lora_alpha=2)


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(tiny_checkpoint, tmp_path, name):
    check(tiny_checkpoint, tmp_path / "adapter", **SETTINGS[name])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_all(
        tmp_path_factory.mktemp("built"),
        {name: (name, name.title(), config, "fp32", []) for name, config in BUILT.items()},
        "cpu",
    )


@pytest.mark.parametrize("family", BUILT)
def test_the_builders_folder_as_a_base(built, tmp_path, family):
    adapted = save_adapter(built / f"{family}.in", tmp_path)
    pipeline = ortgen.Pipeline(built / family, threads=1, adapters={"a": tmp_path})
    completion = pipeline.complete(TOKENS, adapter="a", max_new_tokens=4, return_logits=True)
    with torch.no_grad():
        np.testing.assert_allclose(completion.logits, adapted(torch.tensor([completion.tokens])).logits[0], atol=3e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"target_modules": ["embed_tokens"]}, "embedding"),
        ({"trainable_token_indices": [5]}, "trainable_token_indices"),
    ],
)
def test_what_is_more_than_lora_is_refused_by_name(tiny_checkpoint, tmp_path, settings, message):
    save_adapter(tiny_checkpoint, tmp_path, **settings)
    with pytest.raises(ortgen.ModelError, match=message):
        ortgen.Model(tmp_path, precision="fp32", threads=1)
