"""The part of ONNX's file format that loading reads, as protobuf classes.

Importing the onnx package takes several times as long as loading a small model. Protobuf keeps the fields that are not
listed here, and writes them back. To read another field, add it.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# Each field is "name number type", followed by "repeated", "packed" or "oneof" if it is so.
MESSAGES = {
    "ModelProto": [
        "ir_version 1 int64",
        "graph 7 GraphProto",
        "opset_import 8 OperatorSetIdProto repeated",
        "functions 25 FunctionProto repeated",
    ],
    "OperatorSetIdProto": ["domain 1 string", "version 2 int64"],
    "FunctionProto": ["node 7 NodeProto repeated", "attribute_proto 11 AttributeProto repeated"],
    "GraphProto": [
        "node 1 NodeProto repeated",
        "name 2 string",
        "initializer 5 TensorProto repeated",
        "input 11 ValueInfoProto repeated",
        "output 12 ValueInfoProto repeated",
        "value_info 13 ValueInfoProto repeated",
        "sparse_initializer 15 SparseTensorProto repeated",
    ],
    "NodeProto": [
        "input 1 string repeated",
        "output 2 string repeated",
        "name 3 string",
        "op_type 4 string",
        "attribute 5 AttributeProto repeated",
        "domain 7 string",
        "metadata_props 9 StringStringEntryProto repeated",
    ],
    "AttributeProto": [
        "name 1 string",
        "f 2 float",
        "i 3 int64",
        "s 4 bytes",
        "t 5 TensorProto",
        "g 6 GraphProto",
        "floats 7 float repeated",
        "ints 8 int64 repeated",
        "tensors 10 TensorProto repeated",
        "type 20 AttributeType",
        "sparse_tensor 22 SparseTensorProto",
    ],
    "TensorProto": [
        "dims 1 int64 repeated",
        "data_type 2 int32",
        "float_data 4 float packed",
        "int32_data 5 int32 packed",
        "int64_data 7 int64 packed",
        "name 8 string",
        "raw_data 9 bytes",
        "double_data 10 double packed",
        "external_data 13 StringStringEntryProto repeated",
        "data_location 14 DataLocation",
    ],
    "SparseTensorProto": ["values 1 TensorProto", "indices 2 TensorProto"],
    "StringStringEntryProto": ["key 1 string", "value 2 string"],
    "ValueInfoProto": ["name 1 string", "type 2 TypeProto"],
    "TypeProto": ["tensor_type 1 Tensor oneof"],
    "Tensor": ["elem_type 1 int32", "shape 2 TensorShapeProto"],
    "TensorShapeProto": ["dim 1 Dimension repeated"],
    "Dimension": ["dim_value 1 int64 oneof", "dim_param 2 string oneof"],
}
# The values count from 0. An enum that types a field must be complete, for us to read a file as ONNX Runtime does.
ENUMS = {
    "AttributeProto": {
        "AttributeType": "UNDEFINED FLOAT INT STRING TENSOR GRAPH FLOATS INTS STRINGS TENSORS GRAPHS SPARSE_TENSOR "
        "SPARSE_TENSORS TYPE_PROTO TYPE_PROTOS"
    },
    "TensorProto": {
        "DataType": "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64 "
        "COMPLEX64 COMPLEX128 BFLOAT16",
        "DataLocation": "DEFAULT EXTERNAL",
    },
}


def _describe_field(text: str) -> FieldDescriptorProto:
    name, number, kind, *flags = text.split()
    field = FieldDescriptorProto(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if flags in (["repeated"], ["packed"]) else field.LABEL_OPTIONAL
    if kind.islower():
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = field.TYPE_MESSAGE if kind in MESSAGES else field.TYPE_ENUM
        field.type_name = kind
    if flags == ["packed"]:
        field.options.packed = True
    if flags == ["oneof"]:
        field.oneof_index = 0
    return field


def _describe_file() -> FileDescriptorProto:
    file = FileDescriptorProto(name="onnx_subset.proto")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name, field=map(_describe_field, fields))
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="value")
        for enum_name, values in ENUMS.get(name, {}).items():
            enum = message.enum_type.add(name=enum_name)
            for number, value in enumerate(values.split()):
                enum.value.add(name=value, number=number)
    return file


_POOL = descriptor_pool.DescriptorPool()  # Our own, so that it cannot clash with the onnx package's.
_POOL.AddSerializedFile(_describe_file().SerializeToString())


def message_class(name: str) -> Any:
    """The class of one of MESSAGES."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
