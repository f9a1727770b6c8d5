"""SmolLM2-135M-Instruct from the hub, in each of the forms that the reference tests compare."""

from pathlib import Path

import pytest

from ortgen.convert import CHECKPOINT_PATTERNS, convert
from support.builder import run_builder

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smollm_checkpoint():
    """The checkpoint's folder."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM, allow_patterns=list(CHECKPOINT_PATTERNS)))


@pytest.fixture(scope="session")
def smollm_transformers(smollm_checkpoint):
    """transformers' model, in float32."""
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(smollm_checkpoint, dtype=torch.float32).eval().requires_grad_(False)


@pytest.fixture(scope="session")
def smollm_fp32(smollm_checkpoint, tmp_path_factory):
    """The folder that our converter writes at fp32."""
    folder = tmp_path_factory.mktemp("smollm-fp32")
    convert(smollm_checkpoint, folder, precision="fp32", progress=False)
    return folder


@pytest.fixture(scope="session")
def smollm_builder_int4(smollm_checkpoint, tmp_path_factory):
    """The folder that onnxruntime-genai's builder writes at int4."""
    folder, scratch = tmp_path_factory.mktemp("smollm-builder-int4"), tmp_path_factory.mktemp("builder-scratch")
    run_builder(scratch, [(smollm_checkpoint, folder, "int4", "cpu", [])])
    return folder
