"""The tiny text-to-text models in every layout, and what transformers made of them."""

import json
import lzma
from functools import cache

import pytest

import ortgen as og
from ortgen.convert import convert
from support.text_to_text import EXPORT_WIDTH, FIXTURES, make_text_to_text

_GRAPHS = {"merged": ["decoder_model_merged"], "split": ["decoder_model", "decoder_with_past_model"]}


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Takes a name of CONFIGS, and a precision or one of Optimum's layouts."""

    @cache
    def make(name, layout="fp32"):
        root = tmp_path_factory.mktemp(f"{name}-{layout}")
        if layout not in _GRAPHS:
            convert(make_text_to_text(root / "checkpoint", name), root / "model", precision=layout, progress=False)
            return root / "model"
        (make_text_to_text(root, name, EXPORT_WIDTH) / "model.safetensors").unlink()
        for graph in ["encoder_model", *_GRAPHS[layout]]:
            (root / f"{graph}.onnx").write_bytes(lzma.decompress((FIXTURES / f"{name}.{graph}.onnx.xz").read_bytes()))
        return root

    return make


@pytest.fixture(scope="session")
def model_of(folder_of):
    return cache(lambda name, layout="fp32", **options: og.Model(folder_of(name, layout), **{"threads": 1} | options))


@pytest.fixture(scope="session")
def answers():
    """What `ask_transformers` gave, by name, with " export" after it for the narrow models."""
    return json.loads((FIXTURES / "transformers.json").read_text(encoding="utf-8"))
