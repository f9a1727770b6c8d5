"""Real exports of Optimum and torch.onnx are tuned whole and give transformers' logits. Near misses are left alone."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from ortgen.api.model import Model
from support import exports
from support.generation import random_tokens
from support.oracle import NumpyLlama, mean_kl
from support.peft import merged, write_peft
from support.raw import all_logits
from support.spellings import (
    EXPORTS,
    TOKENS,
    load_export,
    replace_node,
    transformers_logits,
    write_checkpoint,
    write_export,
)

WHOLE = "every layer runs on"
BROKEN = "traced_gemma2"  # Its exporter froze the sliding mask at the example's length, so it is wrong on any path.


def tuned_whole(folder):
    model = Model(folder, threads=1)
    assert WHOLE in model.info.reason
    return model


def stock_logits(folder, tokens=TOKENS):
    return all_logits(Model(folder, threads=1, tuned=False), tokens)


@pytest.mark.parametrize("name", [name for name in EXPORTS if name != BROKEN])
def test_an_export_gives_transformers_logits_however_it_is_chunked(tmp_path, name):
    model = tuned_whole(write_export(tmp_path, name))
    logits = all_logits(model, TOKENS)
    tolerance = {"float32": 1e-4, "float16": 0.02, "bfloat16": 0.1}[EXPORTS[name].dtype]
    np.testing.assert_allclose(logits[-2:], transformers_logits(name), atol=tolerance)
    np.testing.assert_array_equal(all_logits(model, TOKENS, 3), logits)


def test_an_export_with_a_frozen_mask_is_left_alone(tmp_path):
    assert "has a mask that is not causal" in Model(write_export(tmp_path, BROKEN)).info.reason


@pytest.mark.parametrize("variant", [name for name in exports.GENERATING_VARIANTS if "last_logits" not in name])
def test_gpt2_in_every_form(tmp_path, variant):
    model = tuned_whole(exports.write_export(tmp_path, variant))
    np.testing.assert_allclose(all_logits(model, TOKENS, 9), exports.reference_logits(TOKENS), atol=1e-4)


@pytest.mark.parametrize("form", ["q4", "q4f16", "q4 with the embedding"])
def test_four_bit_weights_from_onnx_runtimes_quantiser(tmp_path, form):
    operators = ("MatMul", "Gather") if "embedding" in form else ("MatMul",)
    export = onnx.shape_inference.infer_shapes(load_export("optimum_qwen2"))
    quantiser = MatMulNBitsQuantizer(export, block_size=32, is_symmetric=True, op_types_to_quantize=operators)
    quantiser.process()
    model = quantiser.model.model
    assert len({"MatMulNBits", "GatherBlockQuantized"} & {node.op_type for node in model.graph.node}) == len(operators)
    expected = stock_logits(write_export(tmp_path, "optimum_qwen2", model), tokens := random_tokens(400))
    if form == "q4f16":
        halved = OnnxModel(convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True))
        halved.topological_sort()
        write_export(tmp_path, "optimum_qwen2", halved.model)
    assert mean_kl(expected, all_logits(tuned_whole(tmp_path), tokens)) < 0.002


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("name", ["optimum_llama", "optimum_gemma2", "old_gpt2"])
def test_an_export_that_onnx_runtime_optimised(tmp_path, name, quantised):
    path = write_export(tmp_path, name) / "model.onnx"
    if quantised:
        quantize_dynamic(path, path)
    expected, options = all_logits(tuned_whole(tmp_path), TOKENS), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)
    assert any(node.domain == "com.microsoft" for node in onnx.load(path).graph.node)
    assert mean_kl(expected, all_logits(tuned_whole(tmp_path), TOKENS)) < (1e-3 if quantised else 1e-9)


@pytest.mark.parametrize("name", ["optimum_llama", "old_gpt2"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weight_type": QuantType.QUInt8}, {"weight_type": QuantType.QUInt8, "per_channel": True}],
    ids=["signed", "unsigned", "per channel"],
)
def test_dynamic_quantisation_is_no_less_exact_than_on_the_stock_path(tmp_path, name, options):
    exact = stock_logits(write_export(tmp_path, name))
    quantize_dynamic(tmp_path / "model.onnx", tmp_path / "model.onnx", **options)
    model = tuned_whole(tmp_path)
    assert any(node.op_type == "MatMulInteger" for node in onnx.load(tmp_path / "model.onnx").graph.node)
    assert mean_kl(exact, all_logits(model, TOKENS)) < min(0.01, mean_kl(exact, stock_logits(tmp_path)))


def test_an_adapter_applies_to_an_export(tmp_path):
    model = load_export("optimum_llama")
    for node in model.graph.node:
        node.name = node.output[0].removesuffix("_output_0")  # As Optimum had them, before the fixture was shrunk.
    export, checkpoint = write_export(tmp_path / "export", "optimum_llama", model), tmp_path / "checkpoint"
    adapter = write_peft(tmp_path / "lora", write_checkpoint(checkpoint, "llama"), base_model_name_or_path=str(export))
    expected = NumpyLlama(merged(adapter, checkpoint)).logits(TOKENS)
    np.testing.assert_allclose(all_logits(tuned_whole(adapter), TOKENS), expected, atol=2e-4)


def edit(tmp_path, name, op_type, which, text):
    """An export with `text` in place of some nodes of a type. It reads their inputs as a, b and c, and gives y."""
    model = load_export(name)
    for node in [node for node in model.graph.node if node.op_type == op_type][which]:
        replace_node(model.graph, node, text, y=node.output[0], **dict(zip("abc", node.input, strict=False)))
    return write_export(tmp_path, name, model)


FIRST, ALL = slice(1), slice(None)
# In place of the LessOrEqual of a key's position and a query's.
WINDOW = """n = Constant<value = int64 {400}>() edge = Sub(b, n) near = Greater(a, edge) past = LessOrEqual(a, b)
    y = And(near, past)"""
CHUNKS = """n = Constant<value = int64 {400}>() i = Div(a, n) j = Div(b, n) near = Equal(i, j) past = LessOrEqual(a, b)
    y = And(near, past)"""
WINDOW_AND_START = """n = Constant<value = int64 {400}>() edge = Sub(b, n) near = Greater(a, edge)
    one = Constant<value = int64 {1}>() start = Less(a, one) kept = Or(near, start) past = LessOrEqual(a, b)
    y = And(kept, past)"""
FLOAT_WINDOW = """n = Constant<value = float {400}>() gap = Sub(b, a) far = Cast<to = 1>(gap) near = Less(far, n)
    past = LessOrEqual(a, b) y = And(near, past)"""


@pytest.mark.parametrize("window", [WINDOW, FLOAT_WINDOW], ids=["integer", "float"])
@pytest.mark.parametrize("name", ["optimum_llama", "optimum_llama_no_cache"])
def test_a_window_that_only_a_long_sequence_shows(tmp_path, name, window):
    folder, tokens = edit(tmp_path, name, "LessOrEqual", FIRST, window), random_tokens(450)
    np.testing.assert_allclose(all_logits(tuned_whole(folder), tokens, 100), stock_logits(folder, tokens), atol=2e-4)


LLAMA = "optimum_llama"
NEAR_MISSES = {
    "a token sees the next": (
        (LLAMA, "LessOrEqual", FIRST, "one = Constant<value = int64 {1}>() n = Add(b, one) y = LessOrEqual(a, n)"),
        "not causal",
    ),
    "chunked attention": ((LLAMA, "LessOrEqual", FIRST, CHUNKS), "not causal"),
    "chunked attention with no cache": (("optimum_llama_no_cache", "LessOrEqual", FIRST, CHUNKS), "not causal"),
    "a window and the first token": ((LLAMA, "LessOrEqual", FIRST, WINDOW_AND_START), "not causal"),
    "a bias by position": (
        (LLAMA, "Softmax", ALL, """size = Shape<start = 3>(a) n = Squeeze(size) one = Constant<value = int64 {1}>()
            zero = Sub(one, one) at = Range(zero, n, one) bias = Cast<to = 1>(at) s = Add(a, bias) y = Softmax(s)"""),
        "a bias on its attention scores",
    ),
    "softmax over heads": ((LLAMA, "Softmax", FIRST, "y = Softmax<axis = 1>(a)"), "the Softmax node"),
    "a tanh after the mask": ((LLAMA, "Softmax", FIRST, "t = Tanh(a) y = Softmax(t)"), "the Tanh node"),
    "a reflection for a rotation": ((LLAMA, "Neg", ALL, "y = Identity(a)"), "plain or rotated heads"),
    "keys turned the other way": (
        (LLAMA, "Neg", slice(1, 2), "two = Constant<value = float {-2}>() y = Mul(a, two)"),
        "plain or rotated heads",
    ),
    "angles that depend on the length": (
        (LLAMA, "Cos", ALL, "top = ReduceMax(a) scaled = Div(a, top) y = Cos(scaled)"),
        "more than each token's position",
    ),
    "KV heads in another order": (
        (LLAMA, "Expand", slice(2, None), "wide = Expand(a, b) y = Transpose<perm = [0, 2, 1, 3, 4]>(wide)"),
        "plain or rotated heads",
    ),
    "keys that are moved only far into a text": (
        (LLAMA, "Expand", slice(2, None), """size = Shape<start = 3, end = 4>(a) n = Squeeze(size)
            one = Constant<value = int64 {1}>() far = Constant<value = int64 {40}>() zero = Sub(one, one)
            at = Range(zero, n, one) kept = Min(at, far) moved = Gather<axis = 3>(a, kept) y = Expand(moved, b)"""),
        "picks activations by the length",
    ),
    "keys that wrap around only far into a text": (
        (LLAMA, "Expand", slice(2, 3), """n = Shape<start = 3, end = 4>(a) far = Constant<value = int64[1] {40}>()
            axis = Constant<value = int64[1] {3}>() zero = Sub(n, n) cut = Min(n, far)
            old = Slice(a, zero, cut, axis) new = Slice(a, cut, n, axis) ring = Concat<axis = 3>(new, old)
            y = Expand(ring, b)"""),
        "picks activations by the length",
    ),
    "epsilon outside the root": (
        (LLAMA, "Sqrt", FIRST, "root = Sqrt(a) small = Constant<value = float {1e-6}>() y = Add(root, small)"),
        "of an unknown kind",
    ),
    "a norm over tokens": (
        (LLAMA, "ReduceMean", FIRST, "axis = Constant<value = int64[1] {1}>() y = ReduceMean(a, axis)"),
        "of an unknown kind",
    ),
    "almost SiLU": (
        (LLAMA, "Sigmoid", FIRST, "s = Sigmoid(a) small = Constant<value = float {1e-4}>() y = Add(s, small)"),
        "of an unknown kind",
    ),
    "SiLU with a far limit": (
        (LLAMA, "Sigmoid", FIRST, "far = Constant<value = float {1e4}>() near = Min(a, far) y = Sigmoid(near)"),
        "the Min node",
    ),
    "almost GELU": (
        ("old_gpt2", "Pow", slice(2, 3), "cube = Pow(a, b) n = Constant<value = float {1.01}>() y = Mul(cube, n)"),
        "of an unknown kind",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(tmp_path, name):
    change, reason = NEAR_MISSES[name]
    model = Model(edit(tmp_path, *change), threads=1)
    assert reason in model.info.reason
    np.testing.assert_allclose(all_logits(model, TOKENS), stock_logits(tmp_path), atol=1e-4)


def test_a_cache_that_goes_to_another_layer_is_left_alone(tmp_path):
    model, swap = load_export(LLAMA), {"present.0.key": "present.1.key", "present.1.key": "present.0.key"}
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [swap.get(name, name) for name in names]
    assert "'present.0.key' is not 'past_key_values.0.key'" in Model(write_export(tmp_path, LLAMA, model)).info.reason


def test_a_merged_graph_whose_branches_differ_is_left_alone(tmp_path):
    model = onnx.load(path := exports.write_export(tmp_path, "merged") / "model.onnx")
    branch = model.graph.node[-1].attribute[0].g
    norm = next(node for node in branch.node if node.op_type == "LayerNormalization")
    branch.initializer.append(numpy_helper.from_array(np.ones(exports.HEADS * exports.HEAD_SIZE, np.float32), "ones"))
    norm.input[1] = "ones"
    onnx.save(model, path)
    assert "the two branches of its merged graph differ" in Model(tmp_path).info.reason
