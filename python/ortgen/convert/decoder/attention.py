"""The attention layers of a graph, with the cache, the lengths and the rotary tables that they share."""

import numpy as np
import onnx_ir as ir

from ortgen.convert.decoder.parts import Parts, Rows, node_name, runs
from ortgen.convert.graph import MICROSOFT
from ortgen.convert.layers import Attention
from ortgen.convert.operators import Table, multiply
from ortgen.convert.rotary import Rotary

PAST_NAMES = ("past_key_values.%d.key", "past_key_values.%d.value")
PRESENT_NAMES = ("present.%d.key", "present.%d.value")
# Cached keys are rotated, so they go stale when a sequence outgrows this length, and must be computed again.
ROTARY_SWITCH_METADATA = "ortgen.rotary_switch_length"


class AttentionBuilder:
    """Adds GroupQueryAttention nodes, and their inputs and outputs, to a graph."""

    def __init__(self, parts: Parts, *, cached: bool = True) -> None:
        self._cached = cached
        self._parts, self._graph, self._model = parts, parts.graph, parts.model
        self._tables: dict[Rotary, list[ir.Value]] = {}
        self._query_factors: dict[tuple[Rotary, int], ir.Value] = {}
        graph = parts.graph
        mask = graph.input("attention_mask", np.int64, ["batch_size", "total_sequence_length"])
        one = graph.constant([1])
        last = graph.node("Sub", "/mask", graph.node("ReduceSum", "/mask", mask, one, keepdims=0), one)
        self._width = graph.node("Gather", "/mask", graph.node("Shape", "/mask", mask), graph.constant(1), axis=0)
        self._lengths = [
            graph.cast("/mask/seqlens_k", last, np.int32),
            graph.cast("/mask/total_sequence_length", self._width, np.int32),
        ]

    def attend(self, layer: int, attention: Attention, x: ir.Value) -> ir.Value:
        """From the layer's input to its output projection."""
        parts, graph = self._parts, self._graph
        if self._model.has("q_norm") or (attention.rotary and attention.rotary.query_growth):
            projected = parts.project_parts(attention.role, layer, x, _projection_rows(attention))
            gate = projected.pop() if attention.gated else None
            qkv = [self._queries(layer, attention, projected[0]), *self._keys_values(layer, attention, projected[1:])]
        else:
            qkv, gate = [parts.project("qkv", layer, x)], None
        x = self._attend(layer, attention, qkv)
        if gate is not None:
            name = node_name("attention_gate", layer)
            x = graph.node("Mul", name, x, graph.node("Sigmoid", name, gate))
        return parts.project("attention_out", layer, x)

    def _queries(self, layer: int, attention: Attention, q: ir.Value) -> ir.Value:
        q = self._normalise("q", layer, attention, q, attention.heads)
        if not (attention.rotary and attention.rotary.query_growth):
            return q
        factors = self._factors_by_position(attention.rotary, attention.query_size)
        return self._graph.node("Mul", node_name("query_scale", layer), q, factors)

    def _keys_values(self, layer: int, attention: Attention, projected: list[ir.Value]) -> list[ir.Value]:
        """A layer that shares another's caches them again, as every runtime can. The tuned path keeps one copy."""
        carried = self._parts.carried
        if attention.source is not None:
            return [carried[f"{kind}.{attention.source}"] for kind in "kv"]
        sources = {"k": projected[0], "v": projected[-1]}
        own = {kind: self._normalise(kind, layer, attention, x, attention.kv_heads) for kind, x in sources.items()}
        if any(other.source == layer for other in self._model.attentions):
            carried.update({f"{kind}.{layer}": value for kind, value in own.items()})
        return list(own.values())

    def _normalise(self, kind: str, layer: int, attention: Attention, x: ir.Value, heads: int) -> ir.Value:
        parts, family, role = self._parts, self._model.family, f"{kind}_norm"
        name = node_name(role, layer)
        if not self._model.has(role) or family.norms_all_heads:
            return parts.norm(role, layer, x, parts.dtype)
        if family.norms_after_rotation and attention.rotary:
            tables = self._rotary_tables(attention.rotary)
            x = self._graph.node("RotaryEmbedding", name, x, parts.position_ids, *tables, domain=MICROSOFT)
        normed = parts.norm(role, layer, parts.regroup(f"{name}/split", x, attention.head_size), parts.dtype)
        x = parts.regroup(f"{name}/join", normed, heads * attention.head_size)
        if not (parts.rotary_sections and attention.rotary):
            return x
        form = {"num_heads": heads, "rotary_embedding_dim": 2 * len(attention.rotary.frequencies)}
        axes = {"mrope_section": list(parts.rotary_sections), "mrope_layout": 1}  # The three take turns.
        inputs = (x, parts.position_ids, *self._rotary_tables(attention.rotary))
        return self._graph.node("MRotaryEmbedding", name, *inputs, domain=MICROSOFT, **form, **axes)

    def _attend(self, layer: int, attention: Attention, qkv: list[ir.Value]) -> ir.Value:
        """Attention over `qkv`: one packed value, or three."""
        graph, model, dtype = self._graph, self._model, self._parts.dtype
        name = node_name("attention", layer)
        rotary = None if model.family.norms_after_rotation or self._parts.rotary_sections else attention.rotary
        past = self._past(layer, attention)
        optional: list[ir.Value | None] = [*self._rotary_tables(rotary)] if rotary else []
        if model.has("sinks"):
            sinks = graph.weight(f"{name}.sinks", self._parts.weights.vector("sinks", layer), dtype)
            optional += [*[None] * (4 - len(optional)), sinks]
        output, *present = graph.nodes(
            "GroupQueryAttention",
            name,
            [*qkv, *[None] * (3 - len(qkv)), *past, *self._lengths, *optional],
            [True] * 3,
            domain=MICROSOFT,
            num_heads=attention.heads,
            kv_num_heads=attention.kv_heads,
            scale=attention.scale,
            local_window_size=attention.window if attention.window and attention.window < model.context_length else -1,
            softcap=model.attention_softcap,
            do_rotary=int(bool(rotary)),
            rotary_interleaved=int(model.family.interleaved_rotary),
        )
        for value, pattern in zip(present, PRESENT_NAMES, strict=True) if self._cached else ():
            graph.output(value, pattern % layer, dtype, _cache_shape(attention, "total"))
        return output

    def _past(self, layer: int, attention: Attention) -> list[ir.Value | None]:
        shape, dtype = _cache_shape(attention, "past"), self._parts.dtype
        return [self._graph.input(pattern % layer, dtype, shape) if self._cached else None for pattern in PAST_NAMES]

    def _factors_by_position(self, rotary: Rotary, width: int) -> ir.Value:
        """Each token's factor, in `width` columns. A product spreads it, once for all layers."""
        if (key := (rotary, width)) not in self._query_factors:
            graph, dtype, name = self._graph, self._parts.dtype, f"/query_scale.{len(self._query_factors)}"
            table = Table(graph, f"{name}/table", rotary.query_factors(self._model.context_length)[:, None], dtype)
            factors = table.look_up(name, self._parts.position_ids)
            self._query_factors[key] = multiply(graph, name, factors, np.ones((width, 1)), dtype)
        return self._query_factors[key]

    def _rotary_tables(self, rotary: Rotary) -> list[ir.Value]:
        if rotary not in self._tables:
            self._tables[rotary] = self._store_rotary(rotary, f"_{len(self._tables)}" if self._tables else "")
        return self._tables[rotary]

    def _store_rotary(self, rotary: Rotary, suffix: str) -> list[ir.Value]:
        graph, dtype = self._graph, self._parts.dtype

        def store(variant: str, length: int) -> list[ir.Value]:
            tables = zip(("cos", "sin"), rotary.tables(length, long=variant == "_long"), strict=True)
            return [graph.weight(f"{kind}_cache{variant}{suffix}", table, dtype) for kind, table in tables]

        if not 0 < rotary.switch_length < self._model.context_length:
            return store("", self._model.context_length)
        name = f"/rotary{suffix}"
        graph.metadata[ROTARY_SWITCH_METADATA] = str(rotary.switch_length)
        is_long = graph.node("Greater", name, self._width, graph.constant(rotary.switch_length))
        long, short = store("_long", self._model.context_length), store("_short", rotary.switch_length)
        return graph.choose(name, is_long, long, short)


def _projection_rows(attention: Attention) -> list[Rows]:
    """Those of the queries, of any keys and values, and last of any gates."""
    parts = runs(attention.sizes)
    if not attention.gated:
        return parts
    by_head = np.arange(attention.sizes[0]).reshape(attention.heads, 2, attention.head_size)
    return [by_head[:, 0].reshape(-1), *parts[1:], by_head[:, 1].reshape(-1)]


def _cache_shape(attention: Attention, length: str) -> list[int | str]:
    return ["batch_size", attention.kv_heads, f"{length}_sequence_length", attention.head_size]
