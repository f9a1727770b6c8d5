"""The last step before a session is made: check the graph's files, and rewrite it if it is to be tuned."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.config.genai_config import provider_options
from ortgen.config.model_files import ModelFiles
from ortgen.config.whisper import is_whisper
from ortgen.graph.facts import GraphFacts
from ortgen.graph.graph_edits import follow_links, keep_whole_caches, widen_empty_defaults
from ortgen.graph.graph_file import check_external_data, check_heads, read_graph
from ortgen.model.positions import position_limit
from ortgen.model.whisper_parts import prepare_whisper
from ortgen.tuning import Interface, Tuning, explain, tune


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
    path: Path | None = field(default=None, kw_only=True)
    """What `data` finds its external data beside, if that is not the graph's file."""
    whisper: _core.WhisperParts | None = None
    mels: int | None = None
    """The bands in a Whisper model's audio features."""


def prepare(files: ModelFiles, model_data: dict[str, bytes], tuned: bool | None) -> PreparedGraph:
    """`model_data` stands in for the files of those names."""
    if is_whisper(files.config):
        return _prepare_whisper(files, model_data, tuned)
    external = dict(model_data)
    filename = files.config["model"]["decoder"]["filename"]
    data = external.pop(filename, None)
    file = read_graph(files.folder, filename, data)
    facts, decoder = file.facts, files.config["model"]["decoder"]
    if unused := sorted(external.keys() - facts.external_sizes.keys()):
        raise ArgumentError(f"data was added for {', '.join(unused)}, but the model reads no file of that name")
    check_external_data(file, external)
    check_heads(file, decoder.get("num_key_value_heads"), decoder.get("head_size"))
    limit = position_limit(facts, files)

    moved = file.path if not external and follow_links(file) else None
    # The WebGPU provider crashes the process on a MatMul with an empty operand.
    on_webgpu = any("WebGpu" in entry for entry in provider_options(files.config))
    if any([keep_whole_caches(file), on_webgpu and widen_empty_defaults(file), moved]):
        data = file.model.SerializeToString()

    obstacle = _obstacle_to_tuning(files, bool(external), tuned) or _disagreement(files, facts)
    tuning = Tuning(obstacle=obstacle) if obstacle else tune(file, _interface(files))
    traits = _core.GraphTraits(facts.attends_by_length, facts.cache_in_place, facts.rotary_switch_length, limit)
    return PreparedGraph(tuning.graph or data or b"", external, traits, tuning.program, explain([tuning]), path=moved)


def _interface(files: ModelFiles) -> Interface:
    decoder = files.config["model"]["decoder"]
    fed = (decoder.get("inputs", {}).get(name, name) for name in ("input_ids", "attention_mask", "position_ids"))
    ids, mask, positions = fed
    logits, vocab_size = decoder.get("outputs", {}).get("logits", "logits"), files.config["model"].get("vocab_size", 0)
    return Interface(ids, mask, positions, logits, vocab_size, may_page=True, may_select_logit_rows=True)


def _disagreement(files: ModelFiles, facts: GraphFacts) -> str | None:
    """A rewritten graph declares no cache and no vocabulary, so only the stock decoder can fault the config."""
    interface = _interface(files)
    if (logits := facts.outputs.get(interface.logits)) and logits[-1] not in (None, interface.vocab_size):
        return f"it does not give {interface.vocab_size} logits a token"
    decoder = files.config["model"]["decoder"]
    layers = decoder.get("num_hidden_layers") or 0
    for side, cache, declared in (("inputs", "past", facts.inputs), ("outputs", "present", facts.outputs)):
        for key in (f"{cache}_key_names", f"{cache}_value_names"):
            pattern = decoder.get(side, {}).get(key)
            if layers and isinstance(pattern, str) and pattern.replace("%d", "0") not in declared:
                return f"its {side} do not include {pattern}"
    halves = sum(len(shape) - 3 for shape in facts.inputs.values() if len(shape) > 3)  # Rank 5 holds keys and values.
    return None if halves == 2 * layers else f"its inputs are not the cache of {layers} layers"


def _prepare_whisper(files: ModelFiles, model_data: dict[str, bytes], tuned: bool | None) -> PreparedGraph:
    whisper = prepare_whisper(files, model_data, _obstacle_to_tuning(files, False, tuned))
    graph, traits = whisper.decoder, _core.GraphTraits(False, False, 0, whisper.decoder.position_limit)
    decoder = (graph.data, graph.external, traits, graph.tuning.program)
    return PreparedGraph(*decoder, whisper.reason, whisper.parts, whisper.mels, path=graph.path)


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
