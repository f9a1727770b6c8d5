"""Making one graph ready for the core: check it, edit it, and rewrite it if it is to be tuned."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ortgen._errors import ModelError
from ortgen.config.spec import ModelSpec
from ortgen.graph.gelu_experts import expand_gelu_experts, has_experts
from ortgen.graph.graph_edits import (
    drop_output,
    follow_links,
    keep_whole_caches,
    widen_empty_defaults,
)
from ortgen.graph.graph_file import GraphFile, check_external_data, check_heads
from ortgen.graph.lookahead import let_tokens_look_ahead
from ortgen.model.agreement import PositionLimit, check_vocabulary, disagreement
from ortgen.model.prepared_graph import PreparedGraph
from ortgen.tuning import Interface, Tuning, tune


@dataclass(frozen=True)
class Attempt:
    """The form in which a model's graphs are to be loaded."""

    why_not_tune: str | None
    on_device: bool = False
    """The provider may be given a paged graph, and else one whose head sees only the rows that need logits."""
    captures: bool = False
    cache_bits: int | None = None
    why_not_page: str = ""


class PagingFailed(Exception):
    """A provider could not open or run the paged graph."""


def prepare_graph(
    file: GraphFile,
    spec: ModelSpec,
    data: Mapping[str, bytes],
    limit: PositionLimit | None,
    attempt: Attempt,
    interface: Interface,
) -> tuple[PreparedGraph, Tuning]:
    """`data` stands in for the files of those names. This uses `file` up."""
    facts, graph = file.facts, data.get(file.filename)
    external = {filename: data[filename] for filename in facts.external_sizes if filename in data}
    check_external_data(file, external)
    check_heads(file, spec.kv_heads, spec.head_size)
    check_vocabulary(file, spec)

    # The WebGPU provider crashes the process on a MatMul with an empty operand.
    on_webgpu = any(provider.name == "WebGpu" for provider in spec.session.providers)
    if any([not external and follow_links(file), keep_whole_caches(file), on_webgpu and widen_empty_defaults(file)]):
        graph = file.model.SerializeToString()

    tuning = _tune(file, spec, attempt, interface)
    graph = tuning.graph or graph
    if on_webgpu and tuning.pages_on_device and attempt.captures and has_experts(file):
        raise PagingFailed("WebGPU's experts give wrong results when they are replayed")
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


def _tune(file: GraphFile, spec: ModelSpec, attempt: Attempt, interface: Interface) -> Tuning:
    """Rewrite the graph as far as the attempt allows."""
    interface = replace(interface, cache_bits=attempt.cache_bits)
    if attempt.why_not_page or (spec.conditioning and attempt.on_device):
        interface = replace(interface, may_page=False)
    obstacle = attempt.why_not_tune or (disagreement(spec, file.facts) if interface.may_page else None)
    if not obstacle and spec.draft_head_input != spec.names.logits:
        drop_output(file, spec.draft_head_input)  # Only a graph that gives nothing but logits is tuned whole.
    if attempt.on_device:
        tuning = tune(file, replace(interface, on_device=True, may_page=interface.may_page and not obstacle))
        tuning = replace(tuning, obstacle=obstacle or attempt.why_not_page or tuning.obstacle)
    else:
        tuning = Tuning(obstacle=obstacle) if obstacle else tune(file, interface)
        tuning = replace(tuning, obstacle=tuning.obstacle or attempt.why_not_page)
    if file.facts.is_paged and not tuning.pages_on_device:
        cause = tuning.obstacle if spec.session.providers else "it is being loaded on the CPU"
        raise ModelError(f"cannot load {file.path}: its paged attention needs the tuned path on a GPU, but {cause}")
    return tuning
