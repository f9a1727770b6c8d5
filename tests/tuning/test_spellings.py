"""Our own graph, with its types changed or its attention spelled in other operators, against plain ONNX Runtime."""

import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ortgen.api.model import Model
from ortgen.convert import convert
from support.checkpoints import LONGROPE, make_checkpoint
from support.generation import random_tokens, start
from support.oracle import NumpyLlama, mean_kl
from support.plain_ort import PlainOrt, skip_on_old_runtime
from support.raw import all_logits
from support.spellings import replace_node

TOKENS = random_tokens(70)
WHOLE = "every layer runs on"


@pytest.mark.parametrize("precision", ["fp16", "int4"])
@pytest.mark.parametrize(("family", "config"), [("llama", {}), ("gemma2", {}), ("gpt2", {}), ("phi3", LONGROPE)])
def test_float16_activations(tmp_path, family, config, precision):
    """As a GPU's files have them."""
    source, folder = make_checkpoint(tmp_path / "in", family, **config), tmp_path / "out"
    convert(source, folder, precision=precision, device="cuda", fast=True, progress=False)
    model = Model(folder, device="cpu", threads=1)
    assert WHOLE in model.info.reason
    assert mean_kl(PlainOrt(folder).logits(TOKENS)[32:], all_logits(model, TOKENS, 32)[32:]) < 0.003
    for name in ("logits", "present.0.key"):
        tuned, stock = (
            start(m, TOKENS[:3]).get_output(name) for m in (model, Model(folder, device="cpu", tuned=False))
        )
        assert (tuned.dtype, tuned.shape) == (stock.dtype, stock.shape)


def test_a_float16_graph_that_is_not_understood_keeps_its_products(tiny_checkpoint, tmp_path):
    convert(tiny_checkpoint, tmp_path, precision="int4", device="cuda", fast=True, progress=False)
    model = onnx.load(tmp_path / "model.onnx")
    node = next(node for node in model.graph.node if node.op_type == "Sigmoid")
    replace_node(model.graph, node, "y = Softsign(x)", x=node.input[0], y=node.output[0])
    onnx.save(model, tmp_path / "model.onnx")
    loaded = Model(tmp_path, device="cpu", threads=1)
    assert "the Softsign node" in loaded.info.reason
    assert mean_kl(PlainOrt(tmp_path).logits(TOKENS), all_logits(loaded, TOKENS)) < 1e-4


def test_bfloat16(tiny_checkpoint, tiny_fp32, tmp_path):
    """ONNX Runtime cannot run this on a CPU."""
    folder = shutil.copytree(tiny_fp32, tmp_path / "edited")
    graph = (model := onnx.load(folder / "model.onnx")).graph
    for tensor in (tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(ml_dtypes.bfloat16), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.BFLOAT16
    onnx.save(model, folder / "model.onnx")
    loaded = Model(folder, threads=1)
    assert WHOLE in loaded.info.reason
    assert mean_kl(NumpyLlama(tiny_checkpoint).logits(TOKENS), all_logits(loaded, TOKENS)) < 0.003


# Each text takes the place of a GroupQueryAttention with 4 heads of 32 and 2 KV heads.
_MASKS = """
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>() nine = Constant<value_int = 9>()
    axes13 = Constant<value_ints = [1, 3]>()
    sizes = Shape(attention_mask) length = Gather(sizes, one) columns = Range(zero, length, one)
    rows = Unsqueeze(position_ids, axes13) distance = Sub(rows, columns)
    causal = GreaterOrEqual(distance, zero) close = Less(distance, nine) windowed = And(causal, close)
    nothing = Constant<value_float = 0.0>() lowest = Constant<value_float = -3e38>()
    causal_bias = Where(causal, nothing, lowest) window_bias = Where(close, nothing, lowest)
    slope = Cast<to = 1>(distance)
"""
_ROTATE = """
    rq = com.microsoft.RotaryEmbedding<interleaved = 1>(q, position_ids, cos, sin)
    rk = com.microsoft.RotaryEmbedding<interleaved = 1>(k, position_ids, cos, sin)
"""
_STANDARD_ROTATE = """
    rq = RotaryEmbedding<num_heads = 4>(q, cos, sin, position_ids)
    rk = RotaryEmbedding<num_heads = 2>(k, cos, sin, position_ids)
"""
_REPEAT = """
    split = Constant<value_ints = [0, 0, 2, 32]>() order = Constant<value_ints = [0, 0, 1, 1]>()
    k4 = Reshape(rk, split) kt = Transpose<perm = [0, 2, 1, 3]>(k4) nk = Concat<axis = 2>(pk, kt)
    v4 = Reshape(v, split) vt = Transpose<perm = [0, 2, 1, 3]>(v4) nv = Concat<axis = 2>(pv, vt)
    keys = Gather<axis = 1>(nk, order) values = Gather<axis = 1>(nv, order)
"""
_HALVE = """
    begin = Constant<value_ints = [64]>() end = Constant<value_ints = [128]>() last_axis = Constant<value_ints = [2]>()
    hq = Slice(q, begin, end, last_axis) row = Constant<value_int = 192>() steps = Range(zero, row, one)
    numbers = Cast<to = 1>(steps) bias = Sin(numbers)
"""


def grouped(bias, attributes=""):
    return f"""y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1{attributes}>
        (q, k, v, pk, pv, last, total, cos, sin, position_ids, {bias})"""


def standard(mask, attributes=""):
    form = f"q_num_heads = 4, kv_num_heads = 2{attributes}"
    return f"{_STANDARD_ROTATE} y, nk, nv = Attention<{form}>(rq, rk, v, {mask}, pk, pv)"


def repeated(bias):
    return f"{_ROTATE} {_REPEAT} y = com.microsoft.MultiHeadAttention<num_heads = 4>(rq, keys, values, , , {bias})"


def with_own_cache(attributes):
    """Half of the queries, as this operator cannot share KV heads, and a product that widens the result again."""
    return f"""{_HALVE} padding = Cast<to = 6>(attention_mask)
        half, nk, nv = com.microsoft.MultiHeadAttention<num_heads = 2{attributes}>(hq, k, v, bias, padding, , pk, pv)
        shape = Constant<value_ints = [64, 128]>() count = Constant<value_int = 8192>() cells = Range(zero, count, one)
        reals = Cast<to = 1>(cells) waves = Cos(reals) matrix = Reshape(waves, shape) y = MatMul(half, matrix)"""


SPELLINGS = {
    "GroupQueryAttention with a causal mask": (grouped("causal_bias", ", softcap = 2.0"), WHOLE),
    "GroupQueryAttention with a window in its mask": (grouped("window_bias"), WHOLE),
    "GroupQueryAttention with two windows": (grouped("window_bias", ", local_window_size = 5"), WHOLE),
    "GroupQueryAttention with a bias": (grouped("slope"), "a bias on its attention scores"),
    "Attention that is causal": (standard("", ", is_causal = 1, scale = 0.3"), WHOLE),
    "Attention with a window and a cap": (standard("windowed", ", softcap = 2.0"), WHOLE),
    "Attention with a float mask": (standard("causal_bias"), WHOLE),
    "Attention that sees ahead": (standard("close"), "not causal"),
    "MultiHeadAttention with repeated heads": (repeated("causal_bias"), WHOLE),
    "MultiHeadAttention with no mask": (repeated(""), "not causal"),
    "MultiHeadAttention with its own cache": (with_own_cache(", unidirectional = 1"), WHOLE),
    "MultiHeadAttention in both directions": (with_own_cache(""), "not causal"),
}
OLD_RUNTIME_FAULTS = {"Attention with a window and a cap": "caps the scores after masking them, so masked keys leak"}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """A model whose attention takes queries, keys and values apart."""
    root = tmp_path_factory.mktemp("qwen3")
    convert(make_checkpoint(root / "in", "qwen3"), root / "out", precision="fp32", progress=False)
    return root / "out"


@pytest.mark.parametrize("name", SPELLINGS)
def test_attention_operators(unpacked, tmp_path, name):
    (text, reason), folder = SPELLINGS[name], shutil.copytree(unpacked, tmp_path / "edited")
    graph = (model := onnx.load(folder / "model.onnx")).graph
    next(opset for opset in model.opset_import if not opset.domain).version = 23
    graph.input.append(helper.make_tensor_value_info("position_ids", TensorProto.INT64, [None, None]))
    for node in [node for node in graph.node if node.op_type == "GroupQueryAttention"]:
        roles = ["y", "nk", "nv", "q", "k", "v", "pk", "pv", "last", "total", "cos", "sin"]
        replace_node(graph, node, _MASKS + text, **dict(zip(roles, [*node.output, *node.input], strict=True)))
    onnx.save(model, folder / "model.onnx")
    loaded = Model(folder, threads=1)
    assert reason in loaded.info.reason
    skip_on_old_runtime(OLD_RUNTIME_FAULTS.get(name))
    expected = PlainOrt(folder).logits(TOKENS, 66 if reason == WHOLE else None)
    np.testing.assert_allclose(all_logits(loaded, TOKENS, 40 if reason == WHOLE else None), expected, atol=3e-4)
