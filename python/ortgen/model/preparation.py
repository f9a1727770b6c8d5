"""The one way from a model's graph files to the core: check each, edit it, and rewrite it if it is to be tuned."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen.config.spec import DECODER, EMBEDDING, PREFILL, ModelSpec
from ortgen.graph.facts import Shape
from ortgen.graph.gelu_experts import expand_gelu_experts, has_experts
from ortgen.graph.graph_edits import (
    drop_output,
    follow_links,
    keep_all_logit_rows,
    keep_whole_caches,
    widen_empty_defaults,
)
from ortgen.graph.graph_file import GraphFile, check_external_data, check_heads, read_graph
from ortgen.graph.lookahead import let_tokens_look_ahead
from ortgen.model.agreement import PositionLimit, check_vocabulary, disagreement, position_limit, with_states
from ortgen.model.interfaces import cross_links, decoder_interface, feeder_interface
from ortgen.model.placement import avoid_wrong_kernels, warn_of_cpu_work
from ortgen.model.prepared_graph import PreparedGraph
from ortgen.runtime.library import load_runtime
from ortgen.sources.folder import ModelFolder
from ortgen.tuning import MERGED_SWITCH, Interface, Tuning, Unsupported, check_prefill, explain, tune

_PAGING_PROVIDERS = ("CUDA", "WebGpu")
_MISSING_OPERATOR = re.compile(r"com\.microsoft:(\w+)\(-?\d+\) is not a registered function/op")


@dataclass(frozen=True)
class LoadedGraphs:
    core: _core.Model
    tuning: Tuning
    """The decoder graph's, or the encoder's if there is none."""
    tuning_reason: str
    inputs: Mapping[str, Shape]
    """Of all the graphs, as they are declared."""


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
    elif provider and EMBEDDING in spec.graphs:
        attempt = _Attempt(why_not_tune, on_device=True, why_not_page="on a device, a model for images is not paged")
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
        limit = position_limit(file, spec, model_id) if name == DECODER else None
        spec = with_states(spec, file.facts) if name == DECODER else spec
        interface = decoder_interface(spec) if name == DECODER else feeder_interface(spec, name, tunings)
        if name == PREFILL and interface.cross_outputs:  # The decoder will take its tokens too.
            _check_prefill(file, spec, data)
        if name == EMBEDDING:  # It is one look-up, and always runs on the host.
            graphs[name], _ = _prepare_graph(file, spec, data, limit, _Attempt("it is a look-up"), interface)
            continue
        graphs[name], tunings[name] = _prepare_graph(file, spec, data, limit, attempt, interface)
        if name == DECODER and spec.conditioning and tunings[name].attends and MERGED_SWITCH in file.facts.inputs:
            pending[PREFILL] = filename  # Its other branch makes the keys and values of cross-attention.
        inputs, spec = file.facts.inputs | inputs, avoid_wrong_kernels(spec, file.graph, is_decoder=name == DECODER)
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
        path = folder.path / spec.graphs.get(DECODER, filename)
        raise type(error)(f"cannot load {path}: {error}{_advice_to_upgrade(str(error))}") from None
    return LoadedGraphs(core, tuning, explain(list(tunings.values())), inputs)


def _advice_to_upgrade(message: str) -> str:
    """ONNX Runtime's own operators arrive with its releases, and its message does not say so."""
    if not (missing := _MISSING_OPERATOR.search(message)):
        return ""
    return f". ONNX Runtime {load_runtime()} has no {missing[1]}: upgrade it"


def _check_prefill(file: GraphFile, spec: ModelSpec, data: Mapping[str, bytes]) -> None:
    """Tuning used the decoder's graph up, so it is read again, unless both are branches of `file`."""
    check_external_data(file)
    filename = spec.graphs[DECODER]
    is_merged = filename == file.filename
    decoder = file if is_merged else read_graph(file.folder, filename, data.get(filename), confined=False)
    check_prefill(file, decoder, decoder_interface(spec), cross_links(spec))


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
    check_vocabulary(file, spec)

    # The WebGPU provider crashes the process on a MatMul with an empty operand.
    on_webgpu = any(provider.name == "WebGpu" for provider in spec.session.providers)
    if any([not external and follow_links(file), keep_whole_caches(file), on_webgpu and widen_empty_defaults(file)]):
        graph = file.model.SerializeToString()

    keep_all_logit_rows(file)  # Such a graph is either rewritten or refused.
    interface = replace(interface, cache_bits=attempt.cache_bits)
    if attempt.why_not_page or (spec.conditioning and attempt.on_device):
        interface = replace(interface, may_page=False)
    obstacle = attempt.why_not_tune or (disagreement(spec, facts) if interface.may_page else None)
    if not obstacle and spec.draft_head_input != spec.names.logits:
        drop_output(file, spec.draft_head_input)  # Only a graph that gives nothing but logits is tuned whole.
    if attempt.on_device:
        tuning = tune(file, replace(interface, on_device=True, may_page=interface.may_page and not obstacle))
        tuning = replace(tuning, obstacle=obstacle or attempt.why_not_page or tuning.obstacle)
    else:
        tuning = Tuning(obstacle=obstacle) if obstacle else tune(file, interface)
        tuning = replace(tuning, obstacle=tuning.obstacle or attempt.why_not_page)
    if facts.is_paged and not tuning.pages_on_device:
        cause = tuning.obstacle if spec.session.providers else "it is being loaded on the CPU"
        raise ModelError(f"cannot load {file.path}: its paged attention needs the tuned path on a GPU, but {cause}")
    graph = tuning.graph or graph
    if on_webgpu and tuning.pages_on_device and attempt.captures and has_experts(file):
        raise _PagingFailed("WebGPU's experts give wrong results when they are replayed")
    if (on_webgpu or not spec.session.providers) and expand_gelu_experts(file):
        graph = file.model.SerializeToString()
    if spec.vision and spec.vision.bidirectional and interface.inputs_embeds and not tuning.attends:
        if let_tokens_look_ahead(file):
            graph = file.model.SerializeToString()
        else:
            cause = f"ortgen cannot change the attention of {file.path}"
            warnings.warn(
                f"an image's tokens will see only earlier ones, as in onnxruntime-genai: {cause}", stacklevel=2
            )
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


def reason_not_to_tune(tuned: bool | None) -> str | None:
    if tuned is False:
        return "tuned=False was given"
    return "ORTGEN_TUNED=0 is set" if tuned is None and os.environ.get("ORTGEN_TUNED") == "0" else None
