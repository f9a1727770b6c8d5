"""Checking that a paged decoder can take a sequence's first tokens from the graph that was exported for them."""

from collections.abc import Mapping
from dataclasses import replace

from ortgen.graph.graph_file import GraphFile
from ortgen.tuning.cross_sources import cross_sources
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.tracing.comparison import same_model
from ortgen.tuning.tracing.cross import cross_input
from ortgen.tuning.tracing.decoder import first_probes, ids_input, step_probes, trace_logits, traced_length
from ortgen.tuning.tracing.expressions import evaluating
from ortgen.tuning.tracing.heads import cache_input
from ortgen.tuning.tracing.trace import Trace

_EARLY_IDS = "decoder_input_ids"  # As onnxruntime-genai's first Whisper graphs call them.


def check_prefill(prefill: GraphFile, decoder: GraphFile, interface: Interface, links: Mapping[str, str]) -> None:
    """Raises Unsupported unless the two graphs trace to the same operations. Neither is changed.

    `interface` is the decoder's, and `links` has its cross inputs, by the outputs of `prefill` that make them.
    """
    length = traced_length(decoder, interface)
    interface = replace(interface, context_length=length)
    first = Trace.start(prefill, interface, first_probes(2, length))
    steps = Trace.start(decoder, interface, step_probes(length))
    with evaluating():
        _give_decoder_inputs(first, cross_sources(prefill, links))
        if not same_model(steps, trace_logits(steps), first, trace_logits(first)):
            raise Unsupported("its graphs for the first tokens and for later ones differ")


def _give_decoder_inputs(trace: Trace, sources: Mapping[str, str]) -> None:
    """Stand in for what the decoder takes as inputs, and a prefill graph makes or names differently."""
    names, constants = trace.found.interface, trace.found.file.graph.constants
    for source, name in sources.items():
        heads = cross_input(trace, name, names.kv_heads, names.head_size)
        trace.given[source] = trace.move(trace.move(heads, "Transpose", perm=(0, 2, 1, 3)), "Reshape", [0, 0, -1])
    for name in names.caches:
        if name in constants and 0 in constants[name].proto.dims:
            trace.given[name] = cache_input(trace, name, names.kv_heads, names.head_size)
    trace.given[_EARLY_IDS] = ids_input(trace, 2)
