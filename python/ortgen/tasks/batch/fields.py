"""Reading a request's fields, as people write them and as tables export them."""

import difflib
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.chat.pictures import user_message
from ortgen.tasks.text.prompts import CHAT_OPTIONS
from ortgen.text.grammar import KINDS

Request = str | Mapping[str, Any]
"""A "prompt" or "messages" with any keywords of `Pipeline.stream`; as a dict, or as JSON."""

_TEXT_FIELDS = ("prompt", "system", "stop", "image", "adapter", "reasoning_effort", *KINDS)
_NESTED_FIELDS = ("messages", "images", "logit_bias", "tools", "tool_choice", "template_arguments")
_OTHER_NAMES = {"seed": "random_seed"}  # As the command line and the server call it.


def parse_request(request: Request) -> dict[str, Any]:
    """The fields as they were given."""
    if not isinstance(request, str):
        return dict(request)
    try:
        fields = json.loads(check_text(request, "the line"))
    except ArgumentError:
        raise ArgumentError("not UTF-8 text: save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ArgumentError(f"not valid JSON: {error.msg} (column {error.colno})") from None
    if not isinstance(fields, dict):
        raise ArgumentError(f'expected an object such as {{"prompt": "..."}}, not {request:.40}')
    return fields


def read_fields(fields: Mapping[str, Any], search_options: Collection[str]) -> dict[str, Any]:
    """The fields that have a value, in the types that `Pipeline.stream` takes. An unknown one is an ArgumentError."""
    # An empty system message is a value: it replaces the one that a chat template would supply.
    given = {name: value for name, value in fields.items() if not is_empty(value) or (name, value) == ("system", "")}
    if not given.keys() & {"prompt", "messages"}:
        found = f"; this one has {', '.join(map(_quoted, given))}" if given else ""
        raise ArgumentError(f'a request needs a "prompt" or "messages" that is not empty{found}')
    if given.keys() >= {"prompt", "messages"}:
        raise ArgumentError('a request needs a "prompt" or "messages", not both')
    known = [*_TEXT_FIELDS, *_NESTED_FIELDS, *CHAT_OPTIONS, *search_options]
    for name in given:
        if name not in known:
            meant = [_OTHER_NAMES[name]] if name in _OTHER_NAMES else difflib.get_close_matches(name, known, 1, 0.75)
            guess = "".join(f' (did you mean "{near}"?)' for near in meant)
            raise ArgumentError(f'unknown field {_quoted(name)}{guess}; put your own data in "metadata"')
    return _with_images({name: _read_field(name, _plain(value)) for name, value in given.items()})


def is_empty(value: object) -> bool:
    """Whether this is what an export writes for an empty cell."""
    return value is None or (isinstance(value, str | float | np.floating) and (value == "" or value != value))


def _with_images(fields: dict[str, Any]) -> dict[str, Any]:
    """A "prompt" with an "image", or a list of "images", is a user's message."""
    listed = fields.pop("images", [])
    images = [
        *([fields.pop("image")] if "image" in fields else []),
        *(listed if isinstance(listed, list) else [listed]),
    ]
    if images and not isinstance(fields.get("prompt"), str):
        raise ArgumentError('"image" and "images" go with a "prompt" that is text; in "messages", images are parts')
    return fields | {"prompt": [user_message(fields["prompt"], images)]} if images else fields


def _read_field(name: str, value: Any) -> Any:
    if isinstance(value, str) and name not in _TEXT_FIELDS:  # A cell of a CSV file is always text.
        with suppress(ValueError):
            value = json.loads(value if name in _NESTED_FIELDS else value.lower())
    if name == "prompt" and isinstance(value, list):
        return [int(item) if isinstance(item, float) and item.is_integer() else item for item in value]
    if name == "messages":
        if not isinstance(value, list):
            raise ArgumentError('"messages" must be a list of messages; for plain text, use "prompt"')
        return [_without_empty_keys(message) if isinstance(message, dict) else message for message in value]
    if name == "logit_bias" and isinstance(value, dict):  # JSON's keys are always text.
        return {int(key) if str(key).isdecimal() else key: bias for key, bias in value.items() if not is_empty(bias)}
    return value


def _without_empty_keys(message: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives every message the keys of all the others, and a template may ask only whether a key is there."""
    return {key: value for key, value in message.items() if key == "content" or not is_empty(value)}


def _plain(value: Any) -> Any:
    """With Python's types for NumPy's."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _quoted(name: str) -> str:
    return json.dumps(name[:80], ensure_ascii=False)
