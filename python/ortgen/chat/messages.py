"""Reading a conversation, and reshaping it into one that a template takes."""

import contextlib
import hashlib
import itertools
import json
import math
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.formats import ID_LENGTH
from ortgen.chat.request import ChatError, Message, Messages
from ortgen.text.chat_template import read_messages

_ACKNOWLEDGEMENT = "OK."


def read_conversation(messages: Messages) -> list[Message]:
    """Messages whose content is a string, whose calls have ids and parsed arguments, and whose results name a tool."""
    try:
        conversation = read_messages(messages)
    except ArgumentError as error:
        raise ChatError(str(error), "messages") from None
    for index, message in enumerate(conversation):
        message["content"] = _text(message.get("content"), index)
        if message["role"] == "developer":
            message["role"] = "system"
        for key in ("reasoning_content", "thinking"):
            if not isinstance(message.get(key), str) and (thought := message.pop(key, None)):
                raise ChatError(f"the reasoning of message {index} must be text, not {thought!r:.80}", "messages")
        if calls := message.pop("tool_calls", None):
            listed = calls if isinstance(calls, list) else [calls]
            message["tool_calls"] = [_call(call, index, number) for number, call in enumerate(listed)]
    return _match_results(conversation)


def _match_results(messages: list[Message]) -> list[Message]:
    """With results in the order of their calls. Most templates show no ids, so the order is all that pairs them."""
    unanswered: dict[int, dict[str, Any]] = {}  # the latest calls, by their number
    numbers: dict[str, int] = {}  # of those, by id
    ranked: list[tuple[float, Message]] = []
    for message in messages:
        rank = math.inf
        if "tool_calls" in message:
            unanswered = dict(enumerate(message["tool_calls"]))
            numbers = {call["id"]: number for number, call in reversed(unanswered.items())}
        elif message["role"] == "tool" and unanswered:
            named = numbers.get(str(message.get("tool_call_id")), -1)
            call = unanswered.pop(rank := named if named in unanswered else next(iter(unanswered)))
            message.update(tool_call_id=call["id"], name=message.get("name") or call["function"]["name"])
        ranked.append((rank, message))
    runs = itertools.groupby(ranked, lambda entry: entry[1]["role"] == "tool")
    return [message for _, run in runs for _, message in sorted(run, key=lambda entry: entry[0])]


def _text(content: Any, index: int) -> str:
    """Content may come as a list of parts, which a text model's template would print as Python."""
    parts = content if isinstance(content, list) else [{"text": "" if content is None else content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise ChatError(f"the content of message {index} must be text, not {content!r:.80}", "messages")
    return "\n".join(part["text"] for part in parts)


def _call(call: Any, index: int, number: int) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ChatError(f'a tool call in message {index} needs a "name", but is {call!r:.80}', "messages")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if not isinstance(arguments, dict | str):
        arguments = json.dumps(arguments)
    function = {"name": function["name"], "arguments": arguments}  # Arguments that were cut short stay text.
    return {"id": str(call.get("id") or f"call_{index}_{number}"), "type": "function", "function": function}


def join_texts(*texts: str) -> str:
    """Paragraphs, without the empty ones."""
    return "\n\n".join(filter(None, texts))


def with_short_ids(messages: list[Message]) -> list[Message]:
    """With ids of the length that Mistral's templates demand."""

    def short(call_id: str) -> str:
        fits = len(call_id) == ID_LENGTH and call_id.isalnum()
        return call_id if fits else hashlib.sha256(ascii(call_id).encode()).hexdigest()[:ID_LENGTH]

    def shorten(message: Message) -> Message:
        if "tool_calls" in message:
            return message | {"tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]}
        return (
            message | {"tool_call_id": short(str(message.get("tool_call_id")))}
            if message["role"] == "tool"
            else message
        )

    return list(map(shorten, messages))


def with_single_calls(messages: list[Message]) -> list[Message]:
    """With one call in a message, each followed by its result."""
    single: list[Message] = []
    waiting: dict[str, Message] = {}  # the later calls of a message, by id
    for message in messages:
        if message["role"] != "tool":
            single += waiting.values()
            first, *others = message.get("tool_calls") or [None]
            waiting = {call["id"]: {"role": "assistant", "content": "", "tool_calls": [call]} for call in others}
            single.append(message | {"tool_calls": [first]} if others else message)
        elif (call_id := str(message.get("tool_call_id"))) in waiting:
            single += [waiting.pop(call_id), message]
        else:
            single.append(message)
    return [*single, *waiting.values()]


def fold_system(messages: list[Message], *, keep_first: bool) -> list[Message]:
    """With system messages as the user's words. `keep_first` makes one system message of those that lead."""
    lead = next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages))
    lead = lead if keep_first else 0
    folded = [messages[0] | {"content": join_texts(*(m["content"] for m in messages[:lead]))}] if lead else []
    follows_system = False
    for message in messages[lead:]:
        is_system = message["role"] == "system"
        turn = message | {"role": "user"} if is_system else message
        if (is_system or follows_system) and folded and folded[-1]["role"] == turn["role"] == "user":
            turn = turn | {"content": join_texts(folded.pop()["content"], turn["content"])}
        folded.append(turn)
        follows_system = is_system
    return folded


def alternate(messages: list[Message]) -> list[Message]:
    """With the user and the assistant taking turns, the user first. Calls and results belong to the assistant's."""
    turns: list[Message] = []
    for message in messages:
        role, before = message["role"], turns[-1]["role"] if turns else "system"
        if role == before != "tool" and turns and "tool_calls" not in turns[-1]:
            message = message | {"content": join_texts(turns.pop()["content"], message["content"])}
        elif (before, role) == ("system", "assistant"):
            turns.append({"role": "user", "content": ""})
        elif (before, role) == ("tool", "user"):  # Added to the result, the user's words would count as the tool's.
            turns.append({"role": "assistant", "content": _ACKNOWLEDGEMENT})
        turns.append(message)
    return turns
