"""What longer runs of the fuzzers have found."""

import shutil

import onnx
import pytest

import ortgen as og


@pytest.fixture
def load_edited(tiny_int4, tmp_path):
    """Loads the tiny model after `edit(graph)`."""

    def load(edit):
        folder = shutil.copytree(tiny_int4, tmp_path / "model")
        model = onnx.load(folder / "model.onnx", load_external_data=False)
        edit(model.graph)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return og.Model(folder, threads=1)

    return load


def first(graph, op_type):
    return next(node for node in graph.node if node.op_type == op_type)


def test_a_file_name_that_cannot_be_encoded(tiny_int4):
    with pytest.raises(og.ModelError, match="must be a file name"):
        og.Config(tiny_int4).overlay({"model": {"decoder": {"filename": "\ud800"}}})


def test_a_negative_dimension(load_edited):
    def edit(graph):
        weights = first(graph, "MatMulNBits").input[1]
        next(tensor for tensor in graph.initializer if tensor.name == weights).dims.append(-(2**63))

    with pytest.raises(og.ModelError, match="cannot read the tensor"):
        load_edited(edit)


@pytest.mark.parametrize(("name", "value"), [("rotary_interleaved", 3), ("do_rotary", 2), ("softcap", -1.0)])
def test_an_attention_attribute_out_of_range_is_left_to_onnx_runtime(load_edited, name, value):
    def edit(graph):
        attribute = next(item for item in first(graph, "GroupQueryAttention").attribute if item.name == name)
        attribute.CopyFrom(onnx.helper.make_attribute(name, value))

    assert "out of range" in load_edited(edit).info.reason


@pytest.mark.parametrize(("kind", "prefix"), [("json_schema", ""), ("lark_grammar", "start: %json ")])
def test_the_least_64_bit_integer_in_a_schema(tiny_int4, kind, prefix):
    params = og.GeneratorParams(og.Model(tiny_int4, threads=1))
    with pytest.raises(og.ArgumentError, match="the least integer"):
        params.set_guidance(kind, prefix + '{"enum": [-9223372036854775808]}')


def test_a_token_id_that_is_a_float(tiny_int4):
    config = og.Config(tiny_int4)
    config.overlay({"model": {"pad_token_id": -0.0}})
    with pytest.raises(og.ModelError, match="pad_token_id must be a 32-bit integer"):
        og.Tokenizer(config)
