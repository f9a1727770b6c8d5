"""What a family's config says is checked before any weights are read."""

import json

import pytest

from ortgen import ModelError
from ortgen.convert import check_architecture
from ortgen.convert.architecture import read_architecture
from ortgen.convert.families import FAMILIES, WRAPPERS
from ortgen.sources.folder import ModelFolder
from support.checkpoints import FAMILY_CONFIGS
from support.families import CONFIGS, FULL, LINEAR, SLIDING, config_of

BAD_VALUES = [None, -1, 0, 0.5, 1 << 40, True, "text", [], [[]], {}, {"0": 1}]


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_every_family_has_a_config_that_is_compared_with_transformers():
    texts = [config.get("text_config", config)["model_type"] for config in CONFIGS.values()]
    outer = [config["model_type"] for config in CONFIGS.values()]
    tested = {*FAMILY_CONFIGS, *texts, *(WRAPPERS[name][0] for name in outer if name in WRAPPERS)}
    assert FAMILIES.keys() - tested == set()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gemma4", {"num_kv_shared_layers": 5}, "num_kv_shared_layers leaves a layer"),
        ("gemma4", {"per_layer_config": {"1": {"hidden_size": 8}}}, "per_layer_config sets 'hidden_size'"),
        ("gemma4", {"per_layer_config": {"6": {"head_dim": 32}}}, "not one of the 6 layers"),
        ("gemma4", {"rope_parameters": {SLIDING: {"rope_theta": 10}}}, "rope_parameters must have a section"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, "Mamba layers"),
        ("granite4", {"layer_types": None}, "Mamba layers"),
        ("granitemoe", {"hidden_act": "gelu"}, "the activation 'gelu' is not supported"),
        ("granitemoe", {"num_experts_per_tok": 6}, "num_experts_per_tok must be at most 5"),
        ("lfm2_moe", {"layer_types": None}, "layer_types is missing"),
        ("lfm2_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("mistral3", {"model_type": "mistral4"}, "text model of mistral3 must be .* not 'mistral4'"),
        ("mixtral", {"per_layer_config": {"0": {"head_dim": 32}}}, "per_layer_config is not supported"),
        ("olmo", {"clip_qkv": 8.0}, "clip_qkv"),
        ("phi", {"qk_layernorm": True}, "qk_layernorm"),
        ("qwen3_5", {"layer_types": [LINEAR] * 4}, "no full_attention layer"),
        ("qwen3_5", {"layer_types": [SLIDING, FULL] * 2}, "layer_types must hold"),
        ("qwen3_5", {"linear_num_value_heads": 5}, "linear_num_value_heads"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
    ],
)
def test_a_setting_that_does_not_convert_is_refused_by_name(name, changes, message, tmp_path):
    with pytest.raises(ModelError, match=rf"config\.json: .*{message}"):
        check_architecture(written(tmp_path, config_of(name, **changes)))


@pytest.mark.parametrize(
    "name", ["gemma4", "gemma4_moe", "gpt_oss", "granite4_moe", "lfm2", "ministral3", "qwen3_5_moe"]
)
def test_a_value_of_the_wrong_kind_is_an_error_about_the_config(name, tmp_path):
    refusals = []
    for key in CONFIGS[name].get("text_config", CONFIGS[name]):
        for value in BAD_VALUES:
            try:
                check_architecture(written(tmp_path, config_of(name, **{key: value})))
            except ModelError as error:
                refusals.append(str(error))
    assert refusals and all("config.json" in message for message in refusals)


def test_a_key_of_another_family_is_ignored(tmp_path):
    stray = {"residual_multiplier": 0.5, "num_local_experts": 4, "hidden_size_per_layer_input": 8}
    stray |= {"num_kv_shared_layers": 1, "attention_k_eq_v": True, "attention_multiplier": 2}
    plain, found = (
        read_architecture(ModelFolder(written(tmp_path, config_of("olmo2", **keys)))) for keys in ({}, stray)
    )
    assert (found.layers, found.residual_scale, found.layer_input_size) == (plain.layers, 1, 0)
