"""A damaged graph is refused with one of our exceptions, or tuned without changing what it computes."""

import contextlib
import shutil

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import LONGROPE, make_checkpoint
from support.fuzzing import check_cases
from support.loops import start

INTEGERS = [-2, -1, 0, 1, 2, 3, 4, 8, 16, 32, 64, 65, 128, 2**31, 2**62, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e30, float("inf"), float("nan")]
MODELS = {
    "llama-int4": ("llama", "int4", {}),
    "qwen3-int8": ("qwen3", "int8", {}),
    "gemma2": ("gemma2", "fp32", {}),
    "gpt2": ("gpt2", "fp32", {}),
    "longrope": ("phi3", "fp32", LONGROPE),
}


def any_name(graph, rng):
    made = [name for node in graph.node for name in node.output]
    return rng.choice(["", "absent", *made, *(value.name for value in (*graph.input, *graph.initializer))])


def edit_list(items, new, rng):
    """Replaces, drops, adds or clears."""
    values, action = list(items), rng.random()
    if values and action < 0.6:
        values[rng.randrange(len(values))] = new
    elif values and action < 0.8:
        del values[rng.randrange(len(values))]
    else:
        values = [*values, new] if action < 0.92 else []
    items[:] = values


def rewire(graph, rng):
    node = rng.choice(graph.node)
    edit_list(node.input if rng.random() < 0.7 else node.output, any_name(graph, rng), rng)


def retype(graph, rng):
    node, other = rng.choice(graph.node), rng.choice(graph.node)
    node.op_type, node.domain = other.op_type, rng.choice([other.domain, other.domain, node.domain])


def change_attribute(graph, rng):
    node = rng.choice([node for node in graph.node if node.attribute])
    attribute = rng.choice(node.attribute)
    if rng.random() < 0.2:
        node.attribute.remove(attribute)
    elif rng.random() < 0.1:
        attribute.type = rng.choice(AttributeProto.AttributeType.values())
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = rng.choice(FLOATS)
    elif attribute.type == AttributeProto.INT:
        attribute.i = rng.choice(INTEGERS)
    elif attribute.type == AttributeProto.GRAPH and attribute.g.node:
        rewire(attribute.g, rng)
    else:
        edit_list(attribute.ints, rng.choice(INTEGERS), rng)


def change_constant(graph, rng):
    tensor, action = rng.choice(graph.initializer), rng.random()
    if action < 0.5:
        edit_list(tensor.dims, rng.choice(INTEGERS), rng)
    elif action < 0.65:
        tensor.dims.reverse()
    elif action < 0.8:
        tensor.data_type = rng.randrange(30)
    elif tensor.external_data:
        rng.choice(tensor.external_data).value = str(rng.choice(INTEGERS))
    else:
        tensor.raw_data = np.full(rng.choice([1, max(1, len(tensor.raw_data) // 8)]), rng.choice(INTEGERS)).tobytes()


def change_interface(graph, rng):
    values = rng.choice([graph.input, graph.output])
    value, action = rng.choice(values), rng.random()
    if action < 0.25:
        values.remove(value)
    elif action < 0.5:
        value.name = any_name(graph, rng)
    elif action < 0.6:
        value.type.tensor_type.elem_type = rng.randrange(30)
    elif action < 0.7:
        value.type.tensor_type.ClearField("shape")
    elif dims := value.type.tensor_type.shape.dim:
        rng.choice(dims).dim_value = rng.choice(INTEGERS)


def drop_node(graph, rng):
    graph.node.remove(rng.choice(graph.node))


def forge_our_node(graph, rng):
    node = rng.choice(graph.node)
    reads = node.input[:1] if rng.random() < 0.7 else [any_name(graph, rng) for _ in range(3)]
    kind, routine = rng.choice(["Rows", "Rows", "Layer"]), rng.choice(INTEGERS)
    node.CopyFrom(helper.make_node(kind, reads, node.output[:1], domain="ortgen", routine=routine))


MUTATIONS = [rewire, rewire, retype, change_attribute, change_constant, change_interface, drop_node, forge_our_node]


def logits_of(model):
    generator = start(model, [5, 6, 7, 8])
    generator.append_tokens([9])
    return generator.get_logits()


def check_graph(folder, tolerance):
    with contextlib.suppress(og.ArgumentError, og.OrtException):
        model = og.Model(folder, threads=1)
        tuned = logits_of(model)
        if model.info.tuned and np.isfinite(stock := logits_of(og.Model(folder, threads=1, tuned=False))).all():
            np.testing.assert_allclose(tuned, stock, atol=tolerance * max(1, np.abs(stock).max()))
        return model.info.tuned
    return None


@pytest.fixture(scope="module", params=MODELS)
def original(request, tmp_path_factory):
    """A folder, and how far apart the two paths' logits may be."""
    family, precision, overrides = MODELS[request.param]
    folder = tmp_path_factory.mktemp("fuzz")
    convert(
        make_checkpoint(folder / "in", family, **overrides),
        folder / "out",
        precision=precision,
        fast=True,
        progress=False,
    )
    return folder / "out", 1e-2 if precision == "fp32" else 0.1


def test_mutated_graphs(original, tmp_path):
    source, tolerance = original
    folder = shutil.copytree(source, tmp_path / "model")
    assert check_graph(folder, tolerance)

    def check(rng):
        model = onnx.load(source / "model.onnx", load_external_data=False)
        for mutate in rng.choices(MUTATIONS, k=rng.choice([1, 1, 2])):
            mutate(model.graph, rng)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        check_graph(folder, tolerance)

    check_cases(check, 40)
