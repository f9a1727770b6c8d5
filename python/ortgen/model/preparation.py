"""The one way from a model's graph files to the core. Where a faster form fails to load, a plainer one is tried."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen.config.spec import DECODER, EMBEDDING, PREFILL, ModelSpec
from ortgen.graph.facts import Shape
from ortgen.graph.graph_file import GraphFile, check_external_data, read_graph
from ortgen.model.agreement import position_limit, with_states
from ortgen.model.graph_preparation import Attempt, PagingFailed, prepare_graph
from ortgen.model.interfaces import cross_links, decoder_interface, feeder_interface
from ortgen.model.placement import avoid_wrong_kernels, warn_of_cpu_work
from ortgen.runtime.library import load_runtime
from ortgen.sources.folder import ModelFolder
from ortgen.tuning import MERGED_SWITCH, Tuning, Unsupported, check_prefill, explain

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
        attempt = Attempt(why_not_tune or "its external data was given as bytes")
    elif provider and EMBEDDING in spec.graphs:
        attempt = Attempt(why_not_tune, on_device=True, why_not_page="on a device, a model for images is not paged")
    elif provider in _PAGING_PROVIDERS and DECODER in spec.graphs:
        # The only run option that a folder may set frees memory that a recording uses.
        captures = not spec.run_options and os.environ.get("ORTGEN_CAPTURE") != "0"
        attempt = Attempt(why_not_tune, on_device=True, captures=captures)
    elif provider and DECODER not in spec.graphs:
        attempt = Attempt("on a device, an encoder runs as it was exported")
    else:
        attempt = Attempt(
            why_not_tune or (provider and f"the {provider} provider has no PagedAttention"), cache_bits=cache_bits
        )

    uncaptured = ""
    while True:
        try:
            loaded = _load(model_id, folder, spec, data, attempt)
            break
        except Unsupported as error:  # The other graphs cannot feed a paged decoder.
            attempt = replace(attempt, why_not_page=str(error))
        except PagingFailed as error:
            if attempt.captures:
                attempt, uncaptured = replace(attempt, captures=False), f", as capture failed: {error}"
            else:
                attempt = replace(attempt, why_not_tune=f"its paged form failed on {provider}{_age_note()}: {error}")
    warn_of_cpu_work(loaded.core, model_id)
    if not loaded.tuning.pages_on_device:
        return loaded
    steps = "with captured steps" if attempt.captures else f"without captured steps{uncaptured}"
    return replace(loaded, tuning_reason=f"every layer runs on PagedAttention, {steps}")


def _load(
    model_id: str, folder: ModelFolder, spec: ModelSpec, data: Mapping[str, bytes], attempt: Attempt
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
            graphs[name], _ = prepare_graph(file, spec, data, limit, Attempt("it is a look-up"), interface)
            continue
        graphs[name], tunings[name] = prepare_graph(file, spec, data, limit, attempt, interface)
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
            raise PagingFailed(" ".join(str(error).split())) from None
        path = folder.path / spec.graphs.get(DECODER, filename)
        raise type(error)(f"cannot load {path}: {error}{_advice_to_upgrade(str(error))}") from None
    return LoadedGraphs(core, tuning, explain(list(tunings.values())), inputs)


def _age_note() -> str:
    """An older PagedAttention lacks an input, and ONNX Runtime then calls the whole model invalid."""
    version = load_runtime()
    is_old = [int(part) for part in re.findall(r"\d+", version)] < [1, 30]
    return f" (it needs ONNX Runtime 1.30 or later, and this is {version})" if is_old else ""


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


def reason_not_to_tune(tuned: bool | None) -> str | None:
    if tuned is False:
        return "tuned=False was given"
    return "ORTGEN_TUNED=0 is set" if tuned is None and os.environ.get("ORTGEN_TUNED") == "0" else None
