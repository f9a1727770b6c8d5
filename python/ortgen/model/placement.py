"""Which of a device's kernels a graph gets, and which of its nodes are left to the CPU."""

import warnings
from dataclasses import replace

import numpy as np

from ortgen import _core
from ortgen.config.spec import ENCODER, ModelSpec, SessionSpec, TensorNames, TokenIds
from ortgen.graph.graph import Graph
from ortgen.graph.onnx_messages import ModelProto, TensorProto, declare, make_node
from ortgen.model.prepared_graph import PreparedGraph

_HEAVY_OPERATORS = ("Attention", "MatMul", "Gemm")
_FUSED_ATTENTION = ("Attention", "GroupQueryAttention", "MultiHeadAttention")
_WRONG_LONG_PASSES = "ortgen.wrong_long_passes"  # A session option, for cpp/decoders/dense/dense_decoder.cc.
_FORCED = "forceCpuNodeNames"
# Bits of CUDA's option sdpa_kernel. The first is all its default kernels but cuDNN's.
_ALL_BUT_CUDNN, _MEMORY_EFFICIENT = 631, 2


def avoid_wrong_kernels(spec: ModelSpec, graph: Graph, *, is_decoder: bool) -> ModelSpec:
    """`spec`, with the options that keep `graph` away from its provider's faults."""
    session = _choose_cuda_attention(spec.session, graph, is_decoder)
    if session.providers and session.providers[0].name == "WebGpu":
        session = _keep_from_webgpu(session, graph, is_decoder)
    return replace(spec, session=session)


def _choose_cuda_attention(session: SessionSpec, graph: Graph, is_decoder: bool) -> SessionSpec:
    """cuDNN's kernel builds a plan for each new prompt length, except in a paged graph.

    The memory-efficient one fails on a bias whose rows are not aligned, and is chosen by the number of queries alone.
    In a decoder, that is not the length of those rows. The decoder is prepared first, and its choice holds for all.
    """
    if not session.providers or any(node.op_type == "PagedAttention" for node in graph.nodes):
        return session
    has_bias = any(node.op_type == "MultiHeadAttention" and any(node.input[5:6]) for node in graph.nodes)
    kernels = _ALL_BUT_CUDNN & ~_MEMORY_EFFICIENT if is_decoder and has_bias else _ALL_BUT_CUDNN
    providers = [
        replace(each, options={"sdpa_kernel": str(kernels), **each.options}) if each.name == "CUDA" else each
        for each in session.providers
    ]
    return replace(session, providers=providers)


def _keep_from_webgpu(session: SessionSpec, graph: Graph, is_decoder: bool) -> SessionSpec:
    """The CPU runs the nodes that WebGPU would silently get wrong.

    Its GroupQueryAttention ignores a soft cap, such as Gemma 2's. On some drivers all its attention is wrong for 32
    rows or more. A decoder is then fed fewer at a time, but an encoder cannot be.
    """
    names = [
        node.name
        for node in graph.nodes
        if node.op_type == "GroupQueryAttention" and any(item.name == "softcap" and item.f for item in node.attribute)
    ]
    fused = [node.name for node in graph.nodes if node.op_type in _FUSED_ATTENTION]
    if fused and not _long_attention_is_right(session):
        session = replace(session, options={**session.options, _WRONG_LONG_PASSES: "1"})
        names += () if is_decoder else fused
    if not names:
        return session
    first, *others = session.providers
    options = {**first.options, _FORCED: "\n".join([*first.options.get(_FORCED, "").splitlines(), *names])}
    return replace(session, providers=[replace(first, options=options), *others])


def _long_attention_is_right(session: SessionSpec) -> bool:
    """Whether the device gives what the CPU does, for one node."""
    rows, model = np.random.default_rng(0).standard_normal((3, 1, 96, 128), np.float32), ModelProto(ir_version=10)
    model.opset_import.add(domain="", version=21)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.name = "trial"
    model.graph.node.append(make_node("MultiHeadAttention", list("qkv"), "mixed", "com.microsoft", num_heads=2))
    model.graph.input.extend(declare(name, TensorProto.FLOAT, rows.shape[1:]) for name in "qkv")
    model.graph.output.append(declare("mixed", TensorProto.FLOAT, rows.shape[1:]))
    graphs = {ENCODER: PreparedGraph(b"trial", model.SerializeToString())}
    cores = (
        _core.Model(ModelSpec({}, SessionSpec(1, {}, providers), TensorNames(), TokenIds()), graphs)
        for providers in (session.providers, ())
    )
    found, expected = (_core.run_tower(core, dict(zip("qkv", rows, strict=True)), "mixed") for core in cores)
    return bool(np.allclose(found, expected, atol=1e-2))


def warn_of_cpu_work(core: _core.Model, model_id: str) -> None:
    """Warn if attention or a product is among them."""
    heavy = [kind for kind in core.operators_left_to_cpu() if any(part in kind for part in _HEAVY_OPERATORS)]
    if not heavy:
        return
    remedy = "if it is an export, load the model's checkpoint on this device, or an export with float16 activations"
    if core.device_type == "WebGPU":
        remedy += "; attention with a soft cap, or that this driver gets wrong, needs another device"
    where = f"{core.device_type} leaves {', '.join(sorted(heavy))} of {model_id} to the CPU"
    warnings.warn(f"{where}, which is slow: {remedy}", stacklevel=5)
