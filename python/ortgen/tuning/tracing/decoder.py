"""Tracing a whole decoder: feeding it probes as the paged decoder would, and checking its logits and its cache."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ortgen.graph.graph import Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import TensorProto, numpy_type
from ortgen.tuning.interface import MERGED_SWITCH, Interface
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.operations.attention import Attention
from ortgen.tuning.operations.base import Input, Operations, needed_for
from ortgen.tuning.operations.products import Linear, TiedEmbedding
from ortgen.tuning.operations.rowwise import Copy
from ortgen.tuning.tracing.arrays import Array, blank, widened
from ortgen.tuning.tracing.comparison import same_model
from ortgen.tuning.tracing.cross import cross_input, source_length
from ortgen.tuning.tracing.expressions import Computed, Expr, Probe, evaluating, samples
from ortgen.tuning.tracing.heads import Stacked, cache_input, identify_heads, stacked
from ortgen.tuning.tracing.rowwise import whole_rows
from ortgen.tuning.tracing.trace import Ids, Opaque, Term, Trace, View
from ortgen.tuning.tracing.walk import term, walk

_SHORTEST_CONTEXT = 16
_LONGEST_CONTEXT = 1 << 21


def trace_decoder(file: GraphFile, interface: Interface) -> Operations:
    """The operations from tokens to logits, or Unsupported. Nodes that look up embeddings are added to `file`."""
    length = traced_length(file, interface)
    if not _SHORTEST_CONTEXT <= length <= _LONGEST_CONTEXT:
        raise Unsupported(f"its masks cannot be checked for a context of {length} tokens")
    if interface.logits not in file.facts.outputs:
        raise Unsupported(f"the graph does not end in {interface.vocab_size} logits a token")
    if extra := [value.name for value in file.graph.proto.input if value.name not in file.facts.inputs]:
        raise Unsupported(f"the graph has an extra input or output, {extra[0]!r}")
    interface, ids = replace(interface, context_length=length), file.facts.inputs.get(interface.input_ids, ())
    ids = ids or file.facts.inputs.get(interface.inputs_embeds, ())[:-1]
    # With cross-attention, another graph or branch takes the first tokens, and this one may take only one at a time.
    steps_only = bool(interface.cross_inputs) and (MERGED_SWITCH in file.facts.inputs or ids[-1:] == (1,))
    if len(ids) not in (2, 3) or any(size != 1 for size in ids[:-1] if size) or (ids[-1] and not steps_only):
        raise Unsupported(f"{interface.input_ids!r} does not take any number of tokens")
    batch = 1 if any(ids) or len(ids) == 3 else 2

    first, steps = first_probes(batch, length), step_probes(length)
    later = [Probe(batch, 7, 4), Probe(1, 1, 2), Probe(1, 3), Probe(1, 3, length // 2), Probe(1, 2, length - 2)]
    with evaluating():
        if steps_only:
            trace, operations = _trace(file, interface, steps)
        elif MERGED_SWITCH not in file.facts.inputs:
            trace, operations = _trace(file, interface, later if interface.caches else first)
        else:
            # The branch that has a cache may have been exported for one token at a time.
            trace, operations = _trace(file, interface, steps)
            if not same_model(trace, operations, *_trace(file, interface, first)):
                raise Unsupported("the two branches of its merged graph differ")
    return _with_embeddings(file, trace, operations)


def traced_length(file: GraphFile, interface: Interface) -> int:
    return min(interface.context_length, file.facts.positions or interface.context_length)


def first_probes(batch: int, length: int) -> list[Probe]:
    return [Probe(batch, 7), Probe(1, 1), Probe(1, length)]


def step_probes(length: int) -> list[Probe]:
    return [Probe(7, 1, 4), Probe(1, 1, 2), Probe(1, 1, length - 1)]


def _trace(file: GraphFile, interface: Interface, probes: list[Probe]) -> tuple[Trace, Operations]:
    trace = Trace.start(file, interface, probes)
    operations, presents = trace_logits(trace), set(interface.caches.values())
    for name, shape in file.facts.outputs.items():
        # An output of rank 4 or more is a cache, even in a graph that cannot take it back.
        if name != interface.logits and name not in presents and len(shape) < 4:
            raise Unsupported(f"the graph has an extra input or output, {name!r}")
    return trace, operations


def trace_logits(trace: Trace) -> Operations:
    """The operations that give the logits, in a trace that has just been started. The cache is checked too."""
    interface = trace.found.interface
    _feed(trace)
    walk(trace, trace.found.file.graph)
    logits = term(trace, interface.logits)
    try:
        value = whole_rows(trace, logits).value if isinstance(logits, View) else ""
    except Unsupported:
        value = ""
    if not value or trace.found.width(value) != interface.vocab_size or not trace.cached:
        raise Unsupported(f"the graph does not end in {interface.vocab_size} logits a token")
    trace.found.define(interface.logits, Copy(interface.vocab_size, (value,)))
    operations = needed_for(trace.found.operations, [interface.logits])
    if 2 * sum(isinstance(item, Attention) for item in operations.values()) != len(trace.cached):
        raise Unsupported("an attention has no effect on the logits")
    _check_cache(trace)
    return operations


def _feed(trace: Trace) -> None:
    names, file, pool = trace.found.interface, trace.found.file, trace.pool
    for value in file.graph.proto.input:
        name, shape = value.name, file.facts.inputs[value.name]
        if name in trace.given:
            trace.terms[name] = trace.given[name]
        elif name == names.input_ids:
            trace.terms[name] = ids_input(trace, len(shape))
        elif name == names.inputs_embeds and len(shape) == 3 and shape[-1]:
            trace.terms[name] = trace.rows_of(trace.found.define(name, Input(shape[-1], ())))
        elif name in names.caches and len(shape) == 4:
            trace.terms[name] = cache_input(trace, name, shape[1] or names.kv_heads, shape[3] or names.head_size)
        elif name in names.cross_inputs and len(shape) == 4:
            trace.terms[name] = cross_input(trace, name, shape[1] or names.kv_heads, shape[3] or names.head_size)
        elif name in names.conditioning_inputs and names.source_mask:
            states = pool.given("source", lambda probe: blank((probe.batch, source_length(probe), 1)), sampled=True)
            trace.terms[name] = Opaque(pool.apply("Tile", states, pool.array([1, 1, shape[-1] or 1])), name)
        elif name in names.conditioning_inputs:
            trace.terms[name] = Unsupported(f"the graph reads {name!r} for each token")
        elif name in names.caches and len(shape) == 5 and shape[0] == 2:
            sizes = (shape[2] or names.kv_heads, shape[4] or names.head_size)
            keys, values = (cache_input(trace, f"{name}[{part}]", *sizes) for part in (0, 1))
            trace.terms[name] = stacked(trace, *(trace.move(view, "Unsqueeze", axes=0) for view in (keys, values)))
        elif _fed(names, name, trace.probe, len(shape)) is not None:
            dtype = widened(numpy_type(value.type.tensor_type.elem_type))
            trace.terms[name] = pool.given(name, partial(_typed, names, name, len(shape), dtype))
        else:
            raise Unsupported(f"the graph has an extra input or output, {name!r}")


def ids_input(trace: Trace, rank: int) -> Ids:
    return Ids(trace.pool.given("ids", partial(_ids, rank), sampled=True))


def _ids(rank: int, probe: Probe) -> Array:
    shape = (1, probe.batch, probe.new)[-rank:]
    return samples(probe, 1).reshape(shape) if probe.is_sampled else blank(shape)


def _typed(names: Interface, name: str, rank: int, dtype: np.dtype[Any], probe: Probe) -> Array:
    return np.asarray(_fed(names, name, probe, rank), dtype)


def _fed(names: Interface, name: str, probe: Probe, rank: int) -> Array | None:
    """What cpp/model/graph_inputs.cc feeds, when every token needs logits."""
    positions = np.arange(probe.past, probe.total)
    if name == names.attention_mask:
        return np.ones((probe.batch, probe.total))
    if name == names.source_mask:
        return np.ones((probe.batch, source_length(probe)))
    if name == names.position_ids and rank == 2:
        return np.tile(positions, (probe.batch, 1))
    if name == "cache_position":
        return positions
    if name in (MERGED_SWITCH, "logits_to_keep", "num_logits_to_keep"):
        return np.full([1] * rank, probe.past > 0 if name == MERGED_SWITCH else probe.new)
    return None


def _check_cache(trace: Trace) -> None:
    """Each attention must give back just the keys and values that it used, for its own inputs of the next run."""
    caches: list[tuple[str, str, Term | Expr]] = []
    for past, present in trace.found.interface.caches.items():
        if isinstance(given := term(trace, present), Stacked):
            caches += ((f"{past}[{index}]", present, part) for index, part in enumerate(given.parts))
        else:
            caches.append((past, present, given))
    if caches and len(caches) != len(trace.cached):
        raise Unsupported("its layers do not each have a cache of their own")
    for (past, present, given), used in zip(caches, trace.cached, strict=False):
        try:
            heads = identify_heads(trace, given, cached=True) if isinstance(given, View) else None
        except Unsupported:
            heads = None
        expected_pasts = (past,) if trace.probe.past else (past, "")
        if heads != replace(used, scale=1) or used.past not in expected_pasts:
            raise Unsupported(f"{present!r} is not {past!r} followed by what attention used")


def _with_embeddings(file: GraphFile, trace: Trace, operations: Operations) -> Operations:
    """A table that the head has too is read from there. ONNX Runtime looks up the others."""
    head = next((item.main.matrix for item in reversed(operations.values()) if isinstance(item, Linear)), None)
    graph, names = file.graph, {constant: name for name, constant in file.graph.constants.items()}
    for value, lookup in trace.lookups.items():
        if value not in operations:
            continue
        if lookup.table and lookup.table == head:
            operations[value] = TiedEmbedding(head.inputs, (), head)
            continue
        for node in lookup.nodes:
            node.input[:] = [
                names.get(lookup.constants[read], read) if read in lookup.constants else read for read in node.input
            ]
        for name, constant in lookup.constants.items():
            if constant not in names:
                graph.proto.initializer.append(_tensor(name, constant))
        graph.splice({value: lookup.nodes})
    return operations


def _tensor(name: str, constant: Constant) -> TensorProto:
    tensor = TensorProto()
    tensor.CopyFrom(constant.proto)
    tensor.name = name
    if isinstance(constant, Computed):
        tensor.raw_data = constant.compute().tobytes()
    return tensor
