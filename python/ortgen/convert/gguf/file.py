"""The header of a GGUF file, or of the parts of a split one: its metadata, and where each tensor is."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ortgen._errors import ModelError
from ortgen.config.settings import Settings
from ortgen.sources.files import reject_lfs_pointer, unreadable
from ortgen.sources.gguf_names import MAGIC, parts_of

_LONGEST_ARRAY = 1 << 22  # Several times any list of tokens or merges.


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's place. It is stored as `rows` runs of `row_bytes`, of which it may be only a part."""

    name: str
    path: Path
    offset: int
    type: gguf.GGMLQuantizationType
    shape: tuple[int, ...]  # the outermost axis first
    rows: int
    row_bytes: int
    part: tuple[int, int] | None = None  # its bytes in each row

    def narrowed(self, start: int, stop: int) -> tuple["TensorInfo", slice]:
        """The quantisation blocks that hold these columns, and where the columns are in them."""
        weights, size = gguf.GGML_QUANT_SIZES[self.type]
        first, end = start // weights, -(-stop // weights)
        blocks = replace(self, shape=(*self.shape[:-1], (end - first) * weights), part=(first * size, end * size))
        return blocks, slice(start - first * weights, stop - first * weights)


class GgufFile:
    """`path` may be any part of a split file."""

    def __init__(self, path: Path) -> None:
        self.path, *others = (path.with_name(name) for name in parts_of(path.name))
        values, self.tensors = _read_header(self.path)
        self.metadata = Settings(values, self.path)
        if (parts := self.metadata.count("split.count", 0, least=0)) > 1 + len(others):
            self.refuse(f"it is one of {parts} parts, whose names must end as in -00001-of-{parts:05}.gguf")
        for other in others:
            self.tensors |= _read_header(other)[1]

    def section(self, prefix: str) -> Settings:
        """The metadata under `prefix`, by the rest of their keys."""
        values, start = self.metadata.values, f"{prefix}."
        return Settings({key.removeprefix(start): values[key] for key in values if key.startswith(start)}, self.path)

    def refuse(self, reason: str) -> NoReturn:
        """Raise a ModelError that names the file."""
        self.metadata.refuse(reason)


class _Reader(gguf.GGUFReader):
    """The package's reader follows a damaged length past the end of the file, and is slow over a large vocabulary."""

    def _get(self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        return np.ndarray(int(count), dtype, self.data.base, int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if int(raw_type) == gguf.GGUFValueType.ARRAY and self._get(orig_offs + 4, np.uint64)[0] > _LONGEST_ARRAY:
            raise ValueError(f"a list in its metadata is longer than {_LONGEST_ARRAY}")
        return super()._get_field_parts(orig_offs, int(raw_type))


def _read_header(path: Path) -> tuple[dict[str, Any], dict[str, TensorInfo]]:
    try:
        with path.open("rb") as file:
            reject_lfs_pointer(start := file.read(64), path)
        if not start.startswith(MAGIC):
            raise ModelError(f"{path} is not a GGUF file: it starts with {start[:16]!r}")
        with np.errstate(all="raise"):
            reader = _Reader(path)
        values = {key: field.contents() for key, field in reader.fields.items()}
        return values, {tensor.name: _describe(tensor, path) for tensor in reader.tensors}
    except ModelError:
        raise
    except OSError as error:
        raise unreadable(path, error) from None
    except TypeError:  # NumPy's, for a buffer that is too small.
        raise ModelError(f"{path} is damaged or incomplete: it ends too soon; fetch it again") from None
    except (ArithmeticError, LookupError, RecursionError, ValueError) as error:
        raise ModelError(f"{path} is damaged, or too new for the installed gguf package: {error}") from None


def _describe(tensor: gguf.ReaderTensor, path: Path) -> TensorInfo:
    shape = tuple(reversed(tensor.shape.tolist()))
    rows = tensor.n_elements // shape[-1]
    return TensorInfo(tensor.name, path, tensor.data_offset, tensor.tensor_type, shape, rows, tensor.n_bytes // rows)
