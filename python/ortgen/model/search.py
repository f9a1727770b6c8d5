"""Search options, from a config or a caller to the core, which checks them."""

import warnings
from collections.abc import Mapping
from typing import Any

from ortgen import _core
from ortgen._arguments import count, option_value, option_values
from ortgen._errors import ArgumentError, ModelError
from ortgen.config.spec import ModelSpec


def set_search_options(params: _core.GeneratorParams, options: Mapping[str, Any]) -> None:
    """One bad value changes nothing."""
    others = dict(options)
    bias = _bias_pairs(others.pop("logit_bias")) if "logit_bias" in others else None
    params.set_search(option_values(others), bias)


def configured_params(model: _core.Model, spec: ModelSpec) -> _core.GeneratorParams:
    """The settings that a config's search section gives."""
    params, search = _core.GeneratorParams(model), spec.search
    for biases, first_only in ((spec.rules.biases, False), (spec.rules.first_biases, True)):
        if biases:
            params.add_processor(_core.SequenceBias(biases, first_only))
    params.set_rules(spec.rules.forced_first, spec.rules.forced_last, spec.rules.renormalises)
    known = dict(params.search())
    for name in search.keys() - known.keys():
        warnings.warn(f"ignoring search.{name} in the model's config: ortgen has no such option", stacklevel=4)
    options = {name: value for name, value in search.items() if name in known and (name, value) != ("max_length", 0)}
    if options.get("top_k") == -1:  # vLLM's spelling of "no limit", which builders copied
        options["top_k"] = 0
    try:
        set_search_options(params, options)
    except ArgumentError as error:
        raise ModelError(f"in the search section of the model's config, {error}") from None
    params.max_length_yields = spec.source is not None
    return params


def _bias_pairs(bias: object) -> list[tuple[int, float]]:
    if bias is None:
        return []
    if not isinstance(bias, Mapping):
        raise ArgumentError(f"logit_bias must map token ids to numbers; got {type(bias).__name__}")
    return [(count("a logit_bias token id", token), option_value("logit_bias", value)) for token, value in bias.items()]
