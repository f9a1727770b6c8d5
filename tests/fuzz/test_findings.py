"""What longer runs of the fuzzers have found."""

import shutil

import onnx
import pytest

import ortgen as og
from support.encoders import make_encoder
from support.generation import start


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
    assert og.Tokenizer(config).pad_token_id == og.Model(config, threads=1).pad_token_id == 0
    config.overlay({"model": {"pad_token_id": 0.5}})
    for load in (og.Tokenizer, og.Model):
        with pytest.raises(og.ModelError, match=r"pad_token_id is 0\.5, but must be an integer"):
            load(config)


def test_a_cache_whose_size_in_bytes_overflows(load_edited):
    def edit(graph):
        for value in (*graph.input, *graph.output):
            if value.name in ("past_key_values.0.key", "present.0.key"):
                value.type.tensor_type.shape.dim[1].dim_value = 2**62

    with pytest.raises(og.ModelError, match="impossible shape"):
        load_edited(edit)


@pytest.mark.parametrize("shape", [(2**62, 4), (1, 2**31)])
def test_an_encoder_fixed_at_an_absurd_size(tmp_path, shape):
    with pytest.raises(og.ModelError, match="'input_ids' has the impossible shape"):
        og.Encoder(make_encoder(tmp_path, shape=shape), threads=1)


@pytest.mark.parametrize("where", ["function", "sparse value"])
def test_external_data_outside_the_folder_in_an_unusual_place(tiny_int4, tmp_path, where):
    folder = shutil.copytree(tiny_int4, tmp_path / "model")
    (tmp_path / "secret").write_bytes(bytes(4))
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="../secret")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    if where == "function":
        model.functions.add(node=[onnx.helper.make_node("Constant", [], ["leak"], value=tensor)])
    else:
        sparse = onnx.SparseTensorProto(values=tensor)
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["leak"], sparse_value=sparse))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(og.ModelError, match="secret, outside the model's folder"):
        og.Model(folder)


def test_one_output_named_for_both_keys_and_values(tiny_int4):
    config = og.Config(tiny_int4)
    config.overlay({"model": {"decoder": {"outputs": {"present_value_names": "present.%d.key"}}}})
    with pytest.raises(og.ModelError, match=r"'present\.0\.key' for two different tensors"):
        start(og.Model(config, threads=1, tuned=False), [5, 6])
