"""The items of a conversation, and their translation into messages."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AliasChoices, BeforeValidator, Field

from ortgen.server.bodies import Echoed, ImagePart, ImageUrl, Items, Variant, as_parts, content_of
from ortgen.server.conversation import tool_call
from ortgen.server.json_reply import Json

_TEXT_TYPES = ("input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text")


class Content(Variant, Echoed):
    """One part of an item's content."""

    type: Literal["input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text", "input_image"]
    text: str = Field("", validation_alias=AliasChoices("text", "refusal"))
    image_url: ImageUrl = ""

    NEEDS = {kind: ["text"] for kind in _TEXT_TYPES} | {"input_image": ["image_url"]}


Contents = Annotated[Items[Content], BeforeValidator(as_parts)]


class Item(Variant, Echoed):
    """A message, a thought, a call or its result, or the id of one in a stored response."""

    type: Literal["message", "reasoning", "function_call", "function_call_output", "item_reference"]
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] = "assistant"
    content: Contents = Field([])
    summary: Contents = Field([])
    call_id: str = ""
    name: str = ""
    arguments: str | dict[str, Any] = "{}"
    output: Contents = Field([])

    NEEDS = {
        "message": ["role", "content"],
        "function_call": ["call_id", "name"],
        "function_call_output": ["output"],
        "item_reference": ["id"],
    }

    @pydantic.model_validator(mode="after")
    def _has_no_image_of_its_own(self) -> "Item":
        if self.role == "assistant" and any(part.type == "input_image" for part in (*self.content, *self.summary)):
            raise ValueError("what the model wrote cannot hold an image")
        return self

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in_type(cls, fields: Any) -> Any:
        """Messages and references may leave it out."""
        if not isinstance(fields, dict) or fields.get("type") is not None:
            return fields
        return fields | {"type": "item_reference" if fields.keys() - {"type"} == {"id"} else "message"}


def to_messages(items: Iterable[Item]) -> list[Json]:
    """A reply's thought, text and calls are separate items, in that order, but one message. References must be gone."""
    messages: list[Json] = []
    for item in items:
        if item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _join(item.output)})
            continue
        if item.type == "message" and item.role != "assistant":
            messages.append({"role": item.role, "content": _join(item.content)})
            continue
        if not messages or not _goes_on(messages[-1], item):
            messages.append({"role": "assistant", "content": ""})
        if item.type == "function_call":
            messages[-1].setdefault("tool_calls", []).append(tool_call(item.call_id, item.name, item.arguments))
        elif item.type == "reasoning":
            messages[-1]["reasoning_content"] = _join(item.content or item.summary)
        else:
            messages[-1]["content"] = _join(item.content)
    return messages


def _goes_on(message: Json, item: Item) -> bool:
    if message["role"] != "assistant" or item.type == "reasoning":
        return False
    return item.type == "function_call" or not message["content"]


def _join(parts: list[Content]) -> str | list[dict[str, str]]:
    return content_of([ImagePart(part.image_url) if part.type == "input_image" else part.text for part in parts])
