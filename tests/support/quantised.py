"""The checkpoints that fixtures/make_quantised.py makes, and reading back the matrices of a conversion."""

import json
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent.parent / "fixtures/quantised"
SHAPE = {
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "float16",
    "vocab_size": 96,
    "num_hidden_layers": 1,
    "tie_word_embeddings": True,
}
TOKENS = np.random.default_rng(0).integers(3, SHAPE["vocab_size"], 10)


def expanded_matrices(folder):
    """The bits and the weights [out, in] of each MatMulNBits, as ONNX Runtime's documentation of it defines them."""
    import onnx  # The tools' environments have none.

    graph = onnx.load(folder / "model.onnx").graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    gathers = {node.output[0]: node.input[1] for node in graph.node if node.op_type == "Gather"}
    for node in (node for node in graph.node if node.op_type == "MatMulNBits"):
        sizes = {attribute.name: attribute.i for attribute in node.attribute}
        bits, (codes, scales, *zeros) = sizes["bits"], map(arrays.get, filter(None, node.input[1:4]))
        middle = _fields(zeros[0], bits)[:, : scales.shape[1], None] if zeros else 1 << bits - 1
        weights = ((_fields(codes, bits) - middle) * scales[..., None]).reshape(sizes["N"], -1)[:, : sizes["K"]]
        order = arrays.get(gathers.get(node.input[0]))
        yield bits, weights if order is None else weights[:, np.argsort(order)]


def _fields(packed, bits):
    fields = packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return fields.astype(np.float32)


def notes_of(folder):
    """What a conversion says that it did with quantised weights."""
    return json.loads((folder / "ortgen_conversion.json").read_text(encoding="utf-8"))["quantised_source"]


def float_matrices(folder):
    """The weights [out, in] of the layers of a conversion at fp32."""
    import onnx

    graph = onnx.load(folder / "model.onnx").graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return [arrays[node.input[1]].T for node in graph.node if node.op_type == "MatMul" and "/layers" in node.name]
