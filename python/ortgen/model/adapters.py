"""Fitting a PEFT adapter to a model's graph: as weights for our kernels, or as nodes for ONNX Runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.config.adapter_config import unsupported
from ortgen.config.model_files import ModelFiles
from ortgen.config.spec import DECODER, ModelSpec
from ortgen.graph.graph_file import GraphFile, read_graph
from ortgen.graph.low_rank import Update, with_updates
from ortgen.graph.modules import Placement, find_modules, short_name
from ortgen.loading.adapters import LowRank, read_adapter
from ortgen.model.preparation import LoadedGraphs
from ortgen.sources.folder import ModelFolder


@dataclass(frozen=True)
class Base:
    """A model that adapters apply to. Its graph is read again for each, so that other models pay nothing."""

    files: ModelFiles
    spec: ModelSpec
    products: Mapping[str, bool] = field(default_factory=dict)
    """As `Tuning.adaptable`."""

    def pack(self, adapter: ModelFolder) -> _core.LowRankAdapter:
        """The adapter's weights for the tuned program."""
        packed = _core.LowRankAdapter()
        for product, column, down, up in self._updates(self._read_graph(), adapter):
            if product.name not in self.products:
                raise ModelError(f"{adapter}: {unsupported(f'an adapter on the product {product.name!r}')}")
            packed.add(product.name, column, down, up, self.products[product.name])
        return packed

    def graph_with(self, adapter: ModelFolder) -> bytes:
        """The decoder's graph with the adapter built in."""
        file = self._read_graph()
        return with_updates(file, self._updates(file, adapter))

    def _read_graph(self) -> GraphFile:
        filename = self.spec.graphs[DECODER]
        return read_graph(self.files.folder, filename, self.files.data.get(filename), confined=False)

    def _updates(self, file: GraphFile, adapter: ModelFolder) -> list[Update]:
        if self.spec.conditioning:
            raise ModelError(f"{adapter}: {unsupported('an adapter on a model of several graphs, such as Whisper,')}")
        changes = read_adapter(adapter)
        modules = find_modules(file.graph, self.spec.kv_heads * self.spec.head_size)
        if not modules.keys() - {"lm_head"}:
            raise ModelError(
                f"cannot apply {adapter}: {file.path} does not say which of the checkpoint's modules its products "
                "hold. Convert the checkpoint with this version of ortgen"
            )
        updates = []
        for module, change in changes.items():
            placements = modules.get(short_name(module), [])
            # A module that the model never runs, such as the keys of a layer that shares a cache, stays untrained.
            if reason := change.up.any() and _misfit(module, change, placements):
                raise ModelError(f"cannot apply {adapter} to {self.files.folder}: {reason}")
            if change.up.any():
                by_product = groupby(placements, lambda placement: placement.product)
                updates += [_update(file, change, list(group)) for _, group in by_product]
                if module.removesuffix("k_proj") + "v_proj" not in changes:
                    updates += [_update(file, change, [copy]) for copy in _copies_as_values(file, module, modules)]
        return updates


def load_adapted(
    files: ModelFiles, spec: ModelSpec, load: Callable[[Mapping[str, bytes]], LoadedGraphs], *, may_be_whole: bool
) -> LoadedGraphs:
    """`load(files.data)`, with the files' own adapter, if any, applied to every sequence that names no other."""
    if files.adapter is None:
        return load(files.data)
    base = Base(files, spec)
    if may_be_whole:
        graphs = load(files.data)
        if (program := graphs.tuning.program) and program.paged:
            program.set_default_adapter(replace(base, products=graphs.tuning.adaptable).pack(files.adapter))
            return graphs
        del graphs, program  # The weights are about to be read again.
    return load({**files.data, spec.graphs[DECODER]: base.graph_with(files.adapter)})


def _copies_as_values(file: GraphFile, module: str, modules: Mapping[str, list[Placement]]) -> list[Placement]:
    """Where a Gemma 4 layer's keys are also its values, the builder writes their matrix again as a v_proj."""
    keys, values = modules[short_name(module)], modules.get(short_name(module).removesuffix("k_proj") + "v_proj", [])
    if not module.endswith(".k_proj") or len(keys) != 1 or len(values) != 1:
        return []
    first, second = (_stored_rows(file, placement) for placement in keys + values)
    return values if first is not None and second is not None and np.array_equal(first, second) else []


def _stored_rows(file: GraphFile, placement: Placement) -> NDArray[Any] | None:
    """A module's weights or codes, by output. None unless the product reads them straight from a constant."""
    node = file.graph.producer(placement.product.name)
    if not node or not (constant := file.graph.constants.get(node.input[1])):
        return None
    matrix = constant.read(file.path.parent)
    by_output = matrix if node.op_type == "MatMulNBits" else matrix.T
    return by_output[placement.column :][: placement.rows.stop - placement.rows.start]


def _misfit(module: str, change: LowRank, placements: list[Placement]) -> str:
    if ".experts." in module:
        return unsupported(f"it changes {module}, and an adapter on experts")
    if not placements and short_name(module) == "lm_head":
        return (
            f"it changes {module}, which is not one plain product in this model. The converter splits some heads at "
            "int8 and int4, so load the base's checkpoint at fp16 or fp32"
        )
    if not placements:
        return (
            f"the model has no product for {module} that an adapter can change. Is this the adapter's base? If it is, "
            "another exporter may have renamed that module, so load the base's checkpoint instead"
        )
    theirs = (len(change.up), change.down.shape[1])
    for placement in placements:
        if (ours := (placement.rows.total, placement.product.inputs)) != theirs:
            return f"{module} is {list(theirs)} in the adapter and {list(ours)} in the model. Is this its base?"
    if sum(placement.rows.stop - placement.rows.start for placement in placements) != len(change.up):
        return unsupported(f"the model keeps only a part of {module} as a product, and an adapter on it")
    return ""


def _update(file: GraphFile, change: LowRank, placements: list[Placement]) -> Update:
    """One update for all the rows that a module has in one product."""
    (product, first, _), last, down = placements[0], placements[-1], change.down
    if product.order:
        down = down.take(file.graph.constants[product.order].read(file.path.parent), axis=1, mode="wrap")
    up = np.zeros((last.column + last.rows.stop - last.rows.start - first, len(down)), np.float32)
    for _, column, rows in placements:
        up[column - first :][: rows.stop - rows.start] = change.up[rows.start : rows.stop]
    return Update(product, first, down, up)
