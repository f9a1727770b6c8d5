"""The one way from a model's graph files to the core: check each, edit it, and rewrite it if it is to be tuned."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen.config.spec import DECODER, PREFILL, ModelSpec
from ortgen.graph.facts import GraphFacts, Shape
from ortgen.graph.gelu_experts import expand_gelu_experts
from ortgen.graph.graph_edits import (
    drop_output,
    follow_links,
    keep_all_logit_rows,
    keep_whole_caches,
    widen_empty_defaults,
)
from ortgen.graph.graph_file import GraphFile, check_external_data, check_heads, read_graph
from ortgen.model.feeders import MERGED_SWITCH, conditioning_inputs, cross_links, feeder_interface
from ortgen.model.placement import avoid_wrong_kernels, warn_of_cpu_work
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import GENAI_CONFIG
from ortgen.tuning import Interface, Tuning, Unsupported, check_prefill, cross_sources, explain, tune

_PAGING_PROVIDERS = ("CUDA", "WebGpu")


class PositionLimit(NamedTuple):
    positions: int
    cause: bytes


@dataclass(frozen=True)
class PreparedGraph:
    """What the core makes a session from. cpp/model/graph.h describes the fields."""

    path: bytes
    data: bytes
    external: dict[str, bytes]
    program: _core.TunedProgram | None
    attends_by_length: bool
    cache_in_place: bool
    scales_per_run: bool
    shares_conditioning: bool
    pages_on_device: bool
    captures_steps: bool
    rotary_switch_length: int
    position_limit: PositionLimit | None


@dataclass(frozen=True)
class LoadedGraphs:
    core: _core.Model
    tuning: Tuning
    """The decoder graph's, or the encoder's if there is none."""
    tuning_reason: str
    features_shape: Shape
    """As declared for the conditioning's input, if there is one."""


@dataclass(frozen=True)
class _Attempt:
    why_not_tune: str | None
    on_device: bool = False
    """The provider may be given a paged graph, and else one whose head sees only the rows that need logits."""
    captures: bool = False
    cache_bits: int | None = None
    why_not_page: str = ""


class _PagingFailed(Exception):
    """A provider could not open or run the paged graph."""


def load_graphs(
    model_id: str,
    folder: ModelFolder,
    spec: ModelSpec,
    data: Mapping[str, bytes],
    tuned: bool | None,
    cache_bits: int | None = None,
) -> LoadedGraphs:
    """`data` stands in for the files of those names."""
    why_not_tune = reason_not_to_tune(tuned)
    provider = next((provider.name for provider in spec.session.providers), None)
    if data.keys() - spec.graphs.values():
        attempt = _Attempt(why_not_tune or "its external data was given as bytes")
    elif provider in _PAGING_PROVIDERS and DECODER in spec.graphs:
        # The only run option that a folder may set frees memory that a recording uses.
        captures = not spec.run_options and os.environ.get("ORTGEN_CAPTURE") != "0"
        attempt = _Attempt(why_not_tune, on_device=True, captures=captures)
    elif provider and DECODER not in spec.graphs:
        attempt = _Attempt("on a device, an encoder runs as it was exported")
    else:
        attempt = _Attempt(
            why_not_tune or (provider and f"the {provider} provider has no PagedAttention"), cache_bits=cache_bits
        )

    uncaptured = ""
    while True:
        try:
            loaded = _load(model_id, folder, spec, data, attempt)
            break
        except Unsupported as error:  # The other graphs cannot feed a paged decoder.
            attempt = replace(attempt, why_not_page=str(error))
        except _PagingFailed as error:
            if attempt.captures:
                attempt, uncaptured = replace(attempt, captures=False), f", as capture failed: {error}"
            else:
                attempt = replace(attempt, why_not_tune=f"its paged form failed on {provider}: {error}")
    warn_of_cpu_work(loaded.core, model_id)
    if not loaded.tuning.pages_on_device:
        return loaded
    steps = "with captured steps" if attempt.captures else f"without captured steps{uncaptured}"
    return replace(loaded, tuning_reason=f"every layer runs on PagedAttention, {steps}")


def _load(
    model_id: str, folder: ModelFolder, spec: ModelSpec, data: Mapping[str, bytes], attempt: _Attempt
) -> LoadedGraphs:
    graphs, tunings, inputs = {}, dict[str, Tuning](), dict[str, Shape]()
    pending = dict(spec.graphs)
    while pending:
        name, filename = pending.popitem()  # The decoder goes first: if it is paged, it needs less of the others.
        # A folder's own config was confined as it was read. An overlay may name any decoder: it is the caller's.
        file = read_graph(folder, filename, data.get(filename), confined=filename != spec.graphs.get(DECODER))
        limit = _position_limit(file, spec, model_id) if name == DECODER else None
        spec = _with_states(spec, file.facts) if name == DECODER else spec
        interface = _interface(spec) if name == DECODER else feeder_interface(spec, name, tunings)
        if name == PREFILL and interface.cross_outputs:  # The decoder will take its tokens too.
            check_external_data(file)
            decoder = read_graph(folder, spec.graphs[DECODER], data.get(spec.graphs[DECODER]), confined=False)
            check_prefill(file, decoder, _interface(spec), cross_sources(file, cross_links(spec)))
            del decoder
        graphs[name], tunings[name] = _prepare_graph(file, spec, data, limit, attempt, interface)
        if name == DECODER and spec.conditioning and tunings[name].attends and MERGED_SWITCH in file.facts.inputs:
            pending[PREFILL] = filename  # Its other branch makes the keys and values of cross-attention.
        inputs, spec = file.facts.inputs | inputs, avoid_wrong_kernels(spec, file.graph)
        del file  # It may hold all the weights, and the session is about to read them again.
    used = {*spec.graphs.values(), *(filename for graph in graphs.values() for filename in graph.external)}
    if unused := sorted(data.keys() - used):
        raise ArgumentError(f"data was added for {', '.join(unused)}, but the model reads no file of that name")

    tuning = next(iter(tunings.values()))
    try:
        core = _core.Model(spec, graphs)
    except (ModelError, OrtException) as error:
        if tuning.pages_on_device:
            raise _PagingFailed(" ".join(str(error).split())) from None
        raise type(error)(f"cannot load {folder.path / spec.graphs.get(DECODER, filename)}: {error}") from None
    features = inputs.get(spec.conditioning.input, ()) if spec.conditioning else ()
    return LoadedGraphs(core, tuning, explain(list(tunings.values())), features)


def _with_states(spec: ModelSpec, facts: GraphFacts) -> ModelSpec:
    """A config names the recurrent states, but only the graph says which layers have them."""
    names, states, layers = spec.names, list[tuple[str, str]](), []
    for layer in range(spec.layers):
        pairs = ((names.past_conv, names.present_conv), (names.past_recurrent, names.present_recurrent))
        named = [(past.replace("%d", str(layer)), present.replace("%d", str(layer))) for past, present in pairs]
        own = [pair for pair in named if pair[0] in facts.inputs and pair not in states]
        states += own
        if own and (names.past or names.past_key).replace("%d", str(layer)) not in facts.inputs:
            layers.append(layer)
    return replace(spec, states=states, recurrent_layers=layers)


def _prepare_graph(
    file: GraphFile,
    spec: ModelSpec,
    data: Mapping[str, bytes],
    limit: PositionLimit | None,
    attempt: _Attempt,
    interface: Interface,
) -> tuple[PreparedGraph, Tuning]:
    facts, graph = file.facts, data.get(file.filename)
    external = {filename: data[filename] for filename in facts.external_sizes if filename in data}
    check_external_data(file, external)
    check_heads(file, spec.kv_heads, spec.head_size)
    _check_vocabulary(file, spec)

    # The WebGPU provider crashes the process on a MatMul with an empty operand.
    on_webgpu = any(provider.name == "WebGpu" for provider in spec.session.providers)
    if any([not external and follow_links(file), keep_whole_caches(file), on_webgpu and widen_empty_defaults(file)]):
        graph = file.model.SerializeToString()

    keep_all_logit_rows(file)  # Such a graph is either rewritten or refused.
    interface = replace(interface, cache_bits=attempt.cache_bits)
    if spec.conditioning and (attempt.on_device or attempt.why_not_page):
        interface = replace(interface, may_page=False)
    obstacle = attempt.why_not_tune or (_disagreement(spec, facts) if interface.may_page else None)
    if not obstacle and spec.draft_head_input != spec.names.logits:
        drop_output(file, spec.draft_head_input)  # Only a graph that gives nothing but logits is tuned whole.
    if attempt.on_device:
        tuning = tune(file, replace(interface, on_device=True, may_page=interface.may_page and not obstacle))
        tuning = replace(tuning, obstacle=obstacle or tuning.obstacle)
    else:
        tuning = Tuning(obstacle=obstacle) if obstacle else tune(file, interface)
        tuning = replace(tuning, obstacle=tuning.obstacle or attempt.why_not_page)
    if facts.is_paged and not tuning.pages_on_device:
        cause = tuning.obstacle if spec.session.providers else "it is being loaded on the CPU"
        raise ModelError(f"cannot load {file.path}: its paged attention needs the tuned path on a GPU, but {cause}")
    graph = tuning.graph or graph
    if not spec.session.providers and expand_gelu_experts(file):
        graph = file.model.SerializeToString()
    prepared = PreparedGraph(
        path=os.fsencode(file.path),
        data=graph or b"",
        external=external,
        program=tuning.program,
        attends_by_length=facts.attends_by_length,
        cache_in_place=facts.cache_in_place,
        scales_per_run=facts.scales_per_run,
        shares_conditioning=tuning.shares_cross_cache,
        pages_on_device=tuning.pages_on_device,
        captures_steps=attempt.captures,
        rotary_switch_length=facts.rotary_switch_length,
        position_limit=limit,
    )
    return prepared, tuning


def _interface(spec: ModelSpec) -> Interface:
    """What the decoders can take. Only one graph can share a clip's cache."""
    names, conditioned = spec.names, spec.conditioning is not None
    apart = [(names.past_key, names.present_key), (names.past_value, names.present_value)]
    pairs = [(names.past, names.present)] if names.past else apart
    return Interface(
        names.input_ids,
        names.attention_mask,
        names.position_ids,
        names.logits,
        spec.vocab_size,
        spec.context_length,
        {
            past.replace("%d", str(n)): present.replace("%d", str(n))
            for n in range(spec.layers)
            for past, present in pairs
        },
        spec.kv_heads,
        spec.head_size,
        may_page=True,
        may_select_logit_rows=not conditioned,
        may_share_cross_cache=conditioned and PREFILL not in spec.graphs,
        cross_inputs=frozenset(cross_links(spec).values()),
        conditioning_inputs=conditioning_inputs(spec),
        threads=spec.session.threads,
    )


def _check_vocabulary(file: GraphFile, spec: ModelSpec) -> None:
    if (logits := file.facts.outputs.get(spec.names.logits)) and logits[-1] not in (None, spec.vocab_size):
        found = f"{file.path.name} gives {logits[-1]} logits a token"
        raise ModelError(f"cannot load {file.path}: the config has vocab_size {spec.vocab_size}, but {found}")


def _position_limit(file: GraphFile, spec: ModelSpec, model_id: str) -> PositionLimit | None:
    """None if the graph has all the positions of the config's context, or has no table that tells."""
    positions, name = file.facts.positions, Path(file.filename).name
    if not 0 < positions < spec.context_length:
        return None
    cause = f"{name} has only {positions} positions, but the context length is {spec.context_length}"
    config = next(filter(file.folder.has, (GENAI_CONFIG, "config.json")), None)
    remedy = f"correct {config} of {model_id}, or its overlay" if config else f"{model_id} has no config.json to say so"
    return PositionLimit(positions, os.fsencode(f"{cause}; {remedy}"))


def _disagreement(spec: ModelSpec, facts: GraphFacts) -> str | None:
    """A graph that is rewritten whole declares no cache, so only the dense decoder can fault the config."""
    names = spec.names
    pasts = [names.past] if names.past else [names.past_key, names.past_value]
    presents = [names.present] if names.past else [names.present_key, names.present_value]
    layers = [layer for layer in range(spec.layers) if layer not in spec.recurrent_layers]
    for side, patterns, declared in (("inputs", pasts, facts.inputs), ("outputs", presents, facts.outputs)):
        for pattern in patterns:
            if layers and pattern.replace("%d", str(layers[0])) not in declared:
                return f"its {side} do not include {pattern}"
    shapes = [facts.inputs[name] for name in facts.inputs.keys() - dict(spec.states).keys()]
    halves = sum(len(shape) - 3 for shape in shapes if len(shape) > 3)  # Rank 5 holds keys and values.
    halves -= len(cross_links(spec))
    return None if halves == 2 * len(layers) else f"its inputs are not the cache of {spec.layers} layers"


def reason_not_to_tune(tuned: bool | None) -> str | None:
    if tuned is False:
        return "tuned=False was given"
    return "ORTGEN_TUNED=0 is set" if tuned is None and os.environ.get("ORTGEN_TUNED") == "0" else None
