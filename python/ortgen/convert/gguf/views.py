"""A matrix of a GGUF file, rearranged without being read. Quantisation blocks lie along rows, so rows move freely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats
from ortgen.convert.gguf.blocks import EXACT_TYPES, FLOAT_TYPES, read_floats, repack
from ortgen.convert.gguf.file import TensorInfo
from ortgen.convert.quantize import BLOCK, Quantized, stack_rows
from ortgen.convert.stored import StoredMatrix, require_finite


@dataclass
class View(StoredMatrix):
    """Indexing it picks rows, along any axis but the last."""

    sources: tuple[TensorInfo, ...]
    rows: NDArray[np.intp]  # [leading axes], counted through all the sources in turn
    columns: NDArray[np.intp] | None = None  # their order, if it is not the file's
    transposed: bool = False  # transformers has the last two axes the other way round

    def __post_init__(self) -> None:
        self.shape = (*self.rows.shape, self.sources[0].shape[-1])
        self.format = " with ".join(sorted({source.type.name for source in self.sources}))
        self.where = f"{self.sources[0].path}: {self.sources[0].name}"

    def __getitem__(self, index: Any) -> "View":
        return replace(self, rows=self.rows[index])

    @property
    def is_quantized(self) -> bool:
        return any(source.type.name not in FLOAT_TYPES for source in self.sources)

    def floats(self) -> NDArray[Any]:
        """Floats keep their stored type."""
        if self.format not in FLOAT_TYPES:
            return super().floats()
        return require_finite(self._floats(slice(None)), self.where).reshape(self.shape)

    def column_floats(self, columns: slice) -> NDArray[Any]:
        """`floats()[..., columns]`. Gemma 4 keeps the embeddings of all its layers side by side, in one vast matrix."""
        start, stop, step = columns.indices(self.shape[-1])
        if len(self.sources) > 1 or self.columns is not None or step != 1:
            return self.floats()[..., columns]
        blocks, within = self.sources[0].narrowed(start, stop)
        return StoredMatrix.floats(replace(self, sources=(blocks,)))[..., within]

    def _floats(self, rows: slice) -> Floats:
        wanted = self.rows.reshape(-1)[rows]
        parts = [(places, read_floats(source, own)) for source, places, own in self._by_source(wanted)]
        values = parts[0][1]
        if len(parts) > 1:
            values = np.empty((len(wanted), self.shape[-1]), FLOAT_TYPES.get(self.format, np.float32))
            for places, part in parts:
                values[places] = part
        return values if self.columns is None else values.take(self.columns, axis=1)

    def _repacked(self) -> Quantized | None:
        if any(source.type.name not in EXACT_TYPES for source in self.sources):
            return None
        found = list(self._by_source(self.rows.reshape(-1)))
        matrix = stack_rows([repack(source, own) for source, _, own in found])
        if matrix is not None and len(found) > 1:
            matrix = matrix[np.argsort(np.concatenate([places for _, places, _ in found]))]
        if matrix is None or self.columns is None:
            return matrix
        blocks = self.columns.reshape(-1, BLOCK) // BLOCK
        if (blocks != blocks[:, :1]).any():
            return None
        return replace(matrix, codes=matrix.codes[:, blocks[:, 0]], scales=matrix.scales[:, blocks[:, 0]])

    def _by_source(self, rows: NDArray[np.intp]) -> Iterator[tuple[TensorInfo, NDArray[np.intp], NDArray[np.intp]]]:
        """For each source: which of `rows` it holds, and their numbers in it."""
        start = 0
        for source in self.sources:
            if len(places := np.flatnonzero((rows >= start) & (rows < start + source.rows))):
                yield source, places, rows[places] - start
            start += source.rows


Tensor = View | NDArray[Any]
"""Vectors and convolution kernels are small, and are read at once."""


def open_tensor(info: TensorInfo) -> Tensor:
    """A whole tensor."""
    view = View((info,), np.arange(info.rows).reshape(info.shape[:-1]))
    is_small = len(info.shape) == 1 or info.name.endswith((".bias", "conv.weight", "conv1d.weight"))
    return view.floats().astype(np.float32) if is_small else view


def join(parts: Sequence[Tensor], axis: int) -> Tensor:
    """np.concatenate"""
    views = [part for part in parts if isinstance(part, View)]
    if not views:
        return np.concatenate(parts, axis)  # type: ignore[arg-type]
    if len(views) < len(parts) or len({view.shape[-1] for view in views}) > 1:
        raise ValueError("tensors that belong together differ in width")
    sources = tuple(source for view in views for source in view.sources)
    starts = np.cumsum([0, *(sum(source.rows for source in view.sources) for view in views[:-1])])
    return View(sources, np.concatenate([view.rows + start for view, start in zip(views, starts, strict=True)], axis))
