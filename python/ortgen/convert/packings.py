"""How GPTQ, AWQ, FP8 and compressed-tensors checkpoints spread a matrix over several tensors."""

from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ortgen._errors import ModelError
from ortgen.config.settings import Settings
from ortgen.convert.arrays import Floats
from ortgen.convert.grids import Grid, unpack_bits
from ortgen.convert.quantization_config import Quantization, read_quantization
from ortgen.convert.quantize import Quantized
from ortgen.convert.safetensors_files import FLOAT_TYPES, SafetensorsFiles
from ortgen.convert.stored import Index
from ortgen.sources.folder import ModelFolder

_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # where in a word each of eight neighbouring outputs is
_FP8_TYPES = ("F8_E4M3", "F8_E5M2")


class PackedTensors:
    """The `Tensors` of safetensors files, in which a quantised matrix goes by the name MODULE.weight."""

    def __init__(self, folder: ModelFolder) -> None:
        self._files = SafetensorsFiles(folder)
        self.listing = self._files.listing
        config = Settings.read(folder, "config.json", optional=True)
        self._quantization = read_quantization(config) or read_quantization(config.section("text_config"))

    def __contains__(self, name: str) -> bool:
        module, _, kind = name.rpartition(".")
        entries = self._files.entries
        if kind == "weight":
            return any(f"{module}.{part}" in entries for part in ("weight", "qweight", "weight_packed"))
        if kind == "bias" and name in entries and f"{module}.qweight" in entries:
            return bool(self._files.floats(name).any())  # AutoGPTQ saves zeros for a layer that has no bias.
        return name in entries

    def __len__(self) -> int:
        return len(self._files.entries)

    def shape(self, name: str) -> tuple[int, ...]:
        grid = None if name in self._files.entries else self._grid(name)
        return grid.shape if grid else self._files.entries[name].shape

    def raw(self, name: str, index: Index) -> NDArray[Any]:
        return self._files.read(name, index=index)

    def floats(self, name: str, index: Index) -> NDArray[Any]:
        grid = self._grid(name)
        return grid.floats()[index] if grid else self._files.floats(name, index)

    def quantized(self, name: str) -> Quantized | None:
        grid = self._grid(name)
        return grid.quantized() if grid else None

    def _grid(self, name: str) -> Grid | None:
        entry = self._files.entries.get(name)
        if entry and (entry.type in FLOAT_TYPES or not (self._quantization and name.endswith(".weight"))):
            return None
        if self._quantization is None:
            raise ModelError(f"{self.listing}: {name} is quantised, but config.json has no quantization_config")
        return _Module(self._files, name.removesuffix(".weight"), self._quantization).grid()


class _Module:
    """The tensors of one quantised matrix."""

    def __init__(self, files: SafetensorsFiles, name: str, quantization: Quantization) -> None:
        self._files, self._name, self._quantization = files, name, quantization
        self._where = f"{files.listing}: {name}"

    def grid(self) -> Grid:
        if self._type("qweight"):
            if self._quantization.method not in ("awq", "gptq", "gptq_v2"):
                self._refuse(f"has a qweight, which {self._quantization.method} does not write")
            return self._awq() if self._quantization.method == "awq" else self._gptq()
        if packed := self._type("weight_packed"):
            return self._fp4() if packed == "U8" else self._packed_integers()
        return self._fp8() if self._type("weight") in _FP8_TYPES else self._integers()

    def _gptq(self) -> Grid:
        """Words hold consecutive inputs of one output; the zeros' words, consecutive outputs."""
        words, zero_words = self._matrix("qweight", "I32"), self._matrix("qzeros", "I32")
        scales, outputs = self._matrix("scales", *FLOAT_TYPES).astype(np.float32).T, words.shape[1]
        bits = zero_words.shape[1] * 32 // outputs
        if not 2 <= bits <= 8 or outputs * bits != zero_words.shape[1] * 32:
            self._refuse("has qzeros that do not fit its qweight")
        if self._quantization.method == "gptq_v2":
            zeros = unpack_bits(zero_words, bits)
        elif 32 % bits:  # The first version stores each zero less one.
            zeros = (unpack_bits(zero_words, bits) + 1) & (1 << bits) - 1
        else:  # Its writers subtract from whole words, so a zero of 0 has borrowed from its neighbour.
            zeros = unpack_bits(zero_words.view(np.uint32) + np.uint32(0xFFFFFFFF // ((1 << bits) - 1)), bits)
        return self._assemble(f"GPTQ int{bits}", unpack_bits(words.T, bits), scales, bits, zeros.T, "g_idx")

    def _awq(self) -> Grid:
        """Words hold eight outputs of one input, interleaved."""
        levels, zeros = (
            unpack_bits(words, 4).reshape(-1, 8).take(_AWQ_ORDER, axis=1).reshape(len(words), -1).T
            for words in (self._matrix("qweight", "I32"), self._matrix("qzeros", "I32"))
        )
        return self._assemble("AWQ int4", levels, self._matrix("scales", *FLOAT_TYPES).astype(np.float32).T, 4, zeros)

    def _packed_integers(self) -> Grid:
        words, shape = self._matrix("weight_packed", "I32"), self._read("weight_shape", "I32", "I64").reshape(-1)
        columns = int(shape[1]) if len(shape) == 2 and shape[0] == len(words) else 0
        widths = [bits for bits in self._quantization.bits if -(-columns * bits // 32) == words.shape[1]]
        if len(widths) != 1:
            self._refuse("has a weight_packed that does not fit its weight_shape and the config's num_bits")
        bits, zeros = widths[0], None
        if self._type("weight_zero_point") == "I32":
            zeros = unpack_bits(self._matrix("weight_zero_point", "I32").T, bits).T[: len(words)]
        elif self._type("weight_zero_point"):
            zeros = self._unsigned("weight_zero_point", bits)
        return self._assemble(f"int{bits}", unpack_bits(words, bits)[:, :columns], self._scales(), bits, zeros)

    def _integers(self) -> Grid:
        """A byte for each weight, although the config may use fewer of its bits."""
        levels = self._matrix("weight", "I8")
        bits = 4 if levels.min() >= -8 and levels.max() < 8 and self._quantization.bits == {4} else 8
        zeros = self._unsigned("weight_zero_point", bits) if self._type("weight_zero_point") else None
        return self._assemble(
            f"int{bits}", levels.view(np.uint8) + np.uint8(1 << bits - 1), self._scales(), bits, zeros
        )

    def _fp8(self) -> Grid:
        weights = self._matrix("weight", *_FP8_TYPES)
        return self._assemble("FP8", weights.view(np.uint8), self._scales(), values=_values(weights.dtype, 8))

    def _fp4(self) -> Grid:
        levels, scales = unpack_bits(self._matrix("weight_packed", "U8"), 4), self._scales()
        if is_nvidia := bool(self._type("weight_global_scale")):
            if (divisor := self._read("weight_global_scale", *FLOAT_TYPES)).size != 1 or not divisor.any():
                self._refuse("must have one weight_global_scale, which is not 0")
            scales /= np.float32(divisor.item())
        return self._assemble(
            "NVFP4" if is_nvidia else "MXFP4", levels, scales, values=_values(ml_dtypes.float4_e2m1fn, 4)
        )

    def _scales(self) -> Floats:
        """Both names hold what the weights are multiplied by. Bytes are powers of two."""
        part = "weight_scale_inv" if self._type("weight_scale_inv") else "weight_scale"
        scales = self._read(part, *FLOAT_TYPES, *_FP8_TYPES, "F8_E8M0", "U8")
        return (scales.view(ml_dtypes.float8_e8m0fnu) if scales.dtype == np.uint8 else scales).astype(np.float32)

    def _unsigned(self, part: str, bits: int) -> NDArray[np.uint8]:
        return self._read(part, "I8").view(np.uint8) + np.uint8(1 << bits - 1)

    def _assemble(
        self,
        name: str,
        levels: NDArray[np.uint8],
        scales: Floats,
        bits: int = 8,
        zeros: NDArray[np.uint8] | None = None,
        index: str = "weight_g_idx",
        values: Floats | None = None,
    ) -> Grid:
        """`scales` has one value for the tensor, for each row, for each group in a row, or for each tile."""
        if scales.ndim > 2 or not scales.size or (zeros is not None and zeros.size != scales.size):
            self._refuse("has scales or zeros of the wrong shape")
        scales = scales if scales.ndim == 2 else scales.reshape(-1, 1)
        rows = self._spread(len(levels), len(scales), self._quantization.group_rows)
        if self._type(index):
            groups = self._read(index, "I32", "I64")
            if groups.shape != levels.shape[1:] or groups.min() < 0 or groups.max() >= scales.shape[1]:
                self._refuse(f"has a {index} that does not give each column one of its groups")
        else:
            groups = self._spread(levels.shape[1], scales.shape[1], self._quantization.group_columns)
        zeros = None if zeros is None else zeros.reshape(scales.shape)[rows]
        return Grid(name, self._where, np.ascontiguousarray(levels), scales[rows], groups, bits, zeros, values)

    def _spread(self, length: int, count: int, sizes: frozenset[int]) -> NDArray[np.intp]:
        """Which of `count` scales serves each of `length` rows or columns. The last group may be short."""
        fitting = [size for size in (length, 1, *sorted(sizes)) if -(-length // size) == count]
        if not fitting:
            self._refuse(f"has {count} scales for {length} weights, which fits no group size of the config's")
        return np.arange(length) // min(fitting, key=lambda size: length % size != 0)

    def _type(self, part: str) -> str | None:
        entry = self._files.entries.get(f"{self._name}.{part}")
        return entry.type if entry else None

    def _read(self, part: str, *types: str) -> NDArray[Any]:
        return self._files.read(f"{self._name}.{part}", types)

    def _matrix(self, part: str, *types: str) -> NDArray[Any]:
        tensor = self._read(part, *types)
        if tensor.ndim != 2 or not tensor.size:
            self._refuse(f"has a {part} of the shape {list(tensor.shape)}, which is not a matrix")
        return tensor

    def _refuse(self, reason: str) -> NoReturn:
        raise ModelError(f"{self._where} {reason}")


def _values(dtype: DTypeLike, bits: int) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << bits, dtype=np.uint8).view(dtype).astype(np.float32)
