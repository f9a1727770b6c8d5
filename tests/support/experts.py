"""Adds random mixtures of experts to a converted tiny model, in the forms that MoE and QMoE nodes take."""

import shutil
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

HIDDEN, EXPERTS, CHOSEN = 64, 7, 3
CLAMPED = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.25}  # gpt-oss's form of SwiGLU


@dataclass(frozen=True)
class Mixture:
    bits: int = 32
    block: int = 32
    """0 for one scale an output."""
    inner: int = 96
    biases: bool = False
    zero_points: bool = False
    sigmoid: bool = False
    """With LFM2's router."""
    shared: bool = False
    """With a gated sum after it, as Qwen3.5 has."""
    spelled_out: bool = False
    """A GeGLU in plain nodes that run every expert, as ONNX Runtime's CPU provider has no kernel for it."""
    attributes: dict = field(default_factory=dict)


def with_experts(source, folder, mixture, *, last=False, external=True):
    """Copy a model, with x + mixture(x) for the first norm's output x and, if `last`, for the last one's too."""
    shutil.copytree(source, folder)
    model = onnx.load(folder / "model.onnx")
    norms = [node for node in model.graph.node if "Norm" in node.op_type]
    for seed, norm in enumerate([norms[0], norms[-1]] if last else norms[:1]):
        writer = _Writer(model.graph, f"mixture{seed}", seed)
        result, norm.output[0] = norm.output[0], f"mixture{seed}/x"
        writer.node("Add", norm.output[0], writer.mixture(norm.output[0], mixture))
        writer.nodes[-1].output[0] = result
        for place, node in enumerate(writer.nodes, list(model.graph.node).index(norm) + 1):
            model.graph.node.insert(place, node)
    (folder / "model.onnx.data").unlink()
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="model.onnx.data")
    return folder


class _Writer:
    def __init__(self, graph, prefix, seed):
        self._graph, self._prefix, self._random = graph, prefix, np.random.default_rng(seed)
        self.nodes = []

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """An input is a name or a constant. Returns the last output."""
        name = f"{self._prefix}/{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        domain = "com.microsoft" if op_type in ("MoE", "QMoE", "GatedAdd") else ""
        results = [f"{name}/{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, domain=domain, **attributes))
        return results[-1]

    def mixture(self, x, form):
        logits = self.node("MatMul", x, self._normal(HIDDEN**-0.5, HIDDEN, EXPERTS))
        logits = self.node("Reshape", self.node("Add", logits, self._normal(0.3, EXPERTS)), [-1, EXPERTS])
        logits, scale = self._sigmoid_router(x, logits) if form.sigmoid else (logits, None)
        first, second = self._stack(form, 2 * form.inner, HIDDEN), self._stack(form, HIDDEN, form.inner)
        attributes = {"k": CHOSEN, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        attributes |= form.attributes
        if form.spelled_out:
            result = self._geglu(x, logits, first[0], second[0], attributes["swiglu_fusion"])
        elif form.bits == 32:
            result = self.node("MoE", x, logits, first[0], first[2], second[0], second[2], **attributes)
        else:
            attributes |= {"expert_weight_bits": form.bits} | ({"block_size": form.block} if form.block else {})
            stacks = [*first[:3], *second[:3], "", "", "", first[3], second[3]]
            result = self.node("QMoE", x, logits, *stacks, **attributes)
        if scale:
            result = self.node("Mul", result, scale)
        if form.shared:
            gate = self.node("Sigmoid", self.node("MatMul", x, self._normal(0.2, HIDDEN, 1)))
            result = self.node("GatedAdd", result, self.node("MatMul", x, self._normal(0.1, HIDDEN, HIDDEN)), gate)
        return result

    def _stack(self, form, outputs, inputs):
        """Values, scales, biases and zero points."""
        bias = self._normal(0.3, EXPERTS, outputs) if form.biases else ""
        if form.bits == 32:
            return self._normal(1.5 * inputs**-0.5, EXPERTS, outputs, inputs), "", bias, ""
        groups = [inputs // form.block] if form.block else []
        scales = self._normal(4 * inputs**-0.5 / 2**form.bits, EXPERTS, outputs, *groups)  # Half are negative.
        zeros = self._bytes(EXPERTS, outputs, -(-groups[0] * form.bits // 8)) if form.zero_points else ""
        return self._bytes(EXPERTS, outputs, inputs * form.bits // 8), scales, bias, zeros

    def _sigmoid_router(self, x, logits):
        node = self.node
        scores = node("Reciprocal", node("Add", node("Exp", node("Neg", logits)), np.float32(1)))
        indices = node("TopK", node("Add", scores, self._normal(0.2, EXPERTS)), [CHOSEN], outputs=2)
        chosen = node("GatherElements", scores, indices, axis=1)
        total = node("ReduceSum", chosen, [-1], keepdims=1)
        scale = node("Mul", node("Div", total, node("Add", total, np.float32(0.25))), np.float32(1.5))
        shape = node("Concat", node("Slice", node("Shape", x), [0], [-1]), [1], axis=0)
        blank = node("ConstantOfShape", node("Shape", scores), value=numpy_helper.from_array(np.float32([-10000])))
        logarithms = node("Log", node("Clip", chosen, np.float32(1e-30)))
        return node("ScatterElements", blank, indices, logarithms, axis=1), node("Reshape", scale, shape)

    def _geglu(self, x, logits, first, second, fusion):
        node = self.node
        halves = (first[:, 0::2], first[:, 1::2]) if fusion == 1 else np.split(first, 2, axis=1)
        gate, up = (node("Einsum", x, half, equation="bsd,eid->bsei") for half in halves)
        hidden = node("Mul", node("Gelu", gate, approximate="tanh"), up)
        indices = node("TopK", logits, [CHOSEN], outputs=2)
        chosen = node("Softmax", node("GatherElements", logits, indices, axis=1))
        weights = node("ScatterElements", node("Sub", logits, logits), indices, chosen, axis=1)
        return node("Einsum", hidden, weights, second, equation="bsei,se,edi->bsd")

    def _normal(self, deviation, *shape):
        return np.float32(deviation) * self._random.standard_normal(shape, np.float32)

    def _bytes(self, *shape):
        return self._random.integers(0, 256, shape, np.uint8)

    def _constant(self, values):
        name = f"{self._prefix}/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name
