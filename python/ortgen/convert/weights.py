"""A checkpoint's tensors by their role in the graph, in one layout for every family."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats, strips
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.experts import ExpertWeights
from ortgen.convert.layers import Attention, DeltaNet, Layer
from ortgen.convert.quantize import Quantized
from ortgen.convert.tensor_names import PREFIXES, stored_name
from ortgen.graph.modules import ModuleRows
from ortgen.sources.folder import ModelFolder

_ALL_LAYERS = ("layer_embedding", "layer_input")  # One tensor holds these for every layer.


class Weights:
    """Reads weights on demand and keeps none. Every tensor is checked against the config."""

    def __init__(self, folder: ModelFolder, architecture: Architecture) -> None:
        self._checkpoint = Checkpoint(folder, PREFIXES)
        for role in filter(architecture.has, ("qkv", "conv_in")):
            first = architecture.family.modules[role][0]
            self._checkpoint.check_last_layer(len(architecture.layers), f"{first}.weight")
        self._architecture = architecture
        self.experts = ExpertWeights(self._checkpoint, architecture)
        self.tied = self._shares_embedding()

    def matrix(self, role: str, layer: int | None = None, expert: int | None = None) -> NDArray[Any]:
        """[out, in], in the checkpoint's own type."""
        if layer is not None and expert is not None:
            return self.experts.matrix(role, layer, expert)
        if layer is not None and role in _ALL_LAYERS:
            return self._layers_part(role, layer)
        role, transposed = self._stored_role(role), self._architecture.family.transposed and layer is not None
        return self._stack(role, layer, "weight", self._shape(role, layer), transposed)

    def stored(self, role: str, layer: int | None, expert: int | None = None) -> Quantized | None:
        """[out, in], if the checkpoint holds the matrix quantised."""
        if layer is not None and expert is not None:
            return self.experts.stored(role, layer, expert)
        if role in _ALL_LAYERS:
            return None
        role = self._stored_role(role)
        return self._checkpoint.stack_quantized(self._names(role, layer, "weight"), self._shape(role, layer))

    def origin(self, role: str, layer: int | None) -> list[ModuleRows]:
        """The modules whose rows, stacked, are the matrix, under their names in transformers."""
        model, size = self._architecture, self._shape(role, layer)[0]
        modules = [module.format(layer) for module in model.family.modules[role]]
        if layer is not None and role in _ALL_LAYERS:
            size = model.layer_input_size
            return [ModuleRows(modules[0], layer * size, (layer + 1) * size, len(model.layers) * size)]
        names = self._names(role, layer, "weight")
        sizes = [self._checkpoint.shape(name)[0] for name in names] if len(names) > 1 else [size]
        return [ModuleRows(module, 0, rows, rows) for module, rows in zip(modules, sizes, strict=True)]

    def gain(self, role: str, layer: int | None = None) -> Floats:
        """The factors of a norm, which are ones if it has no module."""
        model, shape = self._architecture, self._shape(role, layer)
        if role == "router_norm":
            return self.vector("router_scale", layer) * np.float32(model.hidden_size**-0.5)
        if not model.family.modules[role]:
            return np.ones(shape, np.float32)
        return self._stack(role, layer, "weight", shape).astype(np.float32) + np.float32(model.family.norm_offset)

    def vector(self, role: str, layer: int | None) -> Floats:
        """A tensor that the family names in full."""
        return self._stack(role, layer, "", self._shape(role, layer)).astype(np.float32)

    def bias(self, role: str, layer: int | None = None) -> Floats | None:
        """The bias of a matrix or a norm, if it has one."""
        if not self._has(role, layer, "bias"):
            return None
        model = self._architecture
        key = model.family.biases.get(role)
        if role not in model.family.biases or (key and not model.config.get(key)):
            reason = f"{key} is not set" if key else "this model_type has none"
            model.config.refuse(f"the weights have {self._names(role, layer, 'bias')[0]}, but {reason}")
        return self._stack(role, layer, "bias", self._shape(role, layer)[:1]).astype(np.float32)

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

    def _layers_part(self, role: str, layer: int) -> NDArray[Any]:
        model, (name,) = self._architecture, self._names(role, layer, "weight")
        size = model.layer_input_size
        own, total = slice(layer * size, (layer + 1) * size), len(model.layers) * size
        shape, index = (total, model.hidden_size), (own, slice(None))
        if role == "layer_embedding":
            rows = model.config.count("vocab_size_per_layer_input", 262144)
            shape, index = (rows, total), (slice(model.vocab_size), own)
        self._checkpoint.check_shape(name, shape)
        return self._checkpoint.read(name, index)

    def _shape(self, role: str, layer: int | None = None) -> tuple[int, ...]:
        model, hidden = self._architecture, self._architecture.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "embedding": (model.vocab_size, hidden),
            "head": (model.vocab_size, hidden),
            "positions": (model.context_length, hidden),
        }
        if layer is not None:
            shapes = _mixer_shapes(model, model.layers[layer]) | _feed_forward_shapes(model, model.layers[layer])
        return shapes.get(role, (hidden,))

    def _names(self, role: str, layer: int | None, kind: str) -> list[str]:
        family, suffix = self._architecture.family, f".{kind}" if kind else ""
        return [stored_name(module.format(layer) + suffix, family, self._checkpoint) for module in family.modules[role]]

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


def _mixer_shapes(model: Architecture, layer: Layer) -> dict[str, tuple[int, ...]]:
    mixer, hidden = layer.mixer, model.hidden_size
    if isinstance(mixer, Attention):
        heads = (mixer.heads, mixer.kv_heads) if model.family.norms_all_heads else (1, 1)
        return {
            mixer.role: (sum(mixer.sizes), hidden),
            "attention_out": (hidden, mixer.query_size),
            "q_norm": (heads[0] * mixer.head_size,),
            **dict.fromkeys(("k_norm", "v_norm"), (heads[1] * mixer.head_size,)),
            "sinks": (mixer.heads,),
        }
    shapes: dict[str, tuple[int, ...]] = {"conv": (mixer.channels, 1, mixer.kernel)}
    if not isinstance(mixer, DeltaNet):
        return shapes | {"conv_in": (3 * hidden, hidden), "recurrent_out": (hidden, hidden)}
    return shapes | {
        "conv_in": (mixer.channels, hidden),
        "recurrent_out": (hidden, mixer.sizes[2]),
        "delta_gate": (mixer.sizes[2], hidden),
        "delta_gain": (mixer.value_size,),
        **dict.fromkeys(("delta_decay", "delta_beta"), (mixer.value_heads, hidden)),
        **dict.fromkeys(("decay_log", "decay_bias"), (mixer.value_heads,)),
    }


def _feed_forward_shapes(model: Architecture, layer: Layer) -> dict[str, tuple[int, ...]]:
    hidden, experts = model.hidden_size, layer.mixture.experts if layer.mixture else 0
    return {
        **dict.fromkeys(("mlp_in", "shared_in"), (layer.mlp_size * (2 if model.family.gated else 1), hidden)),
        **dict.fromkeys(("mlp_out", "shared_out"), (hidden, layer.mlp_size)),
        **dict.fromkeys(("expert_bias", "expert_scale"), (experts,)),
        "router": (experts, hidden),
        "shared_gate": (1, hidden),
        "layer_input_norm": (model.layer_input_size,),
        "layer_gate": (model.layer_input_size, hidden),
        "layer_out": (hidden, model.layer_input_size),
        "layer_scale": (1,),
    }
