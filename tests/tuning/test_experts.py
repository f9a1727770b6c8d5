"""Mixtures of experts on the tuned path give ONNX Runtime's logits, and the same bits in any batch."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from ortgen import ModelError
from ortgen.api.model import Model
from support.experts import CLAMPED, Mixture, with_experts
from support.generation import random_tokens
from support.hooks import new_sequence, raw_forward
from support.plain_ort import PlainOrt, skip_on_old_runtime
from support.raw import all_logits, feed

TOKENS = random_tokens(40)
FORMS = {
    "float": Mixture(inner=21),
    "not normalised": Mixture(attributes={"normalize_routing_weights": 0}),
    "clamped": Mixture(inner=40, biases=True, attributes=CLAMPED),
    "sigmoid router": Mixture(sigmoid=True),
    "shared expert": Mixture(shared=True),
    "int4": Mixture(4),
    "int4 clamped": Mixture(4, biases=True, attributes=CLAMPED),
    "int4 zero points": Mixture(4, zero_points=True, attributes={"accuracy_level": 4}),
    "int4 by row": Mixture(4, block=0),
    "int8": Mixture(8, block=64, inner=128, biases=True),
    "int8 zero points": Mixture(8, zero_points=True, sigmoid=True),
}
OLD_RUNTIME_FAULTS = {
    "int4 zero points": "refuses QMoE's accuracy_level",
    "int8": "takes rows of a single block for rows without blocks",
    "int8 zero points": "does not round these activations to 8 bits, as 1.32 and ortgen do",
}


def load_whole(folder, threads=1):
    model = Model(folder, threads=threads)
    assert "every layer runs on" in model.info.reason
    return model


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_stock_logits(tiny_fp32, tmp_path, name):
    folder = with_experts(tiny_fp32, tmp_path / "model", FORMS[name], external="zero points" not in name)
    found = all_logits(load_whole(folder), TOKENS)
    skip_on_old_runtime(OLD_RUNTIME_FAULTS.get(name))
    error = relative_error(found, PlainOrt(folder).logits(TOKENS))
    assert error < (2e-5 if FORMS[name].bits == 32 else 0.04)


@pytest.mark.parametrize("fusion", [1, 2])
def test_geglu(tiny_fp32, tmp_path, fusion):
    form = Mixture(attributes={"activation_type": "geglu", "swiglu_fusion": fusion})
    model = load_whole(with_experts(tiny_fp32, tmp_path / "model", form))
    plain = PlainOrt(with_experts(tiny_fp32, tmp_path / "plain", replace(form, spelled_out=True)))
    assert relative_error(all_logits(model, TOKENS), plain.logits(TOKENS)) < 2e-5


@pytest.mark.parametrize("name", ["clamped", "int4", "int8 zero points"])
def test_logits_do_not_depend_on_the_batch(tiny_fp32, tmp_path, name):
    folder = with_experts(tiny_fp32, tmp_path / "model", FORMS[name], last=True)
    expected, model = all_logits(load_whole(folder), TOKENS, 1), load_whole(folder, threads=3)
    assert np.array_equal(all_logits(model, TOKENS, 7), expected)
    # More rows than are worked on at once, with ours across the boundary.
    others = [(new_sequence(model), random_tokens(50, seed)) for seed in range(20)]
    assert np.array_equal(feed(model, *others, (new_sequence(model), TOKENS))[-len(TOKENS) :], expected)
    last = raw_forward(model, [(new_sequence(model), [4, 5], 0), (new_sequence(model), TOKENS, 2)])
    assert np.array_equal(np.reshape(last, (2, -1)), expected[-2:])


def edit(folder, change):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    change(model.graph)
    onnx.save(model, folder / "model.onnx")
    return folder


def test_quantised_experts_are_tuned_in_a_graph_that_is_not_whole(tiny_fp32, tmp_path):
    def add_softsign(graph):
        graph.node[-1].output[0] = "unsquashed"
        graph.node.append(onnx.helper.make_node("Softsign", ["unsquashed"], ["logits"]))

    folder = edit(with_experts(tiny_fp32, tmp_path / "model", Mixture(4, sigmoid=True)), add_softsign)
    model = Model(folder, threads=1)
    assert "in part (21 quantised products" in model.info.reason
    assert relative_error(all_logits(model, TOKENS), PlainOrt(folder).logits(TOKENS)) < 0.04


def test_a_router_that_chooses_otherwise_stays_with_onnx_runtime(tiny_fp32, tmp_path):
    def choose_the_worst(graph):
        top = next(node for node in graph.node if node.op_type == "TopK")
        top.attribute.append(onnx.helper.make_attribute("largest", 0))

    folder = edit(with_experts(tiny_fp32, tmp_path / "model", Mixture(sigmoid=True)), choose_the_worst)
    model = Model(folder, threads=1)
    assert "every layer" not in model.info.reason
    assert relative_error(all_logits(model, TOKENS), PlainOrt(folder).logits(TOKENS)) < 2e-5


def test_choosing_more_experts_than_there_are_is_an_error(tiny_fp32, tmp_path):
    with pytest.raises(ModelError, match="chooses 8 of 7 experts"):
        Model(with_experts(tiny_fp32, tmp_path / "model", Mixture(attributes={"k": 8})), threads=1)
