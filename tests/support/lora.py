"""A tiny model that takes LoRA weights as inputs, as an export with extracted adapters does."""

import shutil

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file

from support.oracle import NumpyLlama

HIDDEN, RANK = 64, 4


def add_lora_inputs(source, folder, *, defaults=True):
    """Copy a converted model, adding x @ lora_A @ lora_B to the first layer's attention output projection."""
    shutil.copytree(source, folder)
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    graph = model.graph
    attention = next(node for node in graph.node if node.op_type == "GroupQueryAttention").output[0]
    index, projection = next((i, node) for i, node in enumerate(graph.node) if attention in node.input)
    result, projection.output[0] = projection.output[0], "base"
    branch = [
        onnx.helper.make_node("MatMul", [attention, "lora_A"], ["low"]),
        onnx.helper.make_node("MatMul", ["low", "lora_B"], ["update"]),
        onnx.helper.make_node("Add", ["base", "update"], [result]),
    ]
    for offset, node in enumerate(branch, index + 1):
        graph.node.insert(offset, node)
    for name, shape in {"lora_A": [HIDDEN, "rank"], "lora_B": ["rank", HIDDEN]}.items():
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        if defaults:
            empty = np.zeros([0 if size == "rank" else size for size in shape], np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(empty, name))
    onnx.save(model, folder / "model.onnx")
    return folder


def write_adapter(path, checkpoint, seed):
    """Write a random adapter. Returns an oracle for the checkpoint with that adapter merged into its weights."""
    random = np.random.default_rng(seed)
    a, b = (0.4 * random.standard_normal(shape, np.float32) for shape in [(HIDDEN, RANK), (RANK, HIDDEN)])
    adapter = onnxruntime.AdapterFormat()
    as_value = onnxruntime.OrtValue.ortvalue_from_numpy
    adapter.set_parameters({"lora_A": as_value(a), "lora_B": as_value(b)})
    adapter.export_adapter(str(path))

    merged = shutil.copytree(checkpoint, path.with_suffix(".merged"))
    weights = load_file(merged / "model.safetensors")
    weights["model.layers.0.self_attn.o_proj.weight"] += (a @ b).T
    save_file(weights, merged / "model.safetensors")
    return NumpyLlama(merged)
