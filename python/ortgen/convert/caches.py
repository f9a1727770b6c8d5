"""The keys and values that an encoder-decoder's graphs take and give, named as by onnxruntime-genai's builder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from numpy.typing import DTypeLike

from ortgen.config.text_to_text import Stack
from ortgen.convert.graph import GraphWriter

_PARTS = ("key", "value")


@dataclass(frozen=True)
class Caches:
    """Declares those of the `decoder` in either graph. Each is [batch, heads, length, head size]."""

    graph: GraphWriter
    decoder: Stack
    dtype: DTypeLike
    source_length: int | str
    """Of cross-attention's."""

    def self_inputs(self, layer: int) -> list[ir.Value]:
        return self._inputs("self", layer, "past_sequence_length")

    def cross_inputs(self, layer: int) -> list[ir.Value]:
        return self._inputs("cross", layer, self.source_length)

    def add_self_outputs(self, layer: int, present: Sequence[ir.Value]) -> None:
        for part, value in zip(_PARTS, present, strict=True):
            self.graph.output(value, f"present_{part}_self_{layer}", self.dtype, self._shape("total_sequence_length"))

    def add_cross_outputs(self, project: Callable[[int, str], tuple[str, ir.Value]]) -> None:
        """`project(layer, "key" or "value")` gives a module's name, and its result as [batch, length, width]."""
        graph, shape = self.graph, self._shape(self.source_length)
        by_head = graph.constant([0, 0, self.decoder.heads, self.decoder.head_size])
        for layer in range(self.decoder.layers):
            for part in _PARTS:
                name, rows = project(layer, part)
                heads = graph.node("Transpose", name, graph.node("Reshape", name, rows, by_head), perm=[0, 2, 1, 3])
                graph.output(heads, f"present_{part}_cross_{layer}", self.dtype, shape)

    def _inputs(self, kind: str, layer: int, length: int | str) -> list[ir.Value]:
        return [self.graph.input(f"past_{part}_{kind}_{layer}", self.dtype, self._shape(length)) for part in _PARTS]

    def _shape(self, length: int | str) -> list[int | str]:
        return ["batch_size", self.decoder.heads, length, self.decoder.head_size]


def cache_names(when: str, kind: str) -> dict[str, str]:
    """For a genai config. `when` is "past" or "present", and `kind` is "self" or "cross"."""
    prefix = "cross_" if kind == "cross" else ""
    return {f"{prefix}{when}_{part}_names": f"{when}_{part}_{kind}_%d" for part in _PARTS}


def decoder_names() -> dict[str, dict[str, str]]:
    """The inputs and the outputs in a genai config's section for the decoder."""
    return {
        "inputs": {"input_ids": "input_ids", **cache_names("past", "self"), **cache_names("past", "cross")},
        "outputs": {"logits": "logits", **cache_names("present", "self")},
    }
