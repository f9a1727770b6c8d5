"""The last step before a session is made: check the graph's files, and rewrite it if it is to be tuned."""

import os
from dataclasses import dataclass

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.loading.genai_config import provider_options
from ortgen.loading.graph_file import check_external_data, describe, parse
from ortgen.loading.model_files import ModelFiles
from ortgen.loading.tuning import Tuning, tune


@dataclass(frozen=True)
class PreparedGraph:
    """What the core needs besides the config."""

    data: bytes
    """Empty if the file is to be loaded as it is."""
    external: dict[str, bytes]
    traits: _core.GraphTraits
    program: _core.TunedProgram | None
    reason: str
    """Why it is tuned or not."""


def prepare(files: ModelFiles, model_data: dict[str, bytes], tuned: bool | None) -> PreparedGraph:
    """`model_data` stands in for the files of those names."""
    external = dict(model_data)
    data = external.pop(files.config["model"]["decoder"]["filename"], None)
    model = parse(files.graph, data)
    facts = describe(model, files.graph)
    if unused := sorted(external.keys() - facts.external_sizes.keys()):
        raise ArgumentError(f"data was added for {', '.join(unused)}, but the model reads no file of that name")
    check_external_data(facts, files.graph, files.folder, external)

    obstacle = _obstacle_to_tuning(files, bool(external), tuned)
    tuning = Tuning(None, None, obstacle) if obstacle else tune(model, files.graph.parent, files.config)
    traits = _core.GraphTraits(facts.attends_by_length, facts.cache_in_place, facts.rotary_switch_length)
    return PreparedGraph(tuning.graph or data or b"", external, traits, tuning.program, tuning.reason)


def _obstacle_to_tuning(files: ModelFiles, weights_in_memory: bool, tuned: bool | None) -> str | None:
    if tuned is False:
        return "tuned=False was given"
    if tuned is None and os.environ.get("ORTGEN_TUNED") == "0":
        return "ORTGEN_TUNED=0 is set"
    if provider_options(files.config):
        return "the tuned path is for the CPU"
    if weights_in_memory:
        return "its external data was given as bytes"
    return None
