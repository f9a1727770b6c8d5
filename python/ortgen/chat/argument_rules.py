"""The grammar of a call's arguments. llguidance compiles JSON; the other notations are built from the schema here."""

import json
import re
from collections.abc import Callable
from typing import Any

from ortgen.chat.formats import (
    KEY,
    JsonArguments,
    KeywordArguments,
    Notation,
    QuotedArguments,
    TaggedArguments,
    to_json,
)
from ortgen.chat.lark import ANY_TEXT, Lark, either, literal, regex
from ortgen.chat.schemas import Schema, cases, properties, required, standalone
from ortgen.text.grammar import inline_schema

_ANY_KEY = r"/[A-Za-z_][A-Za-z0-9_.\-]*/"
_BARE_KEY = re.compile(r"[^\s<>=(){}\[\],:]([^<>=(){}\[\],:]*)")
_SINGLE_QUOTED = r"/'([^'\\\x00-\x1F]|\\['\x22\\nrt])*'/"
_STRING_RULES = {"enum", "pattern", "minLength", "maxLength", "format"}
_NOT_FOLLOWED = {"patternProperties", "minProperties", "maxProperties", "prefixItems"}
_PYTHON_WORDS = {"boolean": [True, False], "null": [None]}
_MOST_ORDERED = 64  # llguidance has that many bits for the properties already written

Member = Callable[[str | None, Any], str]
"""From a key, or None for any, and the schema of its value."""


class ArgumentRules:
    """Adds one tool's rules to a grammar. Raises ValueError for a schema that it cannot follow."""

    def __init__(self, lark: Lark, root: Schema, *, strict: bool) -> None:
        self._lark, self._root, self._strict = lark, root, strict
        self._values: dict[str, str] = {}

    def arguments(self, notation: Notation) -> str:
        """The expression for all the arguments."""
        match notation:
            case JsonArguments():
                return self._lark.rule(inline_schema(self._root, lenient=not self._strict))
            case QuotedArguments(quote):
                return self._quoted(self._root, quote)
            case KeywordArguments():
                return self._object(self._keyword, literal(", "))
            case TaggedArguments():
                return self._object(lambda key, schema: self._tagged(key, schema, notation), '""')

    def _cases(self, schema: Any) -> list[Schema]:
        if not (found := cases(schema, self._root)):
            raise ValueError("it allows no value")
        return found

    def _check_followed(self, case: Schema) -> None:
        if self._strict and (keywords := case.keys() & _NOT_FOLLOWED):
            raise ValueError(f"{min(keywords)} cannot be enforced in this model's format")

    def _object(self, member: Member, separator: str) -> str:
        return either(self._members(case, member, separator) for case in self._cases(self._root))

    def _members(self, case: Schema, member: Member, separator: str) -> str:
        """In any order, each at most once, since templates differ in the order that they teach."""
        self._check_followed(case)
        listed, needed, others = properties(case), required(case), case.get("additionalProperties", True)
        if not listed and others is False:
            return '""'
        if any(key not in listed for key in needed):
            raise ValueError("it requires a property that it forbids")
        items = [self._lark.rule(member(key, listed[key])) for key in dict.fromkeys([*needed, *listed])]
        if not items:
            item = self._lark.rule(member(None, others))
            return f"({item} ({separator} {item})*)?"
        if len(items) > _MOST_ORDERED:
            item = self._lark.rule(either(items[len(needed) :] or ['""']))
            head = f" {separator} ".join(items[: len(needed)]) or item
            return f"({head} ({separator} {item})*)" if items[len(needed) :] else f"({head})"
        first, rest = self._lark.new_name(), self._lark.new_name()
        options = (f"{item} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, item in enumerate(items))
        self._lark.define(f"{first}::_", "\n  | ".join(options))
        done = f'"" %if is_ones([0:{len(needed)}])' if needed else '""'
        self._lark.define(f"{rest}::_", f"{done}\n  | {separator} {first}::_ %if not(is_ones([0:{len(items)}]))")
        return f"{first}::0x0" if needed else f"({first}::0x0)?"

    def _json(self, case: Schema) -> str:
        return self._lark.rule(inline_schema(standalone(case, self._root), lenient=not self._strict))

    def _json_or_python(self, case: Schema) -> str:
        """Templates print True, False and None as Python does, and their models have learnt that."""
        words = case.get("enum", _PYTHON_WORDS[case["type"]]) if case["type"] in _PYTHON_WORDS else []
        return either([self._json(case), *(literal(str(word)) for word in words)])

    def _keyword(self, key: str | None, schema: Any) -> str:
        options = []
        for case in self._cases(schema):
            options.append(self._json_or_python(case))
            if case["type"] == "string" and not case.keys() & _STRING_RULES:
                options.append(_SINGLE_QUOTED)
            elif case["type"] == "string":
                options += [literal(f"'{text}'") for text in case.get("enum", []) if ascii(text) == f"'{text}'"]
        return f'{_key(key)} "=" {either(options)}'

    def _tagged(self, key: str | None, schema: Any, notation: TaggedArguments) -> str:
        before_key, after_key = map(self._lark.markup, notation.before.split(KEY))
        options = [
            self._lark.until(_raw_string(case), notation.after)
            if case["type"] == "string"
            else f"{self._json_or_python(case)} {self._lark.markup(notation.after)}"
            for case in self._cases(schema)
        ]
        return f"{before_key} {_key(key)} {after_key} {either(options)}"

    def _quoted(self, schema: Any, quote: str) -> str:
        identity = json.dumps(schema)
        if identity not in self._values:
            name = self._values[identity] = self._lark.new_name()
            self._lark.define(name, either([self._quoted_case(case, quote) for case in self._cases(schema)]))
        return self._values[identity]

    def _quoted_case(self, case: Schema, quote: str) -> str:
        mark = self._lark.markup(quote)

        def member(key: str | None, schema: Any) -> str:
            spelt = _key(key) if key is None or _BARE_KEY.fullmatch(key) else f"{mark} {literal(key)} {mark}"
            return f'{spelt} ":" {self._quoted(schema, quote)}'

        if case["type"] == "string":
            return f"{mark} {self._lark.until(_raw_string(case), quote)}"
        if case["type"] not in ("object", "array"):
            return self._json(case)
        if "enum" in case:
            return either(self._quoted(_exactly(value), quote) for value in case["enum"])
        if case["type"] == "object":
            return f'"{{" {self._members(case, member, literal(","))} "}}"'
        self._check_followed(case)
        if "sequence" in case:
            items = ' "," '.join(self._quoted(item, quote) for item in case["sequence"])
            return f'"[" {items} "]"'
        least, most = int(case.get("minItems", 0)), case.get("maxItems")
        if most == 0:
            return '"[" "]"'
        item = self._quoted(True if "prefixItems" in case else case.get("items", True), quote)
        more = f'("," {item}){{{max(least - 1, 0)},{"" if most is None else int(most) - 1}}}' if most != 1 else ""
        return f'"[" ({item} {more}){"" if least else "?"} "]"'


def _exactly(value: Any) -> Schema:
    """The schema of one value, spelt out to its scalars. "sequence" is our own keyword."""
    if isinstance(value, dict):
        listed = {key: _exactly(item) for key, item in value.items()}
        return {"type": "object", "properties": listed, "required": list(value), "additionalProperties": False}
    return {"type": "array", "sequence": list(map(_exactly, value))} if isinstance(value, list) else {"const": value}


def _key(key: str | None) -> str:
    if key is not None and not _BARE_KEY.fullmatch(key):
        raise ValueError(f"this model's format cannot write the name {to_json(key):.80}")
    return _ANY_KEY if key is None else literal(key)


def _raw_string(case: Schema) -> str:
    """A terminal expression for the characters of a string."""
    if "enum" in case:
        return either(map(literal, case["enum"]))
    rules = []
    if case.keys() & {"minLength", "maxLength"}:
        most = int(case["maxLength"]) if "maxLength" in case else ""
        rules.append(f"/(?s:.{{{int(case.get('minLength', 0))},{most}}})/")
    if isinstance(pattern := case.get("pattern"), str):
        is_closed = re.search(r"(?<!\\)(\\\\)*\$$", pattern)
        inner = regex((pattern[:-1] if is_closed else pattern).removeprefix("^"))
        rules.append(f"({'' if pattern.startswith('^') else ANY_TEXT} {inner} {'' if is_closed else ANY_TEXT})")
    return " & ".join(rules) or ANY_TEXT
