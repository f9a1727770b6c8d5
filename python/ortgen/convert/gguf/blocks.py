"""GGUF's number formats. The package knows their bit layouts; this knows which are MatMulNBits in another order."""

from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ortgen._errors import ModelError
from ortgen.convert.arrays import Floats, strips
from ortgen.convert.gguf.file import TensorInfo
from ortgen.convert.quantize import BLOCK, Quantized, pack
from ortgen.convert.stored import read_array

FLOAT_TYPES: dict[str, DTypeLike] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class _Exact(NamedTuple):
    """A format whose weights are small whole numbers times one scale for each block."""

    bits: int  # that hold those numbers
    scale: slice = slice(0, 2)  # its bytes in a block
    one: bytes = np.float16(1).tobytes()  # the scale at which the weights are the numbers themselves


EXACT_TYPES = {
    "Q4_0": _Exact(4),
    "Q5_0": _Exact(8),
    "Q8_0": _Exact(8),
    "IQ4_NL": _Exact(8),
    "TQ1_0": _Exact(4, slice(-2, None)),
    "TQ2_0": _Exact(4, slice(-2, None)),
    "MXFP4": _Exact(8, slice(0, 1), bytes([128])),  # The byte is an exponent.
}


def read_floats(tensor: TensorInfo, rows: NDArray[np.intp]) -> NDArray[Any]:
    """[rows, columns], in the stored type or else float32."""
    data = _read_rows(tensor, rows)
    if tensor.type.name in FLOAT_TYPES:
        return data.view(FLOAT_TYPES[tensor.type.name])
    try:
        return gguf.dequantize(data, tensor.type)
    except NotImplementedError:
        raise ModelError(f"{tensor.path}: {tensor.name} is {tensor.type.name}, which gguf cannot read") from None


def repack(tensor: TensorInfo, rows: NDArray[np.intp]) -> Quantized:
    """These rows of a tensor of one of EXACT_TYPES, with no weight changed."""
    form, columns = EXACT_TYPES[tensor.type.name], tensor.shape[-1]
    weights, size = gguf.GGML_QUANT_SIZES[tensor.type]
    codes = np.empty((len(rows), columns // BLOCK, BLOCK * form.bits // 8), np.uint8)
    scales = np.empty(codes.shape[:2], np.float32)
    data = _read_rows(tensor, rows)
    for part in strips(codes):
        blocks = data[part].reshape(-1, columns // weights, size)
        scales[part] = _scales(blocks[..., form.scale]).repeat(weights // BLOCK, axis=1)
        blocks[..., form.scale] = np.frombuffer(form.one, np.uint8)
        levels = gguf.dequantize(blocks.reshape(1, -1), tensor.type)  # One long row is the fastest.
        codes[part] = pack(levels.reshape(len(blocks), -1, BLOCK), form.bits)
    return Quantized(codes, scales, form.bits, columns)


def _scales(stored: NDArray[np.uint8]) -> Floats:
    if stored.shape[-1] == 1:
        return np.ldexp(np.float32(1), stored[..., 0].astype(np.int32) - 128)
    return np.ascontiguousarray(stored).view(np.float16)[..., 0].astype(np.float32)


def _read_rows(tensor: TensorInfo, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
    first, count = int(rows.min()), int(np.ptp(rows)) + 1
    offset, index = tensor.offset + first * tensor.row_bytes, (slice(None), slice(*tensor.part)) if tensor.part else ()
    data = read_array(tensor.path, offset, np.uint8, (count, tensor.row_bytes), index)
    return data if count == len(rows) and (np.diff(rows) == 1).all() else data[rows - first]
