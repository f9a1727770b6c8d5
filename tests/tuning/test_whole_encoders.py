"""Encoders on the tuned path: Optimum's exports against transformers, and near misses against the stock path."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ortgen as og
from ortgen.tasks.encoding.encoder import runner_of
from support.encoders import VOCABULARY, WIDTH, make_encoder, make_texts, token_ids, update_json
from support.spellings import replace_node

pytestmark = pytest.mark.skipif(og._core.instruction_sets() == ["portable"], reason="this CPU has no tuned path")

FIXTURES = Path(__file__).parents[1] / "fixtures" / "optimum_encoders"
NAMES = ["bert", "bert_classifier", "roberta", "distilbert_classifier"]
ROWS = [token_ids(text) for text in make_texts(6)]


def save(folder, model):
    make_encoder(folder)
    update_json(folder / "config.json", max_position_embeddings=80)
    onnx.save(model, folder / "model.onnx")
    return folder


def load(folder, threads=1):
    return runner_of(og.Encoder(folder, threads=threads)).model


def is_whole(encoder):
    return encoder.tuning_reason.startswith("every layer runs")


def each_row(encoder, rows):
    """The outputs of one padded batch, less those of the padding."""
    return [
        found[: len(row)] if found.ndim == 2 else found for row, found in zip(rows, encoder.forward(rows), strict=True)
    ]


def beside_stock(folder, monkeypatch):
    """The encoder, once it has given what ONNX Runtime alone gives."""
    encoder = load(folder)
    monkeypatch.setenv("ORTGEN_TUNED", "0")
    stock = load(folder)
    assert not stock.is_tuned
    for found, expected in zip(each_row(encoder, ROWS), each_row(stock, ROWS), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)
    return encoder


@pytest.mark.parametrize("name", NAMES)
def test_optimum_exports_run_whole_and_match_transformers(name, tmp_path):
    encoder = load(save(tmp_path, onnx.load(FIXTURES / f"{name}.onnx")))
    assert is_whole(encoder), encoder.tuning_reason
    found = [row.mean(0) if row.ndim == 2 else row for row in each_row(encoder, ROWS)]
    np.testing.assert_allclose(found, np.load(FIXTURES / "transformers.npz")[name], atol=2e-5)


def test_a_text_gets_the_same_bits_whatever_its_batch_and_padding_is_not_computed(tmp_path):
    folder = save(tmp_path, onnx.load(FIXTURES / "bert.onnx"))
    alone, together = load(folder), load(folder, threads=2).forward(ROWS)
    assert len({len(row) for row in ROWS}) > 3
    for row, found in zip(ROWS, together, strict=True):
        np.testing.assert_array_equal(found[: len(row)], alone.forward([row])[0])
        assert not found[len(row) :].any()


class Editor:
    """Changes the BERT fixture."""

    def __init__(self):
        self.model = onnx.load(FIXTURES / "bert.onnx")
        self.graph = self.model.graph
        self.softmaxes = [node for node in self.graph.node if node.op_type == "Softmax"]
        self.maskings = [self.producer(node.input[0]) for node in self.softmaxes]

    def producer(self, name):
        return next(node for node in self.graph.node if name in node.output)

    def add(self, op_type, *inputs, before=None, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        node = helper.make_node(op_type, names, [f"added{len(self.graph.node)}"], **attributes)
        self.graph.node.insert(len(self.graph.node) if before is None else list(self.graph.node).index(before), node)
        return node.output[0]

    def constant(self, values):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), f"c{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def end_with(self, name):
        self.graph.node.append(helper.make_node("Identity", [name], ["sentence_embedding"]))
        self.graph.output[0].CopyFrom(
            helper.make_tensor_value_info("sentence_embedding", TensorProto.FLOAT, ["b", WIDTH])
        )

    def add_to_scores(self, table):
        """table[:tokens, :tokens], in every layer."""
        for node in self.maskings:
            size = self.add("Gather", self.add("Shape", "input_ids", before=node), [1, 1], before=node)
            square = self.add("Slice", table.astype(np.float32), [0, 0], size, before=node)
            node.input[1] = self.add("Add", node.input[1], square, before=node)

    def add_by_distance(self, table):
        """table[head, key - query], with distance 0 in the middle and the ends repeated, in every layer."""
        first, reach = self.maskings[0], np.int64(table.shape[1] // 2)
        length = self.add("Gather", self.add("Shape", "input_ids", before=first), np.int64(1), before=first)
        keys = self.add("Range", np.int64(0), length, np.int64(1), before=first)
        distance = self.add("Sub", keys, self.add("Unsqueeze", keys, [1], before=first), before=first)
        column = self.add("Add", self.add("Clip", distance, -reach, reach, before=first), reach, before=first)
        bias = self.add("Gather", table[None].astype(np.float32), column, axis=2, before=first)
        for node in self.maskings:
            node.input[1] = self.add("Add", node.input[1], bias, before=node)


DISTANCES = np.subtract.outer(np.arange(80), np.arange(80))


def causal(edit):
    edit.add_to_scores(-1e9 * (DISTANCES < 0))


def local_window(edit):
    edit.add_to_scores(-1e9 * (abs(DISTANCES) > 40))


def uneven_window(edit):
    edit.add_to_scores(-1e9 * ((DISTANCES > 3) | (DISTANCES < -7)))


def window_and_first_token(edit):
    edit.add_to_scores(-1e9 * ((abs(DISTANCES) > 9) & (np.arange(80) > 0)))


def every_other_token(edit):
    edit.add_to_scores(-1e9 * (DISTANCES % 2))


def relative_positions(edit):
    edit.add_to_scores(-0.1 * abs(DISTANCES))


def scaled_past_40_tokens(edit):
    """Each layer's activation, by a factor that is 1 for a short text."""
    for node in [node for node in edit.graph.node if node.op_type == "Erf"]:
        length = edit.add("Gather", edit.add("Shape", "input_ids", before=node), np.int64(1), before=node)
        is_long = edit.add("Greater", length, np.int64(40), before=node)
        factor = edit.add("Where", is_long, np.float32(2), np.float32(1), before=node)
        node.input[0] = edit.add("Mul", node.input[0], factor, before=node)


def one_layer_unmasked(edit):
    edit.softmaxes[1].input[0] = edit.maskings[1].input[0]


def masked_queries(edit):
    for node in edit.maskings:
        node.input[1] = edit.add("Transpose", node.input[1], perm=[0, 1, 3, 2], before=node)


def softmax_over_queries(edit):
    edit.softmaxes[0].attribute[0].i = 2


def unknown_activation(edit):
    next(node for node in edit.graph.node if node.op_type == "Erf").op_type = "Softsign"


def mean_over_padding_too(edit):
    edit.end_with(edit.add("ReduceMean", "last_hidden_state", [1], keepdims=0))


def last_row(edit):
    edit.end_with(edit.add("Gather", "last_hidden_state", np.int64(-1), axis=1))


def masked_sum(edit):
    column = edit.add("Expand", edit.add("Unsqueeze", "attention_mask", [-1]), edit.add("Shape", "last_hidden_state"))
    masked = edit.add("Mul", "last_hidden_state", edit.add("Cast", column, to=TensorProto.FLOAT))
    edit.end_with(edit.add("Div", edit.add("ReduceSum", masked, [1], keepdims=0), np.float32(60)))


def no_layer_masked(edit):
    for softmax, masking in zip(edit.softmaxes, edit.maskings, strict=True):
        softmax.input[0] = masking.input[0]
    mean_over_padding_too(edit)


def gives_attention_weights(edit):
    edit.graph.node.append(helper.make_node("Identity", edit.softmaxes[0].output, ["attentions.0"]))
    edit.graph.output.append(helper.make_tensor_value_info("attentions.0", TensorProto.FLOAT, ["b", 2, "s", "s"]))


@pytest.mark.parametrize("reach", [1, 9, 300])
def test_a_bias_by_relative_position_runs_whole(reach, tmp_path, monkeypatch):
    edit = Editor()
    edit.add_by_distance(np.random.default_rng(0).standard_normal((2, 2 * reach + 1)))
    # The longest table still changes where the probes end, so how it goes on is not known.
    update_json(save(tmp_path, edit.model) / "config.json", max_position_embeddings=None)
    assert is_whole(beside_stock(tmp_path, monkeypatch)) == (reach < 300)


NEAR_MISSES = [
    window_and_first_token,
    every_other_token,
    relative_positions,
    one_layer_unmasked,
    masked_queries,
    softmax_over_queries,
]
NEAR_MISSES += [scaled_past_40_tokens, unknown_activation, mean_over_padding_too, last_row]
UNDERSTOOD = [causal, local_window, uneven_window, masked_sum, no_layer_masked, gives_attention_weights]


@pytest.mark.parametrize("change", [*NEAR_MISSES, *UNDERSTOOD])
def test_only_what_is_understood_is_rewritten(change, tmp_path, monkeypatch):
    edit = Editor()
    change(edit)
    encoder = beside_stock(save(tmp_path, edit.model), monkeypatch)
    assert encoder.is_tuned == is_whole(encoder) == (change not in NEAR_MISSES), encoder.tuning_reason


def fused_bert(lengths, **attributes):
    """One layer, as ONNX Runtime's optimiser writes it."""
    random, microsoft = np.random.default_rng(0), {"domain": "com.microsoft"}
    shapes = {"words": (len(VOCABULARY), WIDTH), "places": (80, WIDTH), "gain": WIDTH, "shift": WIDTH}
    shapes |= {"qkv": (WIDTH, 3 * WIDTH), "bias": 3 * WIDTH}
    tensors = [numpy_helper.from_array(random.normal(0, 0.5, size).astype("f"), name) for name, size in shapes.items()]
    embedding = ["input_ids", "", "words", "places", "", "gain", "shift", "attention_mask"]
    attention = ["x", "qkv", "bias", "lengths" if lengths else "attention_mask"]
    nodes = [
        helper.make_node("EmbedLayerNormalization", embedding, ["x", "lengths"], **microsoft),
        helper.make_node("Attention", attention, ["mixed"], num_heads=2, **attributes, **microsoft),
        helper.make_node("SkipLayerNormalization", ["mixed", "x", "gain", "shift"], ["last_hidden_state"], **microsoft),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, ["b", "s"]) for name in embedding[::7]]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["b", "s", WIDTH])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        helper.make_graph(nodes, "bert", inputs, [output], tensors), opset_imports=opsets, ir_version=9
    )


@pytest.mark.parametrize(
    ("lengths", "attributes", "whole"),
    [
        (True, {}, True),
        (False, {"scale": 0.3}, True),
        (False, {"unidirectional": 1}, False),
        (False, {"mask_filter_value": -1.0}, False),
    ],
)
def test_fused_attention(lengths, attributes, whole, tmp_path, monkeypatch):
    encoder = beside_stock(save(tmp_path, fused_bert(lengths, **attributes)), monkeypatch)
    assert is_whole(encoder) == whole, encoder.tuning_reason


@pytest.mark.parametrize("mask", ["lengths", "attention_mask"])
def test_multi_head_attention_with_padding(mask, tmp_path, monkeypatch):
    """The optimiser writes this if it is asked for `use_multi_head_attention`."""
    model = fused_bert(lengths=False)
    text = """packed = MatMul(x, qkv) q, k, v = Split<axis = -1>(packed)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, bias, mask)"""
    replace_node(model.graph, model.graph.node[1], text, y="mixed", mask=mask)
    encoder = beside_stock(save(tmp_path, model), monkeypatch)
    assert is_whole(encoder), encoder.tuning_reason
