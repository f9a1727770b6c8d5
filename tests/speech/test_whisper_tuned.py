"""Whisper on the tuned path: what runs whole, what must not, and exactness."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ortgen as og
from ortgen.model.loaded import LoadedModel
from support.whisper import END, PROMPT, logged_inputs, random_features, start

pytestmark = pytest.mark.skipif(og._core.instruction_sets() == ["portable"], reason="this CPU has no tuned path")


def is_whole(model):
    return model.info.reason.startswith("every layer runs")


@pytest.mark.parametrize("layout", ["builder", "early", "split", "merged"])
def test_every_layout_runs_whole(whisper_layouts, layout):
    model = og.Model(whisper_layouts[layout][0], threads=1)
    assert is_whole(model), model.info.reason


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_logits_depend_only_on_the_clip_and_the_tokens(whisper, precision):
    one, two = (og.Model(whisper.checkpoint, precision=precision, threads=threads) for threads in (1, 2))
    assert is_whole(one), one.info.reason
    together = start(two, (0, 1, 0)).get_output("logits")
    assert not np.array_equal(together[0], together[1])
    for row, seed in enumerate((0, 1, 0)):
        alone = start(one, (seed,), [PROMPT[:1]])
        for index, token in enumerate(PROMPT[1:]):
            np.testing.assert_array_equal(alone.get_logits()[0, 0], together[row, index])
            alone.append_tokens([token])


def cross_weights(folder, heads, positions, **options):
    model = LoadedModel(folder, **{"threads": 1} | options)
    clip = og._core.Conditioning(model.core, random_features(0)[None])
    return og._core.cross_attention_weights(model.core, PROMPT, clip, heads, positions)


@pytest.mark.parametrize("layout", ["builder", "early", "split", "merged"])
def test_the_weights_of_cross_attention_are_the_oracles(whisper_layouts, layout):
    folder, reference = whisper_layouts[layout]
    reference.oracle.logits(reference.encoded[0], PROMPT, expected := [])
    expected = np.stack(expected)[[3, 0, 2], :, :777]
    found = cross_weights(folder, [(1, 1), (0, 0), (1, 0)], 777)
    np.testing.assert_allclose(found, expected / expected.sum(axis=2, keepdims=True), rtol=1e-3)
    assert (found == cross_weights(folder, [(1, 1), (0, 0), (1, 0)], 777, threads=2)).all()


@pytest.mark.parametrize(
    ("head", "positions", "tuned"), [((2, 0), 9, True), ((0, 2), 9, True), ((0, 0), 1501, True), ((0, 0), 9, False)]
)
def test_weights_that_are_not_there(whisper_fp32, head, positions, tuned):
    with pytest.raises(RuntimeError, match=r"no head|1500 positions"):
        cross_weights(whisper_fp32, [head], positions, tuned=tuned)


def insert(graph, node, index, op_type, *constants):
    """Pass one of the node's inputs through a new node."""
    names = [f"constant{number}" for number in range(len(constants))]
    graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, constants), names))
    graph.node.insert(list(graph.node).index(node), helper.make_node(op_type, [node.input[index], *names], ["changed"]))
    node.input[index] = "changed"


def attention(graph, index):
    return [node for node in graph.node if node.op_type == "MultiHeadAttention"][index]


def first_positions_only(graph):
    node = attention(graph, 1)
    insert(graph, node, 1, "Slice", [0], [700], [2])
    node.input[2] = "changed"


def swapped_heads(graph):
    insert(graph, attention(graph, 1), 2, "Slice", [-1], [-9], [1], [-1])


def scaled_values(graph):
    insert(graph, attention(graph, 1), 2, "Mul", np.float32(2))


def unknown_node(graph):
    insert(graph, attention(graph, 0), 0, "Softsign")


def causal(graph):
    next(item for item in attention(graph, 0).attribute if item.name == "unidirectional").i = 1


def keys_not_cut_into_heads(graph):
    last = next(node for node in graph.node if node.output[0] == "present_key_cross_0")
    insert(graph, last, 0, "Softsign")


def changed(whisper_fp32, folder, part, change):
    shutil.copytree(whisper_fp32, folder)
    model = onnx.load(folder / f"{part}.onnx")
    change(model.graph)
    onnx.save(model, folder / f"{part}.onnx")
    return folder


@pytest.mark.parametrize(
    ("part", "change"),
    [
        *(("decoder", change) for change in (first_positions_only, swapped_heads, scaled_values, unknown_node)),
        *(("encoder", change) for change in (causal, unknown_node, keys_not_cut_into_heads)),
    ],
)
def test_near_misses_keep_their_meaning(whisper, whisper_fp32, tmp_path, part, change):
    folder = changed(whisper_fp32, tmp_path / "model", part, change)
    tuned, stock = (og.Model(folder, threads=1, tuned=tuned) for tuned in (True, False))
    assert (", because " in tuned.info.reason) == (change is not causal)  # An encoder's attention may be causal.
    expected = start(stock).get_output("logits")
    assert np.abs(expected[0] - whisper.oracle.logits(whisper.encoded[0], PROMPT)).max() > 2e-3
    np.testing.assert_allclose(start(tuned).get_output("logits"), expected, atol=2e-4)


def first_tokens_graph(folder, layout):
    """The file that takes a sequence's first tokens, its model, and the graph or branch in it that does."""
    name = {"early": "init", "split": "decoder_model", "merged": "decoder_model_merged"}[layout]
    model = onnx.load(path := folder / f"{name}.onnx")
    branches = [item.g for item in model.graph.node[-1].attribute if item.name == "else_branch"]
    return path, model, branches[0] if layout == "merged" else model.graph


def last(graph, *op_types):
    return [node for node in graph.node if node.op_type in op_types][-1]


def sharper_attention(graph):
    insert(graph, last(graph, "Softmax", "MultiHeadAttention"), 0, "Mul", np.float32(3))


def other_weights(graph):
    insert(graph, last(graph, "MatMul"), 1, "Neg")


def unknown_in_the_head(graph):
    insert(graph, last(graph, "MatMul"), 0, "Softsign")


@pytest.mark.parametrize("layout", ["early", "split", "merged"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [(sharper_attention, "later ones differ"), (other_weights, "later ones differ"), (unknown_in_the_head, "Softsign")],
)
def test_first_tokens_keep_a_graph_of_their_own_if_it_differs(whisper_layouts, tmp_path, layout, change, reason):
    folder = shutil.copytree(whisper_layouts[layout][0], tmp_path / "model")
    unchanged = start(og.Model(folder, threads=1)).get_output("logits")
    path, model, graph = first_tokens_graph(folder, layout)
    change(graph)
    onnx.save(model, path)
    tuned, stock = (og.Model(folder, threads=1, tuned=tuned) for tuned in (True, False))
    assert reason in tuned.info.reason
    expected = start(stock).get_output("logits")
    assert np.abs(expected - unchanged).max() > 2e-3
    np.testing.assert_allclose(start(tuned).get_output("logits"), expected, atol=2e-4)


def test_the_graph_for_first_tokens_may_name_its_products_differently(whisper_layouts, tmp_path):
    folder = shutil.copytree(whisper_layouts["split"][0], tmp_path / "model")
    path, model, graph = first_tokens_graph(folder, "split")
    products = {node.output[0] for node in graph.node if node.op_type == "MatMul"} - {"logits"}
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [f"{name}/first" if name in products else name for name in names]
    onnx.save(model, path)
    assert is_whole(og.Model(folder, threads=1))


@pytest.mark.parametrize(("change", "name"), [(lambda _: None, "position_ids"), (unknown_node, "past_key_cross_0")])
def test_beams_go_through_the_graph_together(whisper_fp32, tmp_path, change, name):
    model = og.Model(changed(whisper_fp32, tmp_path / "model", "decoder", change), threads=1)

    def search():
        generator = start(model, num_beams=3, logit_bias={END: -1e9})
        for _ in range(5):
            generator.generate_next_token()

    assert logged_inputs(search).count(name) == 5
