"""What the rewrite accepts gives ONNX Runtime's logits for the same file; what it does not stays with ONNX Runtime."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ortgen import _core
from ortgen.api.model import Model
from ortgen.convert import convert
from support.checkpoints import FAMILY_CONFIGS, LONGROPE, WIDE, make_checkpoint
from support.generation import random_tokens
from support.hooks import cache_bytes
from support.oracle import mean_kl
from support.plain_ort import PlainOrt
from support.raw import all_logits

TOKENS = random_tokens(70)
WHOLE, IN_PART = "every layer runs on", "in part"


def assert_matches_stock(folder, reason, *, quantised):
    model = Model(folder, threads=1)
    assert reason in model.info.reason
    found, expected = all_logits(model, TOKENS, 40), PlainOrt(folder).logits(TOKENS)
    if quantised:
        # Both round activations to int8, and our 16-bit cache tips some roundings. That noise has no direction.
        assert mean_kl(expected, found) < 0.0015
        assert (found * expected).sum() / (expected * expected).sum() == pytest.approx(1, abs=0.002)
    else:
        np.testing.assert_allclose(found, expected, atol=3e-4)


@pytest.fixture
def edited(tmp_path):
    """Copies a folder, and lets `change` edit its graph."""

    def edit(source, change):
        folder = shutil.copytree(source, tmp_path / "edited")
        model = onnx.load(folder / "model.onnx")
        change(model.graph)
        onnx.save(model, folder / "model.onnx")
        return folder

    return edit


def nodes(graph, op_type):
    return [node for node in graph.node if node.op_type == op_type]


def set_attributes(node, **values):
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(name, value) for name, value in values.items())])


def set_constant(graph, node, index, array):
    name = f"{node.output[0]}/constant{index}"
    graph.initializer.append(numpy_helper.from_array(array, name))
    node.input.extend([""] * (index + 1 - len(node.input)))
    node.input[index] = name


@pytest.mark.parametrize("precision", ["fp32", "int8", "int4"])
@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_every_family_is_tuned_whole(family, precision, tmp_path):
    source = make_checkpoint(tmp_path / "in", family)
    convert(source, tmp_path / "out", precision=precision, fast=True, progress=False)
    assert_matches_stock(tmp_path / "out", WHOLE, quantised=precision != "fp32")


def test_longrope_switches_tables(tmp_path):
    convert(make_checkpoint(tmp_path / "in", "phi3", **LONGROPE), tmp_path / "out", precision="fp32", progress=False)
    model, stock = Model(tmp_path / "out", threads=1), PlainOrt(tmp_path / "out")
    assert WHOLE in model.info.reason
    found = all_logits(model, TOKENS, 5)
    np.testing.assert_allclose(found[:32], stock.logits(TOKENS[:32]), atol=3e-4)
    np.testing.assert_allclose(found[32:], stock.logits(TOKENS)[32:], atol=3e-4)


@pytest.mark.parametrize(
    "attributes",
    [{"rotary_interleaved": 1}, {"local_window_size": 33}, {"softcap": 1.5}, {"scale": 0.0}, {"do_rotary": 0}],
    ids=str,
)
def test_attention_attributes(tiny_fp32, edited, attributes):
    def change(graph):
        for node in nodes(graph, "GroupQueryAttention"):
            set_attributes(node, **attributes)

    assert_matches_stock(edited(tiny_fp32, change), WHOLE, quantised=False)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_partial_rotary(tmp_path, edited, interleaved):
    def change(graph):
        angles = np.outer(np.arange(512), 0.5 ** np.arange(8)).astype(np.float32)
        for node in nodes(graph, "GroupQueryAttention"):
            set_attributes(node, rotary_interleaved=interleaved)
            set_constant(graph, node, 7, np.cos(angles))
            set_constant(graph, node, 8, np.sin(angles))

    convert(make_checkpoint(tmp_path / "in", "qwen3"), tmp_path / "out", precision="fp32", progress=False)
    assert_matches_stock(edited(tmp_path / "out", change), WHOLE, quantised=False)


@pytest.mark.parametrize(
    ("attributes", "rotated", "reason"),
    [
        ({}, (0, 1), WHOLE),
        ({"interleaved": 1}, (0, 1), WHOLE),
        ({"rotary_embedding_dim": 16}, (0, 1), WHOLE),
        ({}, (0,), IN_PART),
        ({}, (0, 1, 2), IN_PART),
    ],
)
def test_rotation_in_nodes_of_its_own(tmp_path, edited, attributes, rotated, reason):
    def change(graph):
        graph.input.append(helper.make_tensor_value_info("position_ids", onnx.TensorProto.INT64, [None, None]))
        angles = np.outer(np.arange(512), 0.5 ** np.arange(attributes.get("rotary_embedding_dim", 32) // 2))
        for name, table in {"cos": np.cos(angles), "sin": np.sin(angles)}.items():
            graph.initializer.append(numpy_helper.from_array(table.astype(np.float32), name))
        for node in nodes(graph, "GroupQueryAttention"):
            set_attributes(node, do_rotary=0)
            del node.input[7:]
            for index in rotated:
                reads, node.input[index] = [node.input[index], "position_ids", "cos", "sin"], f"{node.name}/{index}"
                form = attributes | {"num_heads": 2 if index else 4, "domain": "com.microsoft"}
                rotation = helper.make_node("RotaryEmbedding", reads, [node.input[index]], **form)
                graph.node.insert(list(graph.node).index(node), rotation)

    convert(make_checkpoint(tmp_path / "in", "qwen3"), tmp_path / "out", precision="fp32", progress=False)
    assert_matches_stock(edited(tmp_path / "out", change), reason, quantised=False)


def requantise(bits, block_size, accuracy_level=4):
    """A change that gives every layer's products random weights, zero points and biases."""

    def change(graph):
        random = np.random.default_rng(0)
        for node in nodes(graph, "MatMulNBits")[:-1]:
            form = {attribute.name: attribute.i for attribute in node.attribute}
            outputs, blocks = form["N"], -(-form["K"] // block_size)
            set_attributes(node, bits=bits, block_size=block_size, accuracy_level=accuracy_level)
            set_constant(graph, node, 1, random.integers(0, 256, (outputs, blocks, block_size * bits // 8), np.uint8))
            set_constant(graph, node, 2, random.uniform(-0.4, 0.4, (outputs, blocks)).astype(np.float32) / 2**bits)
            set_constant(graph, node, 3, random.integers(0, 256, (outputs, -(-blocks * bits // 8)), np.uint8))
            set_constant(graph, node, 5, random.normal(0, 0.3, outputs).astype(np.float32))

    return change


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block_size", [32, 128])
def test_zero_points_biases_and_block_sizes(tiny_int8, edited, bits, block_size):
    assert_matches_stock(edited(tiny_int8, requantise(bits, block_size)), WHOLE, quantised=True)


@pytest.fixture(scope="module", params=["int8", "int4"])
def wide(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(f"wide-{request.param}")
    convert(make_checkpoint(root / "in", **WIDE), root / "out", precision=request.param, fast=True, progress=False)
    return root / "out"


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("name", _core.instruction_sets())
def test_every_instruction_set_gives_the_stock_quantised_products(wide, edited, name, zero_points, monkeypatch):
    """With attention's output zeroed, a rounding that a last bit tips spoils one row only. The others must be exact."""

    def change(graph):
        for node in nodes(graph, "GroupQueryAttention"):
            insert_after(graph, node, "Mul")
            set_constant(graph, graph.node[list(graph.node).index(node) + 1], 1, np.zeros(1, np.float32))
        for node in nodes(graph, "MatMulNBits")[:-1] if zero_points else ():
            form = {attribute.name: attribute.i for attribute in node.attribute}
            shape = (form["N"], -(-(form["K"] // form["block_size"]) * form["bits"] // 8))
            near_the_middle = [0x77, 0x78, 0x87, 0x89]
            set_constant(graph, node, 3, np.random.default_rng(0).choice(near_the_middle, shape).astype(np.uint8))

    monkeypatch.setenv("ORTGEN_ISA", name)
    model = Model(folder := edited(wide, change), threads=3)
    assert f"{WHOLE} the {name} kernels" in model.info.reason
    expected = PlainOrt(folder).logits(TOKENS)
    for chunk in (1, 70):
        assert np.median(np.abs(all_logits(model, TOKENS, chunk) - expected).max(axis=1)) < 1e-4


@pytest.mark.parametrize(
    ("form", "why"), [((4, 16), "blocks of 32"), ((8, 32, 0), "float activations"), ((4, 32, 1), "float activations")]
)
def test_other_products_stay_stock(tiny_int8, edited, form, why):
    folder = edited(tiny_int8, requantise(*form))
    assert_matches_stock(folder, "in part (1 quantised products", quantised=True)
    assert why in Model(folder).info.reason


def insert_after(graph, node, op_type):
    original, node.output[0] = node.output[0], f"{node.output[0]}/inserted"
    graph.node.insert(list(graph.node).index(node) + 1, helper.make_node(op_type, node.output[:1], [original]))


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_an_unknown_node_leaves_the_rest_tuned(request, edited, precision):
    source = request.getfixturevalue(f"tiny_{precision}")
    folder = edited(source, lambda graph: insert_after(graph, nodes(graph, "GroupQueryAttention")[0], "Softsign"))
    assert_matches_stock(
        folder, "logits only where they are needed), because the Softsign", quantised=precision != "fp32"
    )


@pytest.mark.parametrize("bias_first", [False, True])
def test_a_product_tuned_alone_takes_its_bias_and_gelu(tiny_int8, edited, bias_first):
    def change(graph):
        insert_after(graph, nodes(graph, "GroupQueryAttention")[0], "Softsign")
        product = nodes(graph, "MatMulNBits")[1]
        original, product.output[0] = product.output[0], "product"
        add = helper.make_node("Add", ["product", "product"], ["biased"])
        width = next(attribute.i for attribute in product.attribute if attribute.name == "N")
        set_constant(graph, add, 0 if bias_first else 1, np.linspace(-2, 2, width, dtype=np.float32))
        for node in (helper.make_node("Gelu", ["biased"], [original], domain="com.microsoft"), add):
            graph.node.insert(list(graph.node).index(product) + 1, node)

    assert_matches_stock(edited(tiny_int8, change), IN_PART, quantised=True)


def test_a_value_between_two_products_can_also_go_to_onnx_runtime(tiny_int8, edited):
    def change(graph):
        down = nodes(graph, "MatMulNBits")[4]  # After QKV, the output of attention, the gate and its multiplier.
        original, down.output[0] = down.output[0], "down"
        mean = helper.make_node("ReduceMean", [down.input[0]], ["mean"])
        set_constant(graph, mean, 1, np.array([-1]))
        for node in (helper.make_node("Add", ["down", "mean"], [original]), mean):
            graph.node.insert(list(graph.node).index(down) + 1, node)

    assert_matches_stock(edited(tiny_int8, change), "in part (11 quantised products", quantised=True)


def test_a_residual_joins_a_product_tuned_alone(tiny_int8, edited):
    def change(graph):
        insert_after(graph, nodes(graph, "GroupQueryAttention")[0], "Softsign")
        product = nodes(graph, "MatMulNBits")[1]
        original, product.output[0] = product.output[0], "product"
        add = helper.make_node("Add", ["product", product.input[0]], [original])
        graph.node.insert(list(graph.node).index(product) + 1, add)

    assert_matches_stock(edited(tiny_int8, change), "in part (11 quantised products", quantised=True)


def test_attention_sinks(tiny_fp32, edited):
    def change(graph):
        set_constant(graph, nodes(graph, "GroupQueryAttention")[1], 11, np.arange(4, dtype=np.float32))

    assert_matches_stock(edited(tiny_fp32, change), WHOLE, quantised=False)


def cap_lengths(graph):
    insert_after(graph, nodes(graph, "Sub")[0], "Min")
    set_constant(graph, nodes(graph, "Min")[0], 1, np.array(200))


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: set_attributes(nodes(graph, "GroupQueryAttention")[0], smooth_softmax=1),
        cap_lengths,
    ],
    ids=["smooth softmax", "other lengths"],
)
def test_attention_that_we_do_not_have_stays_stock(tiny_fp32, edited, change):
    assert_matches_stock(edited(tiny_fp32, change), IN_PART, quantised=False)


def test_an_activation_that_two_nodes_read_is_not_fused_away(tiny_fp32, edited):
    def change(graph):
        gate = nodes(graph, "Sigmoid")[0].input[0]
        product = next(node for node in reversed(graph.node) if node.op_type == "Mul" and gate in node.input)
        original, product.output[0] = product.output[0], "silu"
        graph.node.insert(list(graph.node).index(product) + 1, helper.make_node("Add", ["silu", gate], [original]))

    assert_matches_stock(edited(tiny_fp32, change), WHOLE, quantised=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: set_attributes(nodes(graph, "MatMulNBits")[1], K=4096), "expected"),
        (lambda graph: set_constant(graph, nodes(graph, "MatMulNBits")[1], 2, np.ones(3, np.float32)), "scales"),
        (lambda graph: set_constant(graph, nodes(graph, "MatMulNBits")[1], 3, np.ones(3, np.uint8)), "zero points"),
        (lambda graph: set_constant(graph, nodes(graph, "MatMulNBits")[1], 5, np.ones(3, np.float32)), "biases"),
    ],
)
def test_sizes_that_a_file_lies_about_are_errors(tiny_int8, edited, change, message):
    with pytest.raises(ValueError, match=message):
        Model(edited(tiny_int8, change))


def test_a_rotary_table_that_runs_out_is_an_error(tiny_fp32, edited):
    def change(graph):
        for index in (7, 8):
            set_constant(graph, nodes(graph, "GroupQueryAttention")[1], index, np.ones((20, 8), np.float32))

    model = Model(edited(tiny_fp32, change))
    with pytest.raises(RuntimeError, match="21 tokens are more than the 20"):
        all_logits(model, TOKENS[:21])
    assert cache_bytes(model) == 0
    assert all_logits(model, TOKENS[:20]).shape == (20, model.vocab_size)
