"""Seeded damage to an ONNX graph, and seeded changes that leave it valid."""

import numpy as np
from onnx import AttributeProto, helper

INTEGERS = [-2, -1, 0, 1, 2, 3, 4, 8, 16, 32, 64, 65, 128, 2**31, 2**62, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e30, float("inf"), float("nan")]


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
    if not (nodes := [node for node in graph.node if node.attribute]):
        return
    node = rng.choice(nodes)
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
    kind, region = rng.choice(["Region", "Region", "PagedRegion"]), rng.choice(INTEGERS)
    node.CopyFrom(helper.make_node(kind, reads, node.output[:1], domain="ortgen", region=region))


MUTATIONS = [rewire, rewire, retype, change_attribute, change_constant, change_interface, drop_node, forge_our_node]


def mutate_graph(graph, rng):
    """Makes one or two changes in place. Those to a merged export may fall inside one of its branches."""
    branches = [item.g for node in graph.node for item in node.attribute if len(item.g.node) > len(graph.node)]
    for mutate in rng.choices(MUTATIONS, k=rng.choice([1, 1, 2])):
        inside = branches and mutate not in (change_constant, change_interface)
        target = rng.choice([graph, *branches]) if inside else graph
        if target.node:
            mutate(target, rng)


# The first output of each is a float tensor.
FLOAT_NODES = ("MatMul", "MatMulNBits", "Gemm", "Gelu", "Sigmoid", "Softmax", "Tanh", "GroupQueryAttention")


def vary_graph(graph, rng):
    """Puts one to three element-wise nodes after products and activations. Tuning knows all of them but Softsign."""
    parts = [graph, *(item.g for node in graph.node for item in node.attribute)]
    for number in range(rng.randint(1, 3)):
        places = [(part, at) for part in parts for at, node in enumerate(part.node) if node.op_type in FLOAT_NODES]
        if not places:  # An embedding graph has no product.
            return
        part, at = rng.choice(places[:-1] or places)  # Squashed logits would shrink the tests' relative tolerance.
        original, part.node[at].output[0] = part.node[at].output[0], f"varied.{number}"
        op_type = rng.choice(["Identity", "Relu", "Tanh", "Softsign", "Add"])
        reads = [f"varied.{number}"] * (2 if op_type == "Add" else 1)
        part.node.insert(at + 1, helper.make_node(op_type, reads, [original]))
