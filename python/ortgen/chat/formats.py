"""How models write tool calls and reasoning. Detection, the grammar and the parser all work from this data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

NAME, ID, KEY = "{name}", "{id}", "{key}"
ID_LENGTH = 9
ID_PATTERN = f"[A-Za-z0-9]{{{ID_LENGTH}}}"


def to_json(value: Any) -> str:
    """JSON as chat templates write it."""
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class JsonArguments:
    """`{"city": "Oslo", "days": 2}`"""

    def write(self, arguments: dict[str, Any]) -> str:
        return to_json(arguments)


@dataclass(frozen=True)
class KeywordArguments:
    """`city="Oslo", days=2`, as in Python."""

    def write(self, arguments: dict[str, Any]) -> str:
        return ", ".join(
            f"{key}={value if isinstance(value, bool | None) else to_json(value)}" for key, value in arguments.items()
        )


@dataclass(frozen=True)
class TaggedArguments:
    """Each value stands between tags: a string as it is, and anything else as JSON."""

    before: str
    after: str

    def write(self, arguments: dict[str, Any]) -> str:
        return "".join(
            self.before.replace(KEY, key) + (value if isinstance(value, str) else to_json(value)) + self.after
            for key, value in arguments.items()
        )


@dataclass(frozen=True)
class QuotedArguments:
    """Like JSON, but with bare keys, no spaces, and strings that stand unescaped between two `quote`s."""

    quote: str

    def write(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self.write(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.write, value)) + "]"
        return self.quote + value + self.quote if isinstance(value, str) else to_json(value)


Notation = JsonArguments | KeywordArguments | TaggedArguments | QuotedArguments


@dataclass(frozen=True)
class ToolFormat:
    """Calls are `trigger opening call (separator call)* end`, and a call is `head arguments tail`.

    A tuple lists the spellings that a model may choose from. We write the first.
    """

    name: str
    trigger: str
    """Ends the text before the calls. If it is empty, a call can only take the place of the whole answer."""
    heads: tuple[str, ...]
    notation: Notation = JsonArguments()
    tails: tuple[str, ...] = ("",)
    openings: tuple[str, ...] = ("",)
    separators: tuple[str, ...] = ()
    """None if a reply has at most one call."""
    end: str = ""
    sign: str = ""
    """For a template that lists tools but renders no calls: a tag in its prompt or among its added tokens."""
    other_triggers: tuple[str, ...] = ()
    """What some models write in the trigger's place, whatever their template says."""

    @property
    def triggers(self) -> tuple[str, ...]:
        """Each spelling of the trigger."""
        return (self.trigger, *self.other_triggers)

    def write(self, calls: Sequence[dict[str, Any]]) -> str:
        """Calls in OpenAI's form, as the model would have written them."""
        written = []
        for call in calls:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            head, tail = (text.replace(ID, call["id"]).replace(NAME, name) for text in (self.heads[0], self.tails[0]))
            written.append(head + (arguments if isinstance(arguments, str) else self.notation.write(arguments)) + tail)
        return self.trigger + self.openings[0] + (self.separators or ("\n",))[0].join(written) + self.end

    @property
    def repeats_trigger(self) -> bool:
        """Whether each call stands alone, so that only a new trigger shows that another follows."""
        return bool(self.separators) and all(text.strip() == self.trigger for text in self.separators)

    def markup(self) -> str:
        """All its fixed text."""
        return " ".join([*self.triggers, *self.heads, *self.tails, self.end, *vars(self.notation).values()])


_JSON_HEAD = '{"name": "{name}", "arguments": '
_LLAMA_HEADS = ('{"name": "{name}", "parameters": ', '{"type": "function", "name": "{name}", "parameters": ')
_NEXT_TAG = ("\n<tool_call>", "<tool_call>", "\n\n<tool_call>")

HERMES = ToolFormat(
    "Hermes",
    "<tool_call>",
    ("\n" + _JSON_HEAD,),
    tails=("}\n</tool_call>",),
    separators=_NEXT_TAG,
    sign="<tool_call>",
)
TOOL_FORMATS = (
    ToolFormat(
        "Phi-4",
        "<|tool_call|>",
        (_JSON_HEAD,),
        tails=("}",),
        openings=("[",),
        separators=(", ",),
        end="]<|/tool_call|>",
        sign="<|/tool_call|>",
    ),
    ToolFormat(
        "Granite 3",
        "<|tool_call|>",
        (_JSON_HEAD,),
        tails=("}",),
        openings=("[",),
        separators=(", ",),
        end="]",
        sign="<|tool_call|>",
        other_triggers=("<tool_call>",),  # Granite 3.1
    ),
    ToolFormat(
        "LFM2",
        "<|tool_call_start|>",
        ("{name}(",),
        KeywordArguments(),
        tails=(")",),
        openings=("[",),
        separators=(", ",),
        end="]<|tool_call_end|>",
        sign="<|tool_call_start|>",
    ),
    HERMES,
    ToolFormat(
        "Qwen XML",
        "<tool_call>",
        ("\n<function={name}>\n",),
        TaggedArguments("<parameter={key}>\n", "\n</parameter>\n"),
        tails=("</function>\n</tool_call>",),
        separators=_NEXT_TAG,
    ),
    ToolFormat(
        "Mistral list",
        "[TOOL_CALLS]",
        (_JSON_HEAD,),
        tails=("}", ', "id": "{id}"}'),
        openings=("[", " ["),
        separators=(", ",),
        end="]",
    ),
    ToolFormat("Mistral", "[TOOL_CALLS]", ("{name}[ARGS]", "{name}[CALL_ID]{id}[ARGS]"), separators=("[TOOL_CALLS]",)),
    ToolFormat(
        "Gemma 4",
        "<|tool_call>",
        ("call:{name}",),
        QuotedArguments('<|"|>'),
        tails=("<tool_call|>",),
        separators=("<|tool_call>",),
    ),
    ToolFormat(
        "OLMo 3",
        "<function_calls>",
        ("{name}(",),
        KeywordArguments(),
        tails=(")",),
        separators=("\n",),
        end="</function_calls>",
    ),
    ToolFormat(
        "gpt-oss",
        "",
        (
            "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
            " to=functions.{name}<|channel|>commentary json<|message|>",
        ),
    ),
    ToolFormat("Llama 3", "", (*_LLAMA_HEADS, *(f"<|python_tag|>{head}" for head in _LLAMA_HEADS)), tails=("}",)),
)


@dataclass(frozen=True)
class ReasoningFormat:
    """A reply is `(start thought end)? answer_start answer`."""

    start: str
    end: str
    answer_start: str = ""


REASONING_FORMATS = (
    ReasoningFormat("<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>"),
    ReasoningFormat("<|channel>thought", "<channel|>"),
    ReasoningFormat("<think>", "</think>"),
    ReasoningFormat("[THINK]", "[/THINK]"),
)
