"""The keywords that constrain a reply, as arguments for `set_guidance`."""

import json
from collections.abc import Mapping
from typing import Any

from ortgen._errors import ArgumentError

KINDS = ("json_schema", "regex", "lark_grammar")


def pop_guidance(options: dict[str, Any]) -> tuple[str, str] | None:
    """Take the one constraint, if any, out of a call's options."""
    given = {kind: value for kind in KINDS if (value := options.pop(kind, None)) is not None}
    if not given:
        return None
    if len(given) > 1:
        raise ArgumentError(f"give one of {' and '.join(given)}, not both")
    kind, value = given.popitem()
    if kind == "json_schema" and isinstance(value, Mapping):
        value = json.dumps(dict(value))
    if not isinstance(value, str):
        expected = "a dict or a str" if kind == "json_schema" else "a str"
        raise ArgumentError(f"{kind} must be {expected}, not {type(value).__name__}")
    return kind, value
