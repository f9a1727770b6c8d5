"""Rendering chat templates with the settings, filters and functions that transformers gives them."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from ortgen._errors import ArgumentError

Records = str | Sequence[Mapping[str, Any]]
"""Messages or tools: a list of dicts, or the same as JSON."""

_REASONING = ("reasoning_content", "thinking", "reasoning")
_OPEN_END = "ORTGEN_MESSAGE_GOES_ON"


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training; here it only encloses them."""

    tags = {"generation"}  # noqa: RUF012 (jinja2 declares it per instance)

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


@functools.lru_cache(maxsize=32)
def _compile(source: str) -> jinja2.Template:
    # A template comes with a downloaded model, so it must not reach Python's objects.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return environment.from_string(source)


def check_template(source: str) -> str:
    """The text of a template that a user supplied. Raises ArgumentError unless it can be one."""
    if not isinstance(source, str) or "messages" not in source or not ("{{" in source or "{%" in source):
        raise ArgumentError(f"a chat template is Jinja text that reads `messages`, not {source!r:.80}")
    try:
        _compile(source)
    except jinja2.TemplateSyntaxError as error:
        raise ArgumentError(_syntax_problem(error)) from None
    return source


def _syntax_problem(error: jinja2.TemplateSyntaxError) -> str:
    return f"the chat template has a syntax error on line {error.lineno}: {error.message}"


def read_records(records: Records, what: str) -> list[dict[str, Any]]:
    """Messages or tools as plain JSON data, so that a template can call no method of the caller's objects."""
    try:
        plain = json.loads(records if isinstance(records, str) else json.dumps(records, default=dict))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{what} must be a list of dicts, or the same as JSON: {error}") from None
    if not isinstance(plain, list) or not all(isinstance(record, dict) for record in plain):
        raise ArgumentError(f"{what} must be a list of dicts, not {plain!r:.80}")
    return plain


def read_messages(messages: Records) -> list[dict[str, Any]]:
    """The messages as plain data. A template would render a misspelt key as nothing, so those are refused here."""
    plain = read_records(messages, "messages")
    if not plain:
        raise ArgumentError("messages is empty; a conversation needs at least one")
    for index, message in enumerate(plain):
        if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls"}:
            raise ArgumentError(f'message {index} needs a "role" and a "content", but is {message!r:.80}')
        # Clients and templates each use one of these names, and transformers lets them meet.
        names = [name for name in _REASONING if message.get(name) is not None]
        if names:
            message.setdefault("thinking", message[names[0]])
            message["reasoning_content"] = message[names[0]]
    return plain


def render_open(source: str, variables: Mapping[str, Any], field: str, file: Path | None = None) -> str:
    """Like `render`, but ends with the last message's `field`, before whatever would close that message."""
    last = variables["messages"][-1]
    value = last.get(field)
    parts = [part for part in value if isinstance(part, dict) and "text" in part] if isinstance(value, list) else []
    holder, key = (parts[-1], "text") if parts else (last, field)
    if not isinstance(text := holder.get(key), str):
        raise ArgumentError(f"continue_final_message needs text in the last message's {field!r}, not {value!r:.80}")
    aliases = [name for name in _REASONING if key in _REASONING and holder.get(name) == text]
    holder.update(dict.fromkeys([key, *aliases], f"{text}{_OPEN_END} "))
    start, found, rest = render(source, variables, file).rpartition(_OPEN_END)
    if not found or text.strip() not in start:
        raise ArgumentError(f"continue_final_message cannot work: the chat template drops or alters the last {field}")
    return start if rest.startswith(" ") else start.rstrip()  # A template that trims the mark would trim the text.


def render(source: str, variables: Mapping[str, Any], file: Path | None = None) -> str:
    """Run a template, which came from `file` if from any. Whatever goes wrong inside it is an ArgumentError."""
    try:
        return _compile(source).render(variables)
    except jinja2.TemplateSyntaxError as error:
        problem = _syntax_problem(error)
        raise ArgumentError(f"{problem} (the model's {file.name} may be truncated)" if file else problem) from None
    except Exception as error:  # a template's expressions can raise anything
        raise ArgumentError(f"the chat template failed on these messages: {error}") from None
