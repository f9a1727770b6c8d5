"""Checking and rewriting each of a Whisper model's graphs, and naming their tensors for the core."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError
from ortgen.config.genai_config import section
from ortgen.config.model_files import ModelFiles
from ortgen.config.whisper import OPENERS, other_graphs
from ortgen.graph.graph_edits import follow_links
from ortgen.graph.graph_file import GraphFacts, check_external_data, check_heads, read_graph
from ortgen.model.positions import position_limit
from ortgen.tuning.lowering import Interface
from ortgen.tuning.whisper import WhisperTuning, tune_whisper

_DEFAULT_MELS = 80


@dataclass(frozen=True)
class WhisperGraph:
    """One graph, ready for a session."""

    filename: str
    path: Path
    """What `data` finds its external data beside."""
    facts: GraphFacts
    data: bytes
    """Empty if the file is to be loaded as it is."""
    external: dict[str, bytes]
    tuning: WhisperTuning
    position_limit: _core.PositionLimit | None


@dataclass(frozen=True)
class PreparedWhisper:
    """What the core needs besides the config."""

    decoder: WhisperGraph
    parts: _core.WhisperParts
    mels: int
    reason: str
    """Why it is tuned or not."""


def prepare_whisper(files: ModelFiles, model_data: dict[str, bytes], obstacle: str | None) -> PreparedWhisper:
    """`model_data` stands in for the files of those names. `obstacle` is the reason not to tune, if there is one."""
    filenames = other_graphs(files.config)
    if not filenames:
        raise ModelError(f"the config of {files.folder} has neither model.encoder nor model.encoder_decoder_init")
    _warn_of_session_options(files.config, filenames)
    listener = next(iter(filenames))
    filenames["decoder"] = files.config["model"]["decoder"]["filename"]
    graphs = {key: _prepare_graph(files, name, model_data, obstacle) for key, name in filenames.items()}
    used = {name for graph in graphs.values() for name in (graph.filename, *graph.external)}
    if unused := sorted(model_data.keys() - used):
        raise ArgumentError(f"data was added for {', '.join(unused)}, but the model reads no file of that name")

    decoder = graphs.pop("decoder")
    sources = {key: _source(graph) for key, graph in graphs.items()}
    opener = next((sources[key] for key in OPENERS if key in sources), None)
    names = _tensor_names(files.config, listener)
    parts = _core.WhisperParts(sources.get("encoder"), opener, _core.WhisperNames(**names), decoder.tuning.shares_cross)
    mels = _mels(files, graphs[listener].facts, names["features"])
    return PreparedWhisper(decoder, parts, mels, obstacle or _reason([*graphs.values(), decoder]))


def _prepare_graph(files: ModelFiles, name: str, model_data: dict[str, bytes], obstacle: str | None) -> WhisperGraph:
    path, data = files.folder.file(name), model_data.get(name)
    model, facts = read_graph(files.folder, name, data)
    external = {file: model_data[file] for file in facts.external_sizes if file in model_data}
    check_external_data(facts, files.folder, name, external)
    check_heads(model, files.config["model"]["decoder"], path)
    _check_vocabulary(facts, files.config, path)
    limit = position_limit(model, files) if path == files.graph else None
    if moved := None if external else follow_links(model, facts, path):
        path, data = moved, model.SerializeToString()
    batches = other_graphs(files.config).keys().isdisjoint(OPENERS)
    tuning = WhisperTuning() if obstacle or external else tune_whisper(model, path.parent, batches=batches)
    return WhisperGraph(name, path, facts, tuning.graph or data or b"", external, tuning, limit)


def _check_vocabulary(facts: GraphFacts, config: dict[str, Any], path: Path) -> None:
    names = Interface.of(config)
    if (logits := facts.outputs.get(names.logits)) and logits[-1] not in (None, names.vocab_size):
        raise ModelError(f"the config has vocab_size {names.vocab_size}, but {path} gives {logits[-1]} logits a token")


def _source(graph: WhisperGraph) -> _core.WhisperSource:
    return _core.WhisperSource(os.fsencode(graph.path), graph.data, graph.external, graph.tuning.program)


def _tensor_names(config: dict[str, Any], listener: str) -> dict[str, str]:
    """`listener` is the section of the graph that takes the features."""
    given: dict[str, Any] = {}
    for key in ("decoder", listener):
        given |= section(config, f"model.{key}.inputs") | section(config, f"model.{key}.outputs")
    early = listener != "encoder"
    names = {
        "features": given.get("audio_features", "encoder_input_ids" if early else "audio_features"),
        "hidden_states": given.get("encoder_hidden_states", "encoder_hidden_states"),
    }
    for cache in ("past_key", "past_value", "present_key", "present_value"):
        names[f"cross_{cache}"] = given.get(f"cross_{cache}_names", f"{cache}_cross_%d")
    for role, name in names.items():
        if not isinstance(name, str):
            raise ModelError(f"the config's name for {role} must be a string, not {name!r}")
    return names


def _mels(files: ModelFiles, facts: GraphFacts, features: str) -> int:
    shape = facts.inputs.get(features, ())
    declared = shape[1] if len(shape) == 3 else None
    mels = declared or files.folder.read_json("config.json", optional=True).get("num_mel_bins")
    return mels if type(mels) is int and 0 < mels <= 512 else _DEFAULT_MELS


def _warn_of_session_options(config: dict[str, Any], keys: dict[str, str]) -> None:
    shared = section(config, "model.decoder.session_options")
    for key in keys:
        for name, value in section(config, f"model.{key}.session_options").items():
            if value and value != shared.get(name):
                message = f"ignoring model.{key}.session_options.{name}: the decoder's options serve every graph"
                warnings.warn(message, stacklevel=2)


def _reason(graphs: list[WhisperGraph]) -> str:
    products = sum(graph.tuning.products for graph in graphs)
    programs = [graph.tuning.program for graph in graphs if graph.tuning.program]
    changes = [f"{products} quantised products on the {programs[0].instruction_set} kernels"] if products else []
    if graphs[-1].tuning.shares_cross:
        changes.append("beams in one batch")
    return f"in part ({', '.join(changes)})" if changes else "its graphs have no products that the kernels take"
