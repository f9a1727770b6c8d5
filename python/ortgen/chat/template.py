"""What a chat template can do, found by rendering small conversations with it."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.formats import ID_LENGTH, REASONING_FORMATS, TOOL_FORMATS, ReasoningFormat, ToolFormat, to_json
from ortgen.chat.pictures import as_parts, has_images
from ortgen.chat.request import EFFORTS, Message
from ortgen.text.tokenizer import LoadedTokenizer

_SOUGHT = "Zqsought"
_QUESTION, _ANSWER = {"role": "user", "content": "Zqquestion"}, {"role": "assistant", "content": "Zqanswer"}
_SYSTEM = {"role": "system", "content": _SOUGHT}
_PARAMETERS = {
    "type": "object",
    "properties": {"zqkey": {"type": "integer", "description": "N"}},
    "required": ["zqkey"],
}
_TOOLS = [{"name": "zqtool", "description": "Zqdescription", "parameters": _PARAMETERS}]
_THINKING: dict[str, Any] = {"enable_thinking": True, "thinking": True}
_USUAL_EFFORTS = ("low", "medium", "high")
_IN_SYSTEM_MESSAGE = "system"


def _call(call_id: str = "z" * ID_LENGTH) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": "zqtool", "arguments": {"zqkey": 7}}}


def _round_trip(call_id: str = "z" * ID_LENGTH, **fields: str) -> list[Message]:
    result = {"role": "tool", "content": "Zqresult", "tool_call_id": call_id, "name": "zqtool"}
    return [_QUESTION, {"role": "assistant", "content": "", "tool_calls": [_call(call_id)], **fields}, result]


class ChatTemplate:
    """Each probe runs once, when it is first needed. With no `source`, the contents are joined by newlines."""

    def __init__(
        self, tokenizer: LoadedTokenizer, *, with_tools: bool, image_marker: re.Pattern[str] | None = None
    ) -> None:
        self._tokenizer, self._with_tools, self._image_marker = tokenizer, with_tools, image_marker
        self.source = tokenizer.chat_template(with_tools=with_tools)

    def render(
        self, messages: list[Message], tools: Sequence[Mapping[str, Any]], variables: Mapping[str, Any], way: str = ""
    ) -> str:
        """`tools` are bare functions, which reach the template in the `way` that it reads."""
        if self.source is None:
            return "\n".join(message["content"] for message in messages)
        way = way or (self.tool_input if tools else "")
        if way == _IN_SYSTEM_MESSAGE:
            has_system = messages[0]["role"] == "system"
            system = messages[0] if has_system else {"role": "system", "content": ""}
            messages = [system | {"tools": to_json(tools)}, *messages[has_system:]]
        elif way:
            variables = {way: [{"type": "function", "function": tool} for tool in tools], **variables}
        return self._tokenizer.apply_chat_template([self._with_parts(message) for message in messages], **variables)

    def _with_parts(self, message: Message) -> Message:
        """Templates place only a user's images. Any other stays where its mark is in the text."""
        content = message["content"]
        if self._image_marker is None or not isinstance(content, str):
            return message
        if message["role"] == "user" and has_images(content) and self._places_images:
            return message | {"content": as_parts(content)}
        return message | {"content": [{"type": "text", "text": content}]} if self._needs_parts else message

    def _shown(self, content: object) -> str:
        """What it makes of a user's message that is given as it is. Empty if it refuses."""
        try:
            return self._tokenizer.apply_chat_template([{"role": "user", "content": content}])
        except ArgumentError:
            return ""

    @functools.cached_property
    def _places_images(self) -> bool:
        shown = self._shown([{"type": "image"}, {"type": "text", "text": _SOUGHT}])
        return self._image_marker is not None and bool(re.search(self._image_marker.pattern + _SOUGHT, shown))

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """Whether it drops a content that is plain text, as SmolVLM's first templates do."""
        return self._places_images and _SOUGHT not in self._shown(_SOUGHT)

    def _probe(
        self, messages: list[Message], tools: Sequence[Mapping[str, Any]] = (), way: str = "", **variables: Any
    ) -> str:
        """Empty if the template refuses."""
        try:
            return self.render(messages, tools or (_TOOLS if self._with_tools else ()), variables, way)
        except ArgumentError:
            return ""

    @functools.cached_property
    def takes_system(self) -> bool:
        """Whether it shows a system message that comes first."""
        return _SOUGHT in self._probe([_SYSTEM, _QUESTION])

    @functools.cached_property
    def takes_later_system(self) -> bool:
        """Whether it shows one that comes later, and the first as well."""
        return self._probe([_SYSTEM, _QUESTION, _ANSWER, _SYSTEM, _QUESTION]).count(_SOUGHT) > 1

    @functools.cached_property
    def tool_input(self) -> str:
        """The variable that it lists tools from, or "system" for a field of that message, or nothing."""
        ways = ("tools", "xml_tools", _IN_SYSTEM_MESSAGE)
        return next((way for way in ways if "Zqdescription" in self._probe([_QUESTION], _TOOLS, way)), "")

    @functools.cached_property
    def _rendered_call(self) -> str:
        """From the question to the end of a conversation with a call and its result."""
        return self._probe(_round_trip(), _TOOLS).rpartition(_QUESTION["content"])[2]

    @property
    def renders_calls(self) -> bool:
        """Whether it shows an assistant's "tool_calls"."""
        return "zqkey" in self._rendered_call

    @property
    def renders_results(self) -> bool:
        """Whether it shows a tool's message."""
        return "Zqresult" in self._rendered_call

    @functools.cached_property
    def needs_short_ids(self) -> bool:
        """Whether it refuses a call's id of the usual length."""
        return bool(self._rendered_call) and not self._probe(_round_trip("call_" + "z" * 24), _TOOLS)

    @functools.cached_property
    def tool_format(self) -> ToolFormat | None:
        """The model's own format, if it has one that we know."""
        if not self.tool_input:
            return None
        prompt = self._probe([_QUESTION], _TOOLS)
        if self.renders_calls:
            turn_start = prompt.rpartition(_QUESTION["content"])[2]
            return next((known for known in TOOL_FORMATS if _has_call(self._rendered_call, known, turn_start)), None)
        added = [token.content for token in self._tokenizer.vocabulary.backend.get_added_tokens_decoder().values()]
        return next(
            (known for known in TOOL_FORMATS if known.sign and (known.sign in prompt or known.sign in added)), None
        )

    @functools.cached_property
    def reasoning(self) -> ReasoningFormat | None:
        """The format whose tags it prompts with, puts around a thought, or strips from an earlier answer."""
        thought = {"reasoning_content": _SOUGHT}
        shown = "".join(
            [
                self._probe([_QUESTION], **_THINKING),
                self._probe([_QUESTION], enable_thinking=False, thinking=False),
                self._probe([_QUESTION, _ANSWER | thought], add_generation_prompt=False, **_THINKING),
                self._probe(_round_trip(**thought), **_THINKING),
            ]
        )
        for known in REASONING_FORMATS:
            inline = _ANSWER | {"content": f"{known.start}{_SOUGHT}{known.end}{_ANSWER['content']}"}
            # Some templates strip every thought but the last answer's.
            stripped = self._probe([_QUESTION, inline, _QUESTION, _ANSWER | {"content": "A"}, _QUESTION])
            if known.start in shown or (_ANSWER["content"] in stripped and _SOUGHT not in stripped):
                return known
        return None

    @functools.cached_property
    def takes_thought_as_part(self) -> bool:
        """Whether it wants an earlier thought among the parts of the content, and not in a field."""
        parts = [{"type": "thinking", "thinking": _SOUGHT}, {"type": "text", "text": "A"}]
        as_field, as_part = (
            self._probe([_QUESTION, {**_ANSWER, **fields}], add_generation_prompt=False)
            for fields in ({"reasoning_content": _SOUGHT}, {"content": parts})
        )
        return self.reasoning is not None and _SOUGHT not in as_field and self.reasoning.start + _SOUGHT in as_part

    @functools.cached_property
    def refuses_text_beside_thought(self) -> bool:
        """Whether a message with calls may have only one of the two."""
        return bool(self._rendered_call) and not self._probe(_round_trip(content="A", reasoning_content="B"), _TOOLS)

    @functools.cached_property
    def efforts(self) -> tuple[str, ...]:
        """The values of `reasoning_effort` that it acts on."""
        unknown = self._probe([_QUESTION], reasoning_effort=_SOUGHT, **_THINKING)
        if _SOUGHT in unknown:  # It prints whatever it is given.
            return _USUAL_EFFORTS
        shown = {effort: self._probe([_QUESTION], reasoning_effort=effort, **_THINKING) for effort in EFFORTS}
        if len(set(shown.values())) == 1:
            return ()
        # An unknown value may get the default, which the prompt then names.
        return tuple(e for e, text in shown.items() if text and (text != unknown or re.search(rf"(?i)\b{e}\b", text)))


def _has_call(text: str, known: ToolFormat, turn_start: str) -> bool:
    """Whether the probe's call is written in this format. Spacing may differ, since models are lax about it."""
    for opening, head, tail in itertools.product(known.openings, known.heads, known.tails):
        call = replace(known, openings=(opening,), heads=(head,), tails=(tail,)).write([_call()])
        if "".join((call if known.trigger else turn_start + call).split()) in "".join(text.split()):
            return True
    return False
