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
from ortgen.graph.facts import GraphFacts
from ortgen.graph.graph_edits import follow_links
from ortgen.graph.graph_file import check_external_data, check_heads, read_graph
from ortgen.model.positions import position_limit
from ortgen.tuning import Interface, Tuning, explain, tune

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
    tuning: Tuning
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
    parts = _core.WhisperParts(
        sources.get("encoder"), opener, _core.WhisperNames(**names), decoder.tuning.shares_cross_cache
    )
    mels = _mels(files, graphs[listener].facts, names["features"])
    return PreparedWhisper(
        decoder, parts, mels, obstacle or explain([graph.tuning for graph in (*graphs.values(), decoder)])
    )


def _prepare_graph(files: ModelFiles, name: str, model_data: dict[str, bytes], obstacle: str | None) -> WhisperGraph:
    data, decoder = model_data.get(name), files.config["model"]["decoder"]
    file = read_graph(files.folder, name, data)
    facts = file.facts
    external = {key: model_data[key] for key in facts.external_sizes if key in model_data}
    check_external_data(file, external)
    check_heads(file, decoder.get("num_key_value_heads"), decoder.get("head_size"))
    _check_vocabulary(facts, files.config, file.path)
    limit = position_limit(facts, files) if file.path == files.graph else None
    if not external and follow_links(file):
        data = file.model.SerializeToString()
    batches = other_graphs(files.config).keys().isdisjoint(OPENERS)
    tuning = Tuning() if obstacle or external else tune(file, Interface(may_share_cross_cache=batches))
    return WhisperGraph(name, file.path, facts, tuning.graph or data or b"", external, tuning, limit)


def _check_vocabulary(facts: GraphFacts, config: dict[str, Any], path: Path) -> None:
    name, size = section(config, "model.decoder.outputs").get("logits", "logits"), config["model"].get("vocab_size", 0)
    if (logits := facts.outputs.get(name)) and logits[-1] not in (None, size):
        raise ModelError(f"the config has vocab_size {size}, but {path} gives {logits[-1]} logits a token")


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
