"""Tiny decoders as Optimum and torch.onnx really export them. tests/fixtures/make_decoder_exports.py makes them."""

import lzma
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from safetensors.numpy import load_file, save_file

from support.checkpoints import VOCAB_SIZE, make_checkpoint

FIXTURES = Path(__file__).parent.parent / "fixtures" / "decoder_exports"
TOKENS = np.random.default_rng(0).integers(3, VOCAB_SIZE, 70).tolist()


class Export(NamedTuple):
    family: str
    exporter: str
    opset: int = 18
    attention: str = "sdpa"
    cache: bool = True
    dtype: str = "float32"
    transformers: str = "4.57"
    ids_only: bool = False


EXPORTS = {
    "optimum_llama": Export("llama", "optimum"),
    "optimum_llama_no_cache": Export("llama", "optimum", cache=False),
    "optimum_mistral": Export("mistral", "optimum", 14),
    "optimum_qwen2": Export("qwen2", "optimum"),
    "optimum_qwen3": Export("qwen3", "optimum"),
    "optimum_phi3": Export("phi3", "optimum"),
    "optimum_gemma2": Export("gemma2", "optimum"),
    "optimum_gemma3": Export("gemma3_text", "optimum"),
    "dynamo_llama": Export("llama", "dynamo"),
    "dynamo_llama_bfloat16": Export("llama", "dynamo", 20, "eager", dtype="bfloat16"),
    "dynamo_qwen3": Export("qwen3", "dynamo", 23),
    "dynamo_gemma2": Export("gemma2", "dynamo", 20, "eager"),
    "dynamo_gpt2_no_cache": Export("gpt2", "dynamo", 18, "eager", cache=False),
    "dynamo_llama_ids_only": Export("llama", "dynamo", 20, cache=False, transformers="5", ids_only=True),
    "traced_llama_float16": Export("llama", "traced", 17, "eager", dtype="float16", transformers="4.44"),
    "traced_qwen2": Export("qwen2", "traced", 14, transformers="4.44"),
    "traced_gemma2": Export("gemma2", "traced", 14, "eager", transformers="4.44"),
    "old_llama": Export("llama", "traced", 13, "", transformers="4.33"),
    "old_gpt2": Export("gpt2", "traced", 11, "", transformers="4.33"),
}


def write_checkpoint(folder, family):
    """Its weights are multiples of 1/8, which compress well and are exact at 16 bits."""
    small = {"n_embd": 32, "n_inner": 32} if family == "gpt2" else {"hidden_size": 32, "intermediate_size": 32}
    if family in ("qwen3", "gemma2", "gemma3_text"):
        small["head_dim"] = 16
    if family == "gemma3_text":
        small["num_key_value_heads"] = 1
    if family == "phi3":
        small["partial_rotary_factor"] = 0.5
    path = make_checkpoint(folder, family, tie_word_embeddings=family != "qwen2", **small) / "model.safetensors"
    save_file({name: np.round(8 * item) / 8 + 0 for name, item in load_file(path).items()}, path, {"format": "pt"})
    return folder


def load_export(name):
    return onnx.load_from_string(lzma.decompress((FIXTURES / f"{name}.onnx.xz").read_bytes()))


def write_export(folder, name, model=None):
    """A folder with the export, or with `model` in its place."""
    (write_checkpoint(folder, EXPORTS[name].family) / "model.safetensors").unlink()
    onnx.save(model or load_export(name), folder / "model.onnx")
    return folder


def replace_node(graph, node, text, **names):
    """Put nodes, in ONNX's text syntax, in place of `node`. `names` says which of their tensors are the graph's."""
    nodes = onnx.parser.parse_graph(f"part () => () {{ {text} }}").node
    own = {name: f"{node.output[0]}/{name}" for new in nodes for name in new.output if name} | names
    for listed in (listed for new in nodes for listed in (new.input, new.output)):
        listed[:] = [own.get(name, name) for name in listed]
    index = list(graph.node).index(node)
    del graph.node[index]
    for new in reversed(nodes):
        graph.node.insert(index, new)


def transformers_logits(name):
    """Of the last two of TOKENS, at float32."""
    return np.load(FIXTURES / f"{name}.npy")
