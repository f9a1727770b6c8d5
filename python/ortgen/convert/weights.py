"""A checkpoint's tensors by their role in the graph, in one layout for every family."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats, strips
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.quantize import Quantized
from ortgen.sources.folder import ModelFolder

# What may stand before a module's name: a bare model has nothing, a model with a head or a vision tower has more.
_PREFIXES = ("model.", "", "transformer.", "language_model.model.", "language_model.", "model.language_model.")


class Weights:
    """Reads weights on demand and keeps none. Every tensor is checked against the config."""

    def __init__(self, folder: ModelFolder, architecture: Architecture) -> None:
        self._checkpoint = Checkpoint(folder, _PREFIXES)
        self._checkpoint.check_last_layer(len(architecture.layers), f"{architecture.family.modules['qkv'][0]}.weight")
        self._architecture = architecture
        self.tied = self._shares_embedding()

    def matrix(self, role: str, layer: int | None = None) -> NDArray[Any]:
        """[out, in], in the checkpoint's own type."""
        role, transposed = self._stored_role(role), self._architecture.family.transposed and layer is not None
        return self._stack(role, layer, "weight", self._shape(role), transposed)

    def stored(self, role: str, layer: int | None = None) -> Quantized | None:
        """[out, in], if the checkpoint holds the matrix quantised."""
        role = self._stored_role(role)
        return self._checkpoint.stack_quantized(self._names(role, layer, "weight"), self._shape(role))

    def gain(self, role: str, layer: int | None = None) -> Floats:
        """The factors of a norm."""
        stored = self._stack(role, layer, "weight", self._shape(role)).astype(np.float32)
        return stored + np.float32(self._architecture.family.norm_offset)

    def bias(self, role: str, layer: int | None = None) -> Floats | None:
        """The bias of a matrix or a norm, if it has one."""
        if not self._has(role, layer, "bias"):
            return None
        model = self._architecture
        key = model.family.biases.get(role)
        if role not in model.family.biases or (key and not model.config.get(key)):
            reason = f"{key} is not set" if key else "this model_type has none"
            model.config.refuse(f"the weights have {self._names(role, layer, 'bias')[0]}, but {reason}")
        return self._stack(role, layer, "bias", self._shape(role)[:1]).astype(np.float32)

    def _stored_role(self, role: str) -> str:
        if self.tied and role in ("embedding", "head"):
            return "embedding" if self._has("embedding") else "head"
        return role

    def _shares_embedding(self) -> bool:
        if not self._architecture.config.get("tie_word_embeddings"):
            return False
        if not (self._has("embedding") and self._has("head")):
            return True
        # Some fine-tunes train the two apart and leave the flag set.
        embedding, head = (self._stack(role, None, "weight", self._shape(role)) for role in ("embedding", "head"))
        return all(np.array_equal(embedding[rows], head[rows]) for rows in strips(head))

    def _shape(self, role: str) -> tuple[int, ...]:
        model = self._architecture
        shapes = {
            "embedding": (model.vocab_size, model.hidden_size),
            "head": (model.vocab_size, model.hidden_size),
            "positions": (model.context_length, model.hidden_size),
            "qkv": (sum(model.qkv_sizes), model.hidden_size),
            "attention_out": (model.hidden_size, model.qkv_sizes[0]),
            "mlp_in": (model.mlp_size * (2 if model.family.gated else 1), model.hidden_size),
            "mlp_out": (model.hidden_size, model.mlp_size),
            "q_norm": (model.head_size,),
            "k_norm": (model.head_size,),
        }
        return shapes.get(role, (model.hidden_size,))

    def _names(self, role: str, layer: int | None, kind: str) -> list[str]:
        return [f"{module.format(layer)}.{kind}" for module in self._architecture.family.modules[role]]

    def _has(self, role: str, layer: int | None = None, kind: str = "weight") -> bool:
        return any(name in self._checkpoint for name in self._names(role, layer, kind))

    def _stack(
        self, role: str, layer: int | None, kind: str, shape: tuple[int, ...], transposed: bool = False
    ) -> NDArray[Any]:
        names = self._names(role, layer, kind)
        parts = [tensor.T if transposed else tensor for tensor in map(self._checkpoint.read, names)]
        stackable = all(part.ndim == len(shape) and part.shape[1:] == shape[1:] for part in parts)
        if not stackable or sum(map(len, parts)) != shape[0]:
            self._checkpoint.refuse_shapes(shape, {name: part.shape for name, part in zip(names, parts, strict=True)})
        if len(parts) == 1:
            return parts[0]
        mixed = len({part.dtype for part in parts}) > 1
        return np.concatenate([part.astype(np.float32) for part in parts] if mixed else parts)
