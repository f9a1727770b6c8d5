"""Preparing a request: its text, its tokens, its grammar and the parser of its reply."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ortgen._arguments import check_text
from ortgen.chat.parser import CALL_END, CALL_START, ReplyParser
from ortgen.chat.request import ChatError, ChatRequest, Guidance
from ortgen.text.chat_template import read_messages, read_records
from ortgen.text.tokenizer import LoadedTokenizer

_RESERVED_VARIABLES = {"self", "tokenizer", "messages", "tools", "template_str"}
_INSTRUCTIONS = f"""You can call these functions, each described in JSON:
%s

To call one, write:
{CALL_START}
{{"name": "the function's name", "arguments": {{...}}}}
{CALL_END}"""


@dataclass(frozen=True)
class ChatPrompt:
    """A request, ready for any number of replies."""

    tokens: list[int]
    guidance: Guidance | None
    """For the whole reply: its reasoning, its answer and its calls."""
    new_parser: Callable[[Sequence[str]], ReplyParser] | None
    """Takes the stop strings. None if the reply can only be text."""
    dropped: int = 0
    """How many messages `truncate` left out."""
    has_template: bool = True


class Prompter:
    """Prepares the requests for one model. Safe to share between threads."""

    def __init__(self, tokenizer: LoadedTokenizer, max_tokens: int) -> None:
        self._tokenizer, self._max_tokens = tokenizer, max_tokens

    def render(self, request: ChatRequest) -> str:
        """The text that the reply continues, with no turn dropped."""
        if reserved := _RESERVED_VARIABLES & request.template_arguments.keys():
            raise ChatError(f"a template argument cannot set {min(reserved)}", "template_arguments")
        messages = [_plain(message) for message in read_messages(request.messages)]
        tools = [] if request.tool_choice == "none" else _functions(request)
        template = self._tokenizer.chat_template(with_tools=bool(tools))
        variables = {"continue_final_message": request.continue_final_message, **request.template_arguments}
        if template is None:
            return "\n".join(message["content"] for message in _spell_out(messages, tools))
        if CALL_START in template and "<function=" not in template:
            wrapped = [{"type": "function", "function": tool} for tool in tools]
            return self._tokenizer.apply_chat_template(messages, tools=wrapped, **variables)
        return self._tokenizer.apply_chat_template(_spell_out(messages, tools), **variables)

    def encode(self, request: ChatRequest) -> list[int]:
        """The tokens of that text, however many they are."""
        bare = self._tokenizer.chat_template() is None
        return self._tokenizer.vocabulary.encode([check_text(self.render(request), "the prompt")], bare)[0]

    def prepare(self, request: ChatRequest) -> ChatPrompt:
        """Raises ChatError for a fault in the request, and PromptTooLong if no reply has room."""
        tools, bare = _callable(request), self._tokenizer.chat_template() is None
        tokens = self.encode(request)
        if not tools:
            return ChatPrompt(tokens, request.guidance, None, has_template=not bare)
        grammar = _grammar(request, tools, self._tokenizer.token_id(CALL_START))
        return ChatPrompt(tokens, ("lark_grammar", grammar), ReplyParser, has_template=not bare)


def _functions(request: ChatRequest) -> list[dict[str, Any]]:
    functions = [tool.get("function", tool) for tool in read_records(request.tools, "tools")]
    return [{key: value for key, value in function.items() if key != "strict"} for function in functions]


def _callable(request: ChatRequest) -> list[dict[str, Any]]:
    functions, choice = _functions(request), request.tool_choice
    if len({function["name"] for function in functions}) < len(functions):
        raise ChatError("two tools have the same name", "tools")
    if not isinstance(choice, str):
        name = choice.get("function", choice)["name"]
        if not (functions := [function for function in functions if function["name"] == name]):
            raise ChatError(f"tool_choice names {name}, which is not in tools", "tool_choice")
    if choice == "required" and not functions:
        raise ChatError('tool_choice is "required", but there are no tools', "tool_choice")
    return [] if choice == "none" else functions


def _grammar(request: ChatRequest, tools: list[dict[str, Any]], start_token: int) -> str:
    from llguidance import LLMatcher

    layout = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}
    start, calls = json.dumps(CALL_START), []
    for tool in tools:
        schema = {"type": "object", "additionalProperties": False} | layout | (tool.get("parameters") or {})
        if problem := LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(schema))):
            raise ChatError(f"the parameters of {tool['name']}: {problem}", "tools")
        head = json.dumps(f'\n{{"name": "{tool["name"]}", "arguments": ')
        calls.append(f"{head} %json {json.dumps(schema)}")
    more = f' ("\\n"? {start} call)*' if request.parallel_tool_calls and isinstance(request.tool_choice, str) else ""
    rules = [f"calls: call{more}", f'call: ({" | ".join(calls)}) "}}\\n{CALL_END}"']
    if request.tool_choice != "auto":
        return "\n".join([f"start: {start} calls", *rules])
    if request.guidance is None:
        return "\n".join(["start: TEXT | lead calls", "TEXT: /(?s:.*)/", f"lead[lazy]: TEXT {start}", *rules])
    kind, data = request.guidance
    if kind != "json_schema":
        raise ChatError(f'{kind} cannot be combined with tools unless tool_choice is "none"', "guidance")
    answer = layout | (json.loads(data) if isinstance(data, str) else dict(data))
    start = start if start_token < 0 else f"<[{start_token}]>"
    return "\n".join([f"start: {start} calls | %json {json.dumps(answer)}", *rules])


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    message["content"] = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    message["role"] = "system" if message["role"] == "developer" else message["role"]
    for call in message.get("tool_calls") or []:
        if isinstance(call["function"]["arguments"], str):
            try:
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            except (ValueError, RecursionError):
                continue
    return message


def _spell_out(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The conversation with tools, calls and results as ordinary text."""
    turns: list[tuple[dict[str, Any], list[str]]] = []  # a message, and the lines of its content
    for message in messages:
        calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.pop("tool_calls", None) or []]
        parts = [message["content"], *(f"{CALL_START}\n{call}\n{CALL_END}" for call in calls)]
        text = "\n".join(filter(None, parts))
        if message["role"] != "tool":
            turns.append((message, [text]))
            continue
        if not turns or turns[-1][0]["role"] != "user":  # many templates insist that roles alternate
            turns.append(({"role": "user"}, []))
        turns[-1][1].append(f"<tool_response>\n{text}\n</tool_response>")
    spelt = [message | {"content": "\n".join(lines)} for message, lines in turns]
    if tools:
        listing = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
        spelt[0]["content"] = f"{_INSTRUCTIONS % listing}\n\n{spelt[0]['content']}"
    return spelt
