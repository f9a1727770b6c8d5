"""How many positions a decoder's graph has, where that is fewer than its config promises."""

import os

from ortgen import _core
from ortgen.config.model_files import ModelFiles
from ortgen.graph.facts import GraphFacts
from ortgen.sources.layouts import GENAI_CONFIG


def position_limit(facts: GraphFacts, files: ModelFiles) -> _core.PositionLimit | None:
    """None if the graph has all the positions of the config's context, or has no table that tells."""
    promised, rows = files.config["model"]["context_length"], facts.positions
    if not 0 < rows < promised:
        return None
    cause = f"{files.graph.name} has only {rows} positions, but the context length is {promised}"
    config = next((name for name in (GENAI_CONFIG, "config.json") if files.folder.has(name)), None)
    remedy = f"correct {config} of {files.id}, or its overlay" if config else f"{files.id} has no config.json to say so"
    return _core.PositionLimit(rows, os.fsencode(f"{cause}; {remedy}"))
