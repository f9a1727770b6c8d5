"""LoRA, beside onnxruntime-genai and PEFT."""

import numpy as np
import onnxruntime_genai as genai
import pytest
import torch
from transformers import AutoModelForCausalLM

import ortgen
from support.builder import run_builder
from support.checkpoints import make_checkpoint
from support.lora import add_lora_inputs, write_adapter

PROMPT = [11, 50, 123, 7, 200]


def last_logits(og, model, adapter=None):
    generator = og.Generator(model, og.GeneratorParams(model))
    if adapter:
        adapters = og.Adapters(model)
        adapters.load(str(adapter), "a")
        generator.set_active_adapter(adapters, "a")
    generator.append_tokens(PROMPT)
    return generator.get_logits()[0, 0]


def test_adapters_give_upstreams_logits(tiny_fp32, tiny_checkpoint, tmp_path):
    folder, adapter = add_lora_inputs(tiny_fp32, tmp_path / "model"), tmp_path / "a.onnx_adapter"
    write_adapter(adapter, tiny_checkpoint, 0)
    ours, theirs = ortgen.Model(folder, threads=1), genai.Model(str(folder))
    for choice in (None, adapter):
        np.testing.assert_allclose(last_logits(ortgen, ours, choice), last_logits(genai, theirs, choice), atol=1e-4)


def test_the_builders_adapter_export_is_tuned_and_gives_pefts_logits(tmp_path):
    peft = pytest.importorskip("peft")
    checkpoint = make_checkpoint(tmp_path / "checkpoint", architectures=["LlamaForCausalLM"])
    config = peft.LoraConfig(lora_alpha=2, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32), config)
    adapted.save_pretrained(tmp_path / "adapter")
    run_builder(tmp_path, [(checkpoint, tmp_path / "built", "fp32", "cpu", ["adapter_path=adapter"])])

    model = ortgen.Model(tmp_path / "built", threads=1)
    assert "every layer runs on" in model.info.reason
    expected = adapted(torch.tensor([PROMPT])).logits[0, -1].detach().numpy()
    np.testing.assert_allclose(last_logits(ortgen, model), expected, atol=1e-4)
