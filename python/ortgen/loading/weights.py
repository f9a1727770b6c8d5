"""The precision and size of a model's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortgen.graph.graph_file import check_external_data, read_graph
from ortgen.graph.precision import precision_of
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import PRECISIONS, RECORD_FILE


@dataclass(frozen=True)
class Weights:
    """What a model has on disk."""

    precision: str
    size_bytes: int
    """Of its graphs and their external data."""
    quantised_source: list[str]
    """For a conversion, what became of each quantised format that its checkpoint had."""

    def __str__(self) -> str:
        return "; ".join([f"{self.precision}, {self.size_bytes / 2**20:,.1f} MiB", *self.quantised_source])


def describe_weights(folder: ModelFolder, graphs: Sequence[str]) -> Weights:
    """The first of `graphs` gives the precision, unless a conversion's record does. Raises if a file is damaged."""
    record = folder.read_json(RECORD_FILE, optional=True)
    recorded = "int4" if record.get("layer_bits") == [4] else record.get("precision")  # int8 keeps 4-bit layers.
    precision = recorded if recorded in PRECISIONS else None
    paths: set[Path] = set()
    for name in dict.fromkeys(graphs):
        file = read_graph(folder, name)
        check_external_data(file)
        precision = precision or precision_of(file.model)
        paths.update([file.path], (file.path.parent / data for data in file.facts.external_sizes))
    notes = listed if isinstance(listed := record.get("quantised_source"), list) else []
    return Weights(str(precision), sum(path.stat().st_size for path in paths), list(map(str, notes)))
