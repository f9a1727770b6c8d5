"""Comparing a decoder's graph with its config: what the graph adds to it, and where the two disagree."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortgen._errors import ModelError
from ortgen.config.spec import ModelSpec
from ortgen.graph.facts import GraphFacts
from ortgen.graph.graph_file import GraphFile
from ortgen.model.interfaces import cross_links
from ortgen.sources.layouts import GENAI_CONFIG


class PositionLimit(NamedTuple):
    positions: int
    cause: bytes


def with_states(spec: ModelSpec, facts: GraphFacts) -> ModelSpec:
    """A config names the recurrent states, but only the graph says which layers have them."""
    names, states, layers = spec.names, list[tuple[str, str]](), []
    for layer in range(spec.layers):
        pairs = ((names.past_conv, names.present_conv), (names.past_recurrent, names.present_recurrent))
        named = [(past.replace("%d", str(layer)), present.replace("%d", str(layer))) for past, present in pairs]
        own = [pair for pair in named if pair[0] in facts.inputs and pair not in states]
        states += own
        if own and (names.past or names.past_key).replace("%d", str(layer)) not in facts.inputs:
            layers.append(layer)
    return replace(spec, states=states, recurrent_layers=layers)


def check_vocabulary(file: GraphFile, spec: ModelSpec) -> None:
    if (logits := file.facts.outputs.get(spec.names.logits)) and logits[-1] not in (None, spec.vocab_size):
        found = f"{file.path.name} gives {logits[-1]} logits a token"
        raise ModelError(f"cannot load {file.path}: the config has vocab_size {spec.vocab_size}, but {found}")


def position_limit(file: GraphFile, spec: ModelSpec, model_id: str) -> PositionLimit | None:
    """None if the graph has all the positions of the config's context, or has no table that tells."""
    positions, name = file.facts.positions, Path(file.filename).name
    if not 0 < positions < spec.context_length:
        return None
    cause = f"{name} has only {positions} positions, but the context length is {spec.context_length}"
    config = next(filter(file.folder.has, (GENAI_CONFIG, "config.json")), None)
    remedy = f"correct {config} of {model_id}, or its overlay" if config else f"{model_id} has no config.json to say so"
    return PositionLimit(positions, os.fsencode(f"{cause}; {remedy}"))


def disagreement(spec: ModelSpec, facts: GraphFacts) -> str | None:
    """A graph that is rewritten whole declares no cache, so only the dense decoder can fault the config."""
    names = spec.names
    pasts = [names.past] if names.past else [names.past_key, names.past_value]
    presents = [names.present] if names.past else [names.present_key, names.present_value]
    layers = [layer for layer in range(spec.layers) if layer not in spec.recurrent_layers]
    for side, patterns, declared in (("inputs", pasts, facts.inputs), ("outputs", presents, facts.outputs)):
        for pattern in patterns:
            if layers and pattern.replace("%d", str(layers[0])) not in declared:
                return f"its {side} do not include {pattern}"
    shapes = [facts.inputs[name] for name in facts.inputs.keys() - dict(spec.states).keys()]
    halves = sum(len(shape) - 3 for shape in shapes if len(shape) > 3)  # Rank 5 holds keys and values.
    halves -= len(cross_links(spec))
    return None if halves == 2 * len(layers) else f"its inputs are not the cache of {spec.layers} layers"
