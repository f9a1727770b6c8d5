"""The compiler that rewrites a graph for our CPU kernels or for a device: canonicalise, lower, emit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ortgen import _core
from ortgen.graph.graph_file import GraphFile
from ortgen.tuning.canonical import canonicalise
from ortgen.tuning.cross_cache import share_cross_cache
from ortgen.tuning.cross_sources import keep_cross_sources
from ortgen.tuning.emit import emit_graph, emit_program
from ortgen.tuning.emit_device import emit_device_graph
from ortgen.tuning.encoders import encoder_regions, has_attention
from ortgen.tuning.interface import MERGED_SWITCH, Interface
from ortgen.tuning.logit_rows import select_logit_rows, undo_pruning
from ortgen.tuning.lowering import Region, lower
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.operations.experts import Experts
from ortgen.tuning.operations.products import Linear
from ortgen.tuning.towers import has_fused_attention, tower_regions
from ortgen.tuning.tracing.prefill import check_prefill

__all__ = ["MERGED_SWITCH", "Interface", "Tuning", "Unsupported", "check_prefill", "explain", "tune"]

_NO_KERNELS = "this CPU has neither AVX2 nor NEON dot products"


@dataclass(frozen=True)
class Tuning:
    """A rewritten graph and the program behind its nodes, or None for both; and what was done."""

    graph: bytes | None = None
    program: _core.TunedProgram | None = None
    obstacle: str = ""
    """Why no more was done. It completes "because ..."."""
    products: int = 0
    attends: bool = False
    """The program runs the graph's attention: it is paged, or an encoder that is tuned whole."""
    skips_padding: bool = False
    """It is such an encoder, and its layers leave out the rows that the attention mask hides."""
    selects_logit_rows: bool = False
    shares_cross_cache: bool = False
    pages_on_device: bool = False
    adaptable: Mapping[str, bool] = field(default_factory=dict)
    """The products that the program can add an adapter's terms to, by name, and whether each is quantised."""


def tune(file: GraphFile, interface: Interface) -> Tuning:
    """Rewrite as much of `file` as is understood. Its external data must be checked. A rewrite uses `file` up.

    Raises Unsupported if the interface has cross outputs that the graph cannot give.
    """
    if interface.may_page and interface.may_select_logit_rows:
        undo_pruning(file, interface)
    if interface.on_device:
        return _tune_for_device(file, interface)
    has_kernels = _core.instruction_sets() != ["portable"]
    if not (has_kernels or interface.may_share_cross_cache):
        return Tuning(obstacle=_NO_KERNELS)
    if interface.cross_outputs:
        keep_cross_sources(file, interface.cross_outputs, interface.conditioning_inputs)
    left_over = ""
    if interface.is_encoder and has_attention(file.graph):
        is_fused = interface.is_tower and has_fused_attention(file.graph)
        try:
            regions = (tower_regions if is_fused else encoder_regions)(file, interface)
            skips = any(layer.skips_padding for region in regions for layer in region.attention)
            return _emit(file, regions, interface, Tuning(attends=True, skips_padding=skips))
        except Unsupported as error:
            left_over = str(error)
    interface = replace(interface, is_encoder=False)

    operations, obstacle = canonicalise(file, interface) if has_kernels else ({}, _NO_KERNELS)
    paged = interface.may_page and not obstacle
    selects = not paged and interface.may_select_logit_rows and select_logit_rows(file, interface, operations)
    shares = not paged and interface.may_share_cross_cache and share_cross_cache(file)

    outputs = [interface.logits] if paged else file.graph.output_names
    regions = lower(file.graph, operations, outputs, paged=paged, cache_bits=interface.cache_bits)
    done = Tuning(obstacle=obstacle or left_over, attends=paged, selects_logit_rows=selects, shares_cross_cache=shares)
    return _emit(file, regions, interface, done) if regions or selects or shares or interface.cross_outputs else done


def _emit(file: GraphFile, regions: list[Region], interface: Interface, done: Tuning) -> Tuning:
    """`done`, with the graph and its program."""
    paged = done.attends and not interface.is_encoder
    program = emit_program(regions, file.path.parent, interface.threads)
    ours = [item for region in regions for item in region.operations.values()]
    projections = [each for item in ours if isinstance(item, Linear) for each in (item.main, item.multiplier) if each]
    products = len(projections)
    products += sum(3 * len(item.experts) for item in ours if isinstance(item, Experts))
    adaptable = {each.name: each.matrix.quantised for each in projections if paged}
    graph = emit_graph(file, regions, interface, paged=paged)
    return replace(done, graph=graph, program=program, products=products, adaptable=adaptable)


def _tune_for_device(file: GraphFile, interface: Interface) -> Tuning:
    operations, obstacle = canonicalise(file, interface) if interface.may_page else ({}, "its cache cannot be paged")
    if interface.may_page and not obstacle:
        try:
            return Tuning(emit_device_graph(file, operations, interface), pages_on_device=True)
        except Unsupported as error:
            obstacle = str(error)
    if not (interface.may_select_logit_rows and select_logit_rows(file, interface, {})):
        return Tuning(obstacle=obstacle)
    file.graph.commit()
    return Tuning(file.model.SerializeToString(), obstacle=obstacle, selects_logit_rows=True)


def explain(tunings: Sequence[Tuning]) -> str:
    """Why a model is tuned or not, from the tunings of all its graphs."""
    programs = [tuning.program for tuning in tunings if tuning.program]
    obstacle = next((tuning.obstacle for tuning in tunings if tuning.obstacle), "")
    if not programs:
        return obstacle or "its graphs have no products that the kernels take"
    kernels = f"the {programs[0].instruction_set} kernels"
    attends = any(tuning.attends for tuning in tunings)
    if attends and not obstacle:
        return f"every layer runs on {kernels}"
    products = sum(tuning.products for tuning in tunings)
    changes = {
        f"{products} {'' if attends else 'quantised '}products on {kernels}": products > 0,
        "logits only where they are needed": any(tuning.selects_logit_rows for tuning in tunings),
        "beams in one batch": any(tuning.shares_cross_cache for tuning in tunings),
    }
    summary = f"in part ({', '.join(change for change, made in changes.items() if made)})"
    return f"{summary}, because {obstacle}" if obstacle else summary
