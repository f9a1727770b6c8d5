"""The tuned path on a device, against transformers: the builder's folders, and a trained model."""

import numpy as np
import onnx
import pytest
import torch
from transformers import AutoModelForCausalLM

import ortgen as og
from support.builder import build_all
from support.checkpoints import LONGROPE
from support.devices import DEVICE, TOLERANCE, needs_device
from support.families import CONFIGS, config_of
from support.generation import random_tokens
from support.oracle import mean_kl
from support.raw import all_logits
from support.transformers_models import logits_of, make_model

pytestmark = needs_device

PAGED = ["use_paged_attention=true"]
SHORT_SWITCH = LONGROPE | {"original_max_position_embeddings": 16}
BUILDS = {
    "llama": ("llama", "Llama", {}, "fp16", []),
    "llama-int4": ("llama", "Llama", {"tie_word_embeddings": True}, "int4", ["accuracy_level=1"]),
    "llama-paged": ("llama", "Llama", {}, "fp16", PAGED),
    "qwen2-pruned": ("qwen2", "Qwen2", {}, "fp16", [*PAGED, "prune_lm_head=true"]),
    "qwen2-pruned-dense": ("qwen2", "Qwen2", {}, "fp16", ["prune_lm_head=true"]),
    "phi3-longrope": ("phi3", "Phi3", SHORT_SWITCH, "fp16", []),
    "phi3-longrope-paged": ("phi3", "Phi3", SHORT_SWITCH, "fp16", [*PAGED, "paged_block_size=16"]),
    "qwen3": ("qwen3", "Qwen3", {"head_dim": 16}, "fp16", []),
    "qwen3-packed": ("qwen3", "Qwen3", {"head_dim": 16}, "fp16", []),
    "qwen3-paged": ("qwen3", "Qwen3", {"head_dim": 16}, "fp16", PAGED),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = build_all(tmp_path_factory.mktemp("built"), BUILDS, DEVICE)
    packed = onnx.load(path := root / "qwen3-packed/model.onnx", load_external_data=False)
    sources = {node.output[0]: node.input[0] for node in packed.graph.node if node.op_type == "Split"}
    for node in packed.graph.node:
        if node.op_type == "GroupQueryAttention" and node.input[0] in sources:
            node.input[:3] = [sources[node.input[0]], "", ""]
    onnx.save(packed, path)
    return root


def source_of(root, name):
    """The checkpoint that a folder was built from, in transformers."""
    return AutoModelForCausalLM.from_pretrained(root / f"{name}.in", dtype=torch.float32).requires_grad_(False)


@pytest.mark.parametrize("name", BUILDS)
def test_the_builders_folders_are_tuned(built, name):
    model, tokens = og.Model(built / name), random_tokens(14)
    assert model.info.reason == "every layer runs on PagedAttention, with captured steps"
    if "int4" in name:
        expected = all_logits(og.Model(built / name, device="cpu", tuned=False), tokens)
    else:
        expected = logits_of(source_of(built, name), tokens)
    np.testing.assert_allclose(all_logits(model, tokens, chunk=13), expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["phi3-longrope", "phi3-longrope-paged"])
def test_the_builders_longrope_switches_as_in_transformers(built, name):
    tokens, reference = random_tokens(19), source_of(built, name)
    expected = [logits_of(reference, tokens[:length])[-1] for length in range(15, 20)]
    np.testing.assert_allclose(all_logits(og.Model(built / name), tokens, chunk=1)[14:], expected, atol=TOLERANCE)


@pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA has bfloat16")
def test_bfloat16_is_tuned(tmp_path):
    build_all(tmp_path, {"model": ("llama", "Llama", {}, "bf16", [])}, DEVICE)
    model, tokens = og.Model(tmp_path / "model"), random_tokens(14)
    assert model.info.reason == "every layer runs on PagedAttention, with captured steps"
    expected = logits_of(source_of(tmp_path, "model"), tokens)
    assert mean_kl(expected, all_logits(model, tokens, chunk=13)) < 0.01


@pytest.mark.parametrize("name", ["granitemoe", "qwen3_moe", "gpt_oss", "gemma4", "gemma4_moe", "lfm2_moe", "qwen3_5"])
def test_experts_sinks_and_hybrids_give_transformers_logits(name, tmp_path):
    tokens = random_tokens(14)
    expected = logits_of(make_model(tmp_path / "in", CONFIGS[name]), tokens)
    model = og.Model(tmp_path / "in", device=DEVICE, precision="fp16")
    assert mean_kl(expected, all_logits(model, tokens, chunk=13)) < 0.01  # Rounding can tip a close choice of expert.


@pytest.mark.parametrize("name", ["olmo3", "gemma4_unified"])
def test_a_long_pass_is_right_with_a_window_that_the_trial_does_not_reach(name, tmp_path):
    tokens = random_tokens(50)
    expected = logits_of(make_model(tmp_path / "in", config_of(name, sliding_window=400)), tokens)
    model = og.Model(tmp_path / "in", device=DEVICE, precision="fp16")
    np.testing.assert_allclose(all_logits(model, tokens, chunk=49), expected, atol=TOLERANCE)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"tuned": False}], ids=str)
def test_a_paged_folder_says_what_it_needs(built, options):
    with pytest.raises(og.ModelError, match="paged attention needs the tuned path on a GPU"):
        og.Model(built / "llama-paged", **options)


@pytest.mark.release
@pytest.mark.timeout(2400)  # A software driver is slow.
def test_smollm_answers(smollm_checkpoint, smollm_transformers):
    pipeline = og.Pipeline(smollm_checkpoint, device=DEVICE, precision="fp16", kv_cache_bytes=64 << 20)
    assert pipeline.model.info.reason == "every layer runs on PagedAttention, with captured steps"
    assert "Paris" in pipeline.complete("The capital of France is", max_new_tokens=3, do_sample=False).text

    tokens = og.Tokenizer(pipeline.model).encode("The Eiffel Tower was built in 1889 for the World's Fair.").tolist()
    expected = smollm_transformers(torch.tensor([tokens])).logits[0].numpy()
    assert mean_kl(expected, all_logits(pipeline.model, tokens, chunk=len(tokens) - 1)) < 0.01
