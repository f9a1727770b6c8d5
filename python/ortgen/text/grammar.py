"""Compiling grammars with llguidance."""

import json
import re
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.sources.folder import ModelFolder
from ortgen.text.grammar_matcher import GrammarMatcher, call_llguidance
from ortgen.text.grammar_trial import find_danger
from ortgen.text.grammar_vocabulary import GrammarVocabulary
from ortgen.text.tokenizer_files import load_tokenizer

if TYPE_CHECKING:
    from llguidance._lib import JsonCompileOptions

KINDS = ("json_schema", "regex", "lark_grammar")
_LONG_LINE = re.compile(r"^(.{100}).{5,}(.{100})$", re.MULTILINE)
_COUNT_KEYWORD = re.compile("(min|max)(Items|Length|Properties|Contains)")

# Given free whitespace, a small model can spend all its tokens on it. A schema's own "x-guidance" overrides this.
_JSON_LAYOUT: "JsonCompileOptions" = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}


class GrammarCompiler:
    """Compiles for one model. Indexing its vocabulary takes tenths of a second, so that is done once, when needed.

    `starts_text` says that a reply's tokens are a whole text's, as a text-to-text model's are.
    """

    def __init__(
        self, tokenizer_folder: ModelFolder, vocab_size: int, eos_tokens: Sequence[int], *, starts_text: bool = False
    ) -> None:
        self._starts_text = starts_text
        self._folder, self._vocab_size, self._eos_tokens = tokenizer_folder, vocab_size, list(eos_tokens)
        self._fork_guard, self._lock = _core.ForkGuard(), threading.Lock()
        self._vocabulary: GrammarVocabulary | None = None

    def compile(self, kind: str, data: str | Mapping[str, Any]) -> GrammarMatcher:
        """A matcher at the start of the grammar. Raises `ArgumentError` if the grammar is not valid."""
        import llguidance

        if kind not in KINDS:
            raise ArgumentError(f"the guidance type must be one of {', '.join(KINDS)}; got {kind!r}")
        vocabulary = self._indexed_vocabulary()
        try:
            grammar = _grammar(kind, data, vocabulary)
        except (ValueError, TypeError, RecursionError) as error:
            raise ArgumentError(f"the {kind} is not valid: {error}") from None
        if self._starts_text and vocabulary.marks_start:
            grammar = _after_space(grammar, is_lark=kind == "lark_grammar")
        if danger := find_danger(grammar, vocabulary.names, vocabulary.index.vocab_size):
            raise ArgumentError(f"the {kind} cannot be compiled: {danger}")
        limits = llguidance.LLParserLimits(verbose_errors=False)
        compiled = call_llguidance(llguidance.LLMatcher, vocabulary.index, grammar, log_level=0, limits=limits)
        matcher = GrammarMatcher(compiled)
        if matcher.is_error():
            raise ArgumentError(f"the {kind} is not valid: {_error_of(matcher)}")
        started = matcher.deep_copy()
        started.compute_bitmask()
        if started.is_error():
            raise ArgumentError(f"the {kind} allows no text, or is too complex to follow: {_error_of(started)}")
        return matcher

    def _indexed_vocabulary(self) -> GrammarVocabulary:
        if not self._eos_tokens:
            raise ArgumentError("guidance needs an EOS token to end on, and this model has none")
        with self._fork_guard, self._lock:
            if self._vocabulary is None:
                vocabulary = load_tokenizer(self._folder).vocabulary
                try:
                    self._vocabulary = GrammarVocabulary(vocabulary, self._vocab_size, self._eos_tokens)
                except ValueError as error:
                    raise ArgumentError(f"guidance cannot use this model's tokenizer: {error}") from None
            return self._vocabulary


def _error_of(matcher: GrammarMatcher) -> str:
    """Without the middle of long lines, since llguidance quotes the grammar several times over."""
    return _LONG_LINE.sub(r"\1 ... \2", matcher.get_error().removesuffix("<non-verbose/>").strip())


def _grammar(kind: str, data: str | Mapping[str, Any], vocabulary: GrammarVocabulary) -> str:
    from llguidance import LLMatcher

    is_schema = kind == "json_schema"
    if is_schema and isinstance(data, Mapping):
        data = json.dumps(dict(data))
    if not isinstance(data, str):
        raise TypeError(f"it must be {'a dict or ' if is_schema else ''}a string, not {type(data).__name__}")
    if is_schema:
        schema = json.loads(data, object_hook=_with_integer_counts)
        return LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=_JSON_LAYOUT)
    if kind == "regex":
        return LLMatcher.grammar_from_regex(data)
    return LLMatcher.grammar_from_lark(vocabulary.number_tokens(data))


def _after_space(grammar: str, *, is_lark: bool) -> str:
    """With the space that marks a text's first word. The model has never seen a first word without it."""
    (body,) = [{"lark_grammar": grammar}] if is_lark else json.loads(grammar)["grammars"]
    return json.dumps({"grammars": [{"lark_grammar": 'start: " " @body'}, body | {"name": "body"}]})


def inline_schema(schema: str | Mapping[str, Any], *, lenient: bool = False) -> str:
    """A JSON schema as the body of a Lark rule. If `lenient`, the keywords that llguidance lacks are ignored."""
    plain = json.loads(
        schema if isinstance(schema, str) else json.dumps(dict(schema)), object_hook=_with_integer_counts
    )
    plain = {} if plain is True else dict(plain)
    plain["x-guidance"] = {**_JSON_LAYOUT, "lenient": lenient, **plain.get("x-guidance", {})}
    return f"%json {json.dumps(plain)}"


def _with_integer_counts(schema: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema takes 2.0 for an integer, and llguidance does not."""
    for key, value in schema.items():
        if _COUNT_KEYWORD.fullmatch(key) and isinstance(value, float) and value.is_integer():
            schema[key] = int(value)
    return schema
