"""A conversation as text, in the closest form to the given one that its template takes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat import words
from ortgen.chat.formats import HERMES
from ortgen.chat.messages import alternate, fold_system, join_texts, with_short_ids, with_single_calls
from ortgen.chat.request import ChatError, Message
from ortgen.chat.template import ChatTemplate
from ortgen.text.control_tokens import unescape

Functions = Sequence[Mapping[str, Any]]


def render(template: ChatTemplate, messages: list[Message], tools: Functions, variables: Mapping[str, Any]) -> str:
    """If the template refuses every form, the error is its first complaint."""
    complaints = []
    for form, listed in _forms(template, messages, tools):
        try:
            return template.render([_with_thought(template, message) for message in form], listed, variables)
        except ArgumentError as error:
            complaints.append(str(error))
    raise ChatError(unescape(complaints[0]), "messages")


def _forms(
    template: ChatTemplate, messages: list[Message], tools: Functions
) -> Iterator[tuple[list[Message], Functions]]:
    """The messages, and the tools for the template to list. The probes settle what it would drop without a word."""
    uses_tools = bool(tools) or any("tool_calls" in message or message["role"] == "tool" for message in messages)
    own = template.tool_format if uses_tools else None
    form = own or HERMES
    if own:
        native = with_short_ids(messages) if template.needs_short_ids else messages
        native = native if own.separators else with_single_calls(native)
        native = native if template.renders_calls else words.write_calls(native, own)
        native = native if template.renders_results else words.write_results(native)
        yield from ((turns, tools) for turns in _turn_orders(template, native))
    # Also for a template that cannot print one of these schemas, or these calls.
    spelt = words.write_results(words.write_calls(messages, form))
    yield from (
        (turns, ()) for turns in _turn_orders(template, words.describe_tools(spelt, tools, form) if tools else spelt)
    )


def _turn_orders(template: ChatTemplate, messages: list[Message]) -> Iterator[list[Message]]:
    systems = [at for at, message in enumerate(messages) if message["role"] == "system"]
    if not systems or (template.takes_system and (systems == [0] or template.takes_later_system)):
        yield messages
    else:
        yield fold_system(messages, keep_first=template.takes_system)
    yield alternate(fold_system(messages, keep_first=template.takes_system))


def _with_thought(template: ChatTemplate, message: Message) -> Message:
    """With an echoed thought where the template looks for it."""
    if not (thought := message.get("reasoning_content")):
        return message
    if template.takes_thought_as_part:
        parts = [{"type": "thinking", "thinking": thought}, {"type": "text", "text": message["content"]}]
        return message | {"content": parts}
    if "tool_calls" in message and template.refuses_text_beside_thought:
        thought = join_texts(thought, message["content"])
        return message | {"content": "", "reasoning_content": thought, "thinking": thought}
    return message
