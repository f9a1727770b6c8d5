"""Our table of ONNX's messages agrees with the onnx package's, and loses nothing that it does not list."""

import subprocess
import sys

import onnx
import pytest

from ortgen.graph.onnx_messages import ModelProto
from ortgen.graph.onnx_schema import ENUMS, MESSAGES, message_class
from support import exports

NESTED = {"Tensor": onnx.TypeProto.Tensor, "Dimension": onnx.TensorShapeProto.Dimension}


def descriptors(name):
    return message_class(name).DESCRIPTOR, (NESTED.get(name) or getattr(onnx, name)).DESCRIPTOR


def form(field):
    target = field.message_type or field.enum_type
    kind = (field.type, target and target.name)
    return field.number, kind, field.has_presence, field.is_packed, field.containing_oneof is None


@pytest.mark.parametrize("name", MESSAGES)
def test_fields(name):
    ours, theirs = descriptors(name)
    assert len(ours.fields) == len(MESSAGES[name])
    for field in ours.fields:
        assert form(field) == form(theirs.fields_by_name[field.name])


@pytest.mark.parametrize(("name", "enum"), [(name, enum) for name in ENUMS for enum in ENUMS[name]])
def test_enums(name, enum):
    ours, theirs = (
        {(value.name, value.number) for value in message.enum_types_by_name[enum].values}
        for message in descriptors(name)
    )
    assert ours <= theirs if enum == "DataType" else ours == theirs  # No field has DataType as its type.


def test_a_model_survives_a_round_trip(tmp_path):
    exports.write_export(tmp_path, "merged")
    original = onnx.load(tmp_path / "model.onnx")
    original.doc_string = original.graph.node[0].doc_string = "not in our table"
    assert onnx.load_from_string(ModelProto.FromString(original.SerializeToString()).SerializeToString()) == original


def test_loading_does_not_import_onnx(tiny_int4):
    script = "import sys, ortgen; assert ortgen.Model(sys.argv[1], threads=1).info.tuned; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tiny_int4], text=True) == "False\n"
