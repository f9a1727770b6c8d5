"""Compiling grammars with llguidance."""

import json
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ortgen._errors import ArgumentError
from ortgen._locks import ForkAwareLock
from ortgen.api.model import Model
from ortgen.loading.tokenizer import load_tokenizer

if TYPE_CHECKING:
    import llguidance
    from llguidance._lib import JsonCompileOptions

_TYPES = ("json_schema", "regex", "lark_grammar")

# Given free whitespace, a small model can spend all its tokens on it. A schema's own "x-guidance" overrides this.
_JSON_LAYOUT: "JsonCompileOptions" = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}

# As a constant in a schema, this overflows llguidance's stack, which ends the process.
_FATAL_INTEGER = str(-(2**63))

# Indexing a vocabulary takes a few tenths of a second, so it is done once for each model.
_vocabularies: "weakref.WeakKeyDictionary[Model, llguidance.LLTokenizer]" = weakref.WeakKeyDictionary()
_vocabularies_lock = ForkAwareLock()


def compile_grammar(model: Model, kind: str, data: str | Mapping[str, Any]) -> "llguidance.LLMatcher":
    """A matcher at the start of the grammar. Raises `ArgumentError` if the grammar is not valid."""
    import llguidance

    if kind not in _TYPES:
        raise ArgumentError(f"the guidance type must be one of {', '.join(_TYPES)}; got {kind!r}")
    try:
        grammar = _grammar(kind, data)
    except (ValueError, TypeError, RecursionError) as error:
        raise ArgumentError(f"the {kind} is not valid: {error}") from None
    if kind != "regex" and _FATAL_INTEGER in grammar:
        raise ArgumentError(f"the {kind} has {_FATAL_INTEGER}; the least integer it can have is {1 - 2**63}")
    matcher = llguidance.LLMatcher(_vocabulary(model), grammar, log_level=0)
    if matcher.is_error():
        raise ArgumentError(f"the {kind} is not valid: {matcher.get_error().strip()}")
    return matcher


def _grammar(kind: str, data: str | Mapping[str, Any]) -> str:
    from llguidance import LLMatcher

    if kind == "json_schema":
        schema = data if isinstance(data, str) else json.dumps(dict(data))
        return LLMatcher.grammar_from_json_schema(schema, defaults=_JSON_LAYOUT)
    if not isinstance(data, str):
        raise TypeError(f"it must be a string, not a {type(data).__name__}")
    return LLMatcher.grammar_from_regex(data) if kind == "regex" else LLMatcher.grammar_from_lark(data)


def _vocabulary(model: Model) -> "llguidance.LLTokenizer":
    with _vocabularies_lock:
        if model not in _vocabularies:
            _vocabularies[model] = _index_vocabulary(model)
        return _vocabularies[model]


def _index_vocabulary(model: Model) -> "llguidance.LLTokenizer":
    import llguidance

    if not model.eos_token_ids:
        raise ArgumentError("guidance needs an EOS token to end on, and this model has none")
    vocabulary = load_tokenizer(model.info.tokenizer_folder).vocabulary
    size = max(model.vocab_size, vocabulary.size)
    try:
        return llguidance.LLTokenizer(vocabulary.backend.to_str(), n_vocab=size, eos_token=model.eos_token_ids)
    except ValueError as error:
        raise ArgumentError(f"guidance cannot use this model's tokenizer: {error}") from None
