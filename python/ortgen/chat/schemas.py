"""Reading a tool's JSON schema, and loosening one that cannot be enforced whole."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")
_ALL_TYPES = (*TYPES, "integer")
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_ADDS_PROPERTIES = {"anyOf", "oneOf", "allOf", "$ref", "patternProperties", "if", "dependentSchemas"}
_MOST_CASES = 256
_SKELETON_DEPTH = 4


def type_of(value: Any) -> str:
    """JSON Schema's name for the type of a value."""
    return _TYPE_OF.get(type(value), "null")


def unknown_types(schema: Any) -> Iterator[Any]:
    """The values of "type" that JSON Schema does not have, such as "str"."""
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            types = part.get("type", [])
            yield from (kind for kind in (types if isinstance(types, list) else [types]) if kind not in _ALL_TYPES)
            pending += [part.get(key) for key in ("items", "prefixItems", "anyOf", "oneOf", "allOf")]
            pending += [list(part[key].values()) for key in ("properties", "$defs") if isinstance(part.get(key), dict)]


def arguments_schema(parameters: Schema) -> Schema:
    """Arguments are an object. Unless the schema allows them, a model may not invent further ones."""
    schema = parameters | {"type": "object"}
    listed, required = schema.get("properties"), schema.get("required")
    lists_all = isinstance(listed, dict) and not (isinstance(required, list) and {*map(str, required)} - listed.keys())
    if not parameters or (lists_all and not schema.keys() & _ADDS_PROPERTIES):
        schema.setdefault("additionalProperties", False)
    return schema


def loosenings(schema: Schema) -> Iterator[Schema]:
    """Ever less of a schema of arguments: its structure, its first level, and at last any object."""
    for depth in (_SKELETON_DEPTH, 1):
        try:
            yield _skeleton(schema, schema, depth)
        except (ValueError, RecursionError):
            continue
    yield {"type": "object"}


def _skeleton(schema: Any, root: Schema, depth: int) -> Schema:
    """Only types, choices of values, properties and items."""
    options = []
    for case in cases(schema, root):
        kept: Schema = {key: case[key] for key in ("type", "enum") if key in case}
        if depth and case["type"] == "object" and (listed := properties(case)):
            kept["properties"] = {key: _skeleton(value, root, depth - 1) for key, value in listed.items()}
            kept |= {"required": required(case), "additionalProperties": False}
        elif depth and case["type"] == "array" and isinstance(case.get("items"), dict):
            kept["items"] = _skeleton(case["items"], root, depth - 1)
        options.append(kept)
    return options[0] if len(options) == 1 else {"anyOf": options} if options else {}


def required(case: Schema) -> list[str]:
    """The names that an object must have."""
    names = case.get("required")
    return list(dict.fromkeys(map(str, names))) if isinstance(names, list) else []


def properties(case: Schema) -> Schema:
    """The schemas of the properties that an object lists or requires."""
    listed = case["properties"] if isinstance(case.get("properties"), dict) else {}
    unlisted = {name: case.get("additionalProperties", True) for name in required(case) if name not in listed}
    return {name: schema for name, schema in (listed | unlisted).items() if schema is not False}


def cases(schema: Any, root: Schema) -> list[Schema]:
    """The schema as alternatives of one "type" each, with no reference or combination at the top.

    A "const" becomes an "enum". Raises ValueError for a schema that is too involved, or refers to nothing.
    """
    found: list[Schema] = []
    pending = [schema]
    for _ in range(4 * _MOST_CASES):
        if not pending:
            return found
        if (case := pending.pop(0)) is False:
            continue
        case = dict(case) if isinstance(case, dict) else {}
        if "$ref" in case:
            pending.append(_both(_resolve(case.pop("$ref"), root), case))
        elif isinstance(parts := case.pop("allOf", None), list) and parts:
            pending.append(_both(parts[0], case | {"allOf": parts[1:]}))
        elif isinstance(options := case.pop("anyOf", None) or case.pop("oneOf", None), list):
            pending += [_both(option, case) for option in options]
        else:
            found += _by_type(case)
    raise ValueError("it has too many alternatives, or refers to itself without end")


def _by_type(case: Schema) -> list[Schema]:
    given = case.get("type")
    types = [kind for kind in (given if isinstance(given, list) else [given]) if kind in _ALL_TYPES]
    values = [case.pop("const")] if "const" in case else case.get("enum")
    if not isinstance(values, list):
        case.pop("enum", None)
        return [case | {"type": kind} for kind in types or (["object"] if "properties" in case else TYPES)]
    types += ["integer"] if "number" in types else []
    kinds = [kind for kind in dict.fromkeys(map(type_of, values)) if not types or kind in types]
    return [{"type": kind, "enum": [value for value in values if type_of(value) == kind]} for kind in kinds]


def _both(first: Any, second: Schema) -> Any:
    """Of two values for a keyword the first counts, but properties and combinations add up."""
    if not isinstance(first, dict):
        return first and second
    merged = second | first
    if isinstance(ours := first.get("properties"), dict) and isinstance(theirs := second.get("properties"), dict):
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours.keys() & theirs.keys()}
        merged["properties"] = theirs | ours | shared
    for key in ("required", "allOf"):
        if isinstance(first.get(key), list) and isinstance(second.get(key), list):
            merged[key] = second[key] + first[key]
    return merged


def _resolve(reference: Any, root: Schema) -> Any:
    target: Any = root
    start, *steps = unquote(str(reference)).split("/")
    try:
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        start = ""
    if start != "#":
        raise ValueError(f"it has no {reference!r:.80}")
    return target


def standalone(schema: Schema, root: Schema) -> Schema:
    """A part of `root`, with what its references need."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            is_local = isinstance(reference := value.get("$ref"), str) and reference.startswith("#")
            inner = {key: moved(item) for key, item in value.items() if key != "$id"}
            return inner | {"$ref": f"#/$defs/root{value['$ref'][1:]}"} if is_local else inner
        return [moved(item) for item in value] if isinstance(value, list) else value

    own: Schema = moved(schema)
    return own if own == schema else own | {"$defs": {"root": moved(root)}}
