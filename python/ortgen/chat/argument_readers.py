"""Turning a call's arguments into JSON as they arrive. The grammar has made sure that they are well formed."""

import json
import re

from ortgen.chat.formats import (
    KEY,
    JsonArguments,
    KeywordArguments,
    Notation,
    QuotedArguments,
    TaggedArguments,
    to_json,
)
from ortgen.chat.reader import Emit, Reader, Step
from ortgen.chat.schemas import Schema, cases, properties, type_of

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_SCALAR = re.compile(r"[^,)]*(?=[,)])")
_DEPTH = {"{": 1, "[": 1, "}": -1, "]": -1}


def read_arguments(reader: Reader, notation: Notation, schema: Schema, emit: Emit) -> Step[None]:
    """Read up to the call's tail."""
    match notation:
        case JsonArguments():
            return _json(reader, emit)
        case KeywordArguments():
            return _keywords(reader, emit)
        case TaggedArguments():
            return _tagged(reader, notation, schema, emit)
        case QuotedArguments(quote):
            return _quoted(reader, reader.marked(quote), emit)


def _json(reader: Reader, emit: Emit) -> Step[None]:
    """An object, an array or a string."""
    depth = 0
    while True:
        emit(sign := (yield from reader.until(['"', *_DEPTH], emit)))
        if sign == '"':
            while (yield from reader.until(['"', "\\"], emit)) == "\\":
                emit("\\" + (yield from reader.character()))
            emit('"')
        if not (depth := depth + _DEPTH.get(sign, 0)):
            return


def _escaped(emit: Emit) -> Emit:
    return lambda text: emit(to_json(text)[1:-1])


def _raw_string(reader: Reader, end: str, emit: Emit) -> Step[None]:
    emit('"')
    yield from reader.until([end], _escaped(emit))
    emit('"')


def _keywords(reader: Reader, emit: Emit) -> Step[None]:
    emit("{")
    while not (yield from reader.peek([")"])):
        if (yield from reader.skip(", ")):
            emit(", ")
        key, _ = yield from reader.text_until(["="])
        emit(f"{to_json(key)}: ")
        if (yield from reader.skip("'")):
            emit('"')
            while (yield from reader.until(["'", "\\"], _escaped(emit))) == "\\":
                character = yield from reader.character()
                _escaped(emit)(_ESCAPES.get(character, character))
            emit('"')
        elif (yield from reader.peek('"[{')):
            yield from _json(reader, emit)
        else:
            word = (yield from reader.match(_SCALAR))[0]
            emit(_PYTHON_WORDS.get(word, word))
    emit("}")


def _tagged(reader: Reader, notation: TaggedArguments, schema: Schema, emit: Emit) -> Step[None]:
    before_key, after_key, end = map(reader.marked, [*notation.before.split(KEY), notation.after])
    separator = ""
    emit("{")
    while (yield from reader.skip(before_key)):
        key, _ = yield from reader.text_until([after_key])
        emit(f"{separator}{to_json(key)}: ")
        separator, types = ", ", _types(schema, key)
        if types == {"string"}:
            yield from _raw_string(reader, end, emit)
        else:
            text, _ = yield from reader.text_until([end])
            emit(_typed(text, types))
    if reader.has_ended:  # More arguments may have been on their way.
        raise EOFError
    emit("}")


def _types(schema: Schema, key: str) -> set[str]:
    objects = [(case, properties(case)) for case in cases(schema, schema)]
    values = [listed[key] for _, listed in objects if key in listed]
    values += [case.get("additionalProperties", True) for case, listed in objects if not listed]
    types = {case["type"] for value in values for case in cases(value, schema)}
    return types | {"integer"} if "number" in types else types


def _typed(text: str, types: set[str]) -> str:
    """Between tags, only the schema tells the string "1" from the number. Where it allows both, it is the number."""
    spelt = _PYTHON_WORDS.get(text, text)
    if "string" not in types:
        return spelt
    try:
        value = json.loads(spelt, parse_constant=str)
    except (ValueError, RecursionError):
        return to_json(text)
    return spelt if type_of(value) in types - {"string"} else to_json(text)


def _quoted(reader: Reader, quote: str, emit: Emit) -> Step[None]:
    depth = 0
    while True:
        word, sign = yield from reader.text_until([quote, ":", ",", *_DEPTH])
        if sign == quote:
            yield from _raw_string(reader, quote, emit)
        elif sign == ":":
            emit(f"{to_json(word) if word else ''}: ")
        else:
            emit(word + (", " if sign == "," else sign))
        if not (depth := depth + _DEPTH.get(sign, 0)):
            return
