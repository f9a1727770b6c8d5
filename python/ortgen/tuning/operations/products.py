"""The operations that read a constant matrix: products and embeddings."""

from contextlib import suppress
from dataclasses import dataclass, replace

from ortgen.graph.graph import Constant
from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes, constant, constant_shape, describe, inputs
from ortgen.tuning.operations.base import ConstantRow, Input, Operation, Spelling, Translation
from ortgen.tuning.operations.rowwise import Norm


@dataclass(frozen=True)
class Matrix:
    """Where a matrix is, and its form. Equal matrices are packed once."""

    inputs: int
    outputs: int
    values: Constant
    transposed: bool = False  # Float weights are [inputs, outputs] unless this is set.
    bits: int = 32
    group_size: int = 0
    scales: Constant | None = None
    zero_points: Constant | None = None
    bfloat: bool = False  # 16 bits are float16 unless this is set.

    @property
    def quantised(self) -> bool:
        return self.bits < 16


@dataclass(frozen=True)
class Projection:
    matrix: Matrix
    bias: Constant | ConstantRow | None = None
    name: str = ""
    """The output of the node that it is exactly, by which adapters refer to it."""


@dataclass(frozen=True, eq=False)
class Linear(Operation):
    """activation(reads[0] @ main) * (reads[0] @ multiplier) + reads[1]"""

    main: Projection
    activation: str = ""
    multiplier: Projection | None = None
    norm: Norm | None = None
    """Applied to reads[0] first."""
    input_factors: ConstantRow | None = None
    """Each row is then multiplied by these."""
    with_next: bool = False
    """The next operation is a product of the same input, and runs this one too."""


@dataclass(frozen=True, eq=False)
class TiedEmbedding(Operation):
    """An embedding that is read from the packed matrix of the head."""

    table: Matrix


def read_product(found: Translation, node: NodeProto) -> None:
    """A product's matrix shows the width and type of its input, so it may read any tensor."""
    projection, source = replace(_projection(found, node), name=node.output[0]), node.input[0]
    if source not in found.operations:
        found.define(source, Input(projection.matrix.inputs, ()), rows=source)
    found.define(node.output[0], Linear(projection.matrix.outputs, (found.value(source),), projection))


def read_embedding(found: Translation, node: NodeProto) -> None:
    """An untied table stays with ONNX Runtime, which maps the file and touches only the rows that it needs."""
    table = embedding_table(found, node)
    tied = node.input[1] == found.interface.input_ids and table == _head(found)
    found.define(node.output[0], TiedEmbedding(table.inputs, (), table) if tied else Input(table.inputs, ()))


def _projection(found: Translation, node: NodeProto) -> Projection:
    if node.op_type == "MatMul":
        return Projection(_float_matrix(found, inputs(node, 2)[1]))
    _, values, scales, zero_points, group_index, bias = inputs(node, 6)
    if found.interface.on_device:
        form = attributes(node, K=0, N=0, bits=4, block_size=0, accuracy_level=0, weight_prepacked=0)
        return Projection(Matrix(form["K"], form["N"], constant(found.file, values), bits=form["bits"]))
    form = attributes(node, K=0, N=0, bits=4, block_size=0, accuracy_level=0)
    bits, group_size = form["bits"], form["block_size"]
    if bits not in (4, 8) or group_size < 32 or group_size % 32 or group_index or min(form["K"], form["N"]) < 1:
        raise Unsupported(f"{describe(node)} is not 4 or 8 bits in quantisation blocks of 32 or more")
    # The kernels round activations to int8, which level 4 allows. Beside 4-bit weights that error is negligible, so
    # there an unset level is taken as permission, also for the few matrices that such a model keeps at 8 bits.
    if form["accuracy_level"] != 4 and (form["accuracy_level"] or not (bits == 4 or found.is_mostly_4_bits)):
        raise Unsupported(f"{describe(node)} asks for float activations")
    factors, weights = found.floats(scales), constant(found.file, values, TensorProto.UINT8)
    offsets = constant(found.file, zero_points, TensorProto.UINT8) if zero_points else None
    matrix = Matrix(form["K"], form["N"], weights, False, bits, group_size, factors, offsets)
    return Projection(matrix, found.floats(bias) if bias else None)


def _float_matrix(found: Translation, name: str, *, transposed: bool = False) -> Matrix:
    """The constant called `name`, which may come through a Transpose."""
    if (node := found.file.graph.producer(name, "Transpose")) and attributes(node, perm=[1, 0])["perm"] == [1, 0]:
        name, transposed = node.input[0], not transposed
    return float_matrix(found.floats(name), transposed=transposed)


def float_matrix(values: Constant, *, transposed: bool) -> Matrix:
    dims = values.proto.dims
    if len(dims) != 2 or min(dims) < 1:
        raise Unsupported(f"{values.proto.name!r} is not a matrix")
    kind = values.proto.data_type
    bits = 32 if kind == TensorProto.FLOAT else 16
    return Matrix(dims[transposed], dims[not transposed], values, transposed, bits, bfloat=kind == TensorProto.BFLOAT16)


def embedding_table(found: Translation, node: NodeProto) -> Matrix:
    """An embedding table, as the matrix that would compute logits from it."""
    if node.op_type == "Gather":
        if attributes(node, axis=0)["axis"] != 0:
            raise Unsupported(f"{describe(node)} does not gather rows")
        return _float_matrix(found, node.input[0], transposed=True)
    file = found.file
    values, _, scales, zero_points = (file.graph.source(name, "Reshape") for name in inputs(node, 4))
    form = attributes(node, bits=4, block_size=128, gather_axis=0, quantize_axis=1)
    factors, shape = found.floats(scales), constant_shape(file, node.input[0])
    if (form["gather_axis"], form["quantize_axis"], len(shape)) != (0, 1, 2) or form["bits"] not in (4, 8):
        raise Unsupported(f"{describe(node)} does not gather quantised rows")
    weights, offsets = constant(file, values), constant(file, zero_points) if zero_points else None
    width = shape[1] * 8 // form["bits"] if weights.proto.data_type == TensorProto.UINT8 else shape[1]
    return Matrix(width, shape[0], weights, False, form["bits"], form["block_size"], factors, offsets)


def _head(found: Translation) -> Matrix | None:
    last = next((node for node in reversed(found.file.graph.nodes) if node.op_type in SPELLINGS), None)
    with suppress(Unsupported):
        return _projection(found, last).matrix if last else None
    return None


SPELLINGS: dict[str, Spelling] = dict.fromkeys(("MatMul", "MatMulNBits"), read_product)
