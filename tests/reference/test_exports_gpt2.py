"""Optimum's exports of a real GPT-2, against transformers.

Optimum needs an older transformers, so install optimum-onnx[onnxruntime] in another virtual environment and set
OPTIMUM_CLI to its optimum-cli.
"""

import os
import subprocess

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

import ortgen as og
from ortgen.convert import CHECKPOINT_PATTERNS

pytestmark = pytest.mark.skipif("OPTIMUM_CLI" not in os.environ, reason="OPTIMUM_CLI names no optimum-cli")

GPT2 = "distilbert/distilgpt2"
PROMPTS = ["The capital of France is", "Once upon a time, in a village by the sea,"]
NEW_TOKENS = 10


@pytest.fixture(scope="module")
def transformers_model():
    return AutoModelForCausalLM.from_pretrained(GPT2).eval().requires_grad_(False)


@pytest.fixture(scope="module", params=["text-generation-with-past", "text-generation"])
def model(request, tmp_path_factory):
    checkpoint = snapshot_download(GPT2, allow_patterns=list(CHECKPOINT_PATTERNS))
    folder = tmp_path_factory.mktemp("optimum")
    command = [os.environ["OPTIMUM_CLI"], "export", "onnx", "--model", checkpoint, "--task", request.param, folder]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    loaded = og.Model(folder, threads=1)
    assert "every layer runs on" in loaded.info.reason
    return loaded


@pytest.mark.parametrize("num_beams", [1, 3])
def test_a_ragged_batch_gives_transformers_tokens(model, transformers_model, num_beams):
    prompts = [og.Tokenizer(model).encode(prompt).tolist() for prompt in PROMPTS]
    params = og.GeneratorParams(model)
    params.input_ids = prompts
    params.set_search_options(max_new_tokens=NEW_TOKENS, num_beams=num_beams)
    for prompt, row in zip(prompts, model.generate(params), strict=True):
        expected = transformers_model.generate(torch.tensor([prompt]), max_new_tokens=NEW_TOKENS, num_beams=num_beams)
        assert row[-NEW_TOKENS:] == expected[0, -NEW_TOKENS:].tolist()


def test_rewinding_and_appending_several_tokens(model, transformers_model):
    first, second = (og.Tokenizer(model).encode(prompt).tolist() for prompt in PROMPTS)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(first)
    generator.rewind_to(3)
    generator.append_tokens(second)
    expected = transformers_model(torch.tensor([first[:3] + second])).logits[0, -1]
    np.testing.assert_allclose(generator.get_logits()[0, 0], expected, atol=2e-3)
