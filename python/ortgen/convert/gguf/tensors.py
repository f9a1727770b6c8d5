"""A GGUF file's tensors, by the names and in the layouts that transformers gives them."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.gguf.architectures import GgufArchitecture
from ortgen.convert.gguf.file import GgufFile
from ortgen.convert.gguf.layouts import Config, Layer
from ortgen.convert.gguf.views import Tensor, View, open_tensor
from ortgen.convert.quantize import Quantized
from ortgen.convert.stored import Index

_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.(.+)", re.ASCII)
# The config holds these.
_NOT_WEIGHTS = re.compile(r"rope_(freqs|factors_long|factors_short)\.weight")


class GgufTensors:
    """Implements `Tensors`. A tensor that has no place in the family is refused, as it would change the answers."""

    def __init__(self, file: GgufFile, architecture: GgufArchitecture, config: Config, blocks: int) -> None:
        self.listing = file.path
        self._tensors: dict[str, Tensor] = {}
        layers: defaultdict[int | None, Layer] = defaultdict(dict)
        for name, info in file.tensors.items():
            match = _IN_LAYER.fullmatch(name)
            index, own = (int(match[1]), match[2]) if match else (None, name)
            is_predictor = index is not None and config["num_hidden_layers"] <= index < blocks
            if not is_predictor and not _NOT_WEIGHTS.fullmatch(own):
                layers[index][own] = open_tensor(info)
        for index, layer in layers.items():
            where = "" if index is None else f"blk.{index}."
            try:
                with np.errstate(all="raise"):
                    for step in architecture.steps:
                        step(layer, config)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                file.refuse(f"the tensors {where}* are incomplete or do not fit its metadata: {error}")
            for own, tensor in layer.items():
                if (known := architecture.tensor_name(own, index)) is None:
                    file.refuse(f"it has the tensor {where}{own}, which a {config['model_type']} model does not")
                self._tensors[known] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __len__(self) -> int:
        return len(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        tensor = self._tensors[name]
        shape = tensor.shape
        return (*shape[:-2], shape[-1], shape[-2]) if isinstance(tensor, View) and tensor.transposed else shape

    def floats(self, name: str, index: Index) -> NDArray[Any]:
        tensor = self._tensors[name]
        if not isinstance(tensor, View):
            return tensor[index]
        parts = index if isinstance(index, tuple) else (index,)
        rows = len(tensor.shape) - (2 if tensor.transposed else 1)  # the axes that need not be read to be indexed
        if len(parts) == len(tensor.shape) and isinstance(parts[-1], slice) and not tensor.transposed:
            return tensor[parts[:-1]].column_floats(parts[-1])
        values = tensor[parts[:rows]].floats()
        kept = (slice(None),) * sum(isinstance(part, slice) for part in parts[:rows])
        return (values.swapaxes(-1, -2) if tensor.transposed else values)[(*kept, *parts[rows:])]

    raw = floats

    def quantized(self, name: str) -> Quantized | None:
        tensor = self._tensors[name]
        return tensor.quantized() if isinstance(tensor, View) and tensor.is_quantized else None
