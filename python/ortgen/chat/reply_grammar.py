"""The grammar of a whole reply: its reasoning, its answer and its calls."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.argument_rules import ArgumentRules
from ortgen.chat.formats import HERMES, NAME, JsonArguments
from ortgen.chat.lark import ANY_TEXT, Lark, either, literal, regex
from ortgen.chat.request import ChatError, Guidance
from ortgen.chat.schemas import arguments_schema, loosenings
from ortgen.chat.shape import ReplyShape
from ortgen.chat.tools import Tool
from ortgen.text.grammar import inline_schema

Compile = Callable[[str, str | Mapping[str, Any]], object]
"""Takes the kind of a grammar and its text. Raises ArgumentError if it is not valid."""

_LOOSENING_SECONDS = 10.0  # A schema may take seconds to fail, and a request may have many.
_REMEMBERED = 64  # A client sends the same tools with every request.


class ReplyGrammars:
    """Writes the grammars for one model."""

    def __init__(self, compile_grammar: Compile) -> None:
        self._compile = compile_grammar
        self._fault_in = functools.lru_cache(_REMEMBERED)(self._try)

    def settle(self, shape: ReplyShape) -> tuple[ReplyShape, Guidance | None]:
        """The shape with its tools' schemas as they will be enforced, and its constraint if it needs one."""
        if shape.guidance and shape.tools and not shape.must_call and shape.guidance[0] != "json_schema":
            raise ChatError(
                f'{shape.guidance[0]} cannot be combined with tools unless tool_choice is "none"', "guidance"
            )
        if not shape.tools and not _needs_wrapping(shape):
            return shape, shape.guidance
        tools = [dataclasses.replace(tool, parameters=arguments_schema(tool.parameters)) for tool in shape.tools]
        shape = dataclasses.replace(shape, tools=tools)
        if self._fault(shape):
            if shape.guidance:
                self._compile(*shape.guidance)  # for its own message
            deadline = time.monotonic() + _LOOSENING_SECONDS
            shape = dataclasses.replace(shape, tools=[self._loosened(shape, tool, deadline) for tool in tools])
        if self._fault(shape):  # Each schema works alone, but they are too much together.
            shape = dataclasses.replace(shape, tools=[self._loosened(shape, tool, 0) for tool in tools])
        if fault := self._fault(shape):
            raise ChatError(fault, "tools" if tools else "guidance")
        return shape, ("lark_grammar", _grammar(shape))

    def _loosened(self, shape: ReplyShape, tool: Tool, deadline: float) -> Tool:
        """The tool with as much of its schema as compiles, or with little of it once the time is up."""
        alone = ReplyShape(shape.special, form=shape.form, tools=[tool], must_call=True)
        if tool.strict and (fault := self._fault(alone)):
            raise ChatError(f"the parameters of {tool.name}, which is strict: {fault}", "tools")
        if tool.strict:
            return tool
        schemas = [tool.parameters, *loosenings(tool.parameters)]
        for schema in schemas if time.monotonic() < deadline else schemas[-2:]:
            tool = dataclasses.replace(tool, parameters=schema)
            if not self._fault(dataclasses.replace(alone, tools=[tool])):
                break
        return tool

    def _fault(self, shape: ReplyShape) -> str | None:
        strict = [tool for tool in shape.tools if tool.strict]
        # Only as JSON does llguidance see the whole schema, and object to a keyword that nothing enforces.
        as_json = ReplyShape(shape.special, form=HERMES, tools=strict, must_call=True)
        if strict and not isinstance(shape.form.notation, JsonArguments) and (fault := self._fault(as_json)):
            return fault
        try:
            grammar = _grammar(shape)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            return f"the schema cannot be enforced: {error}"
        return self._fault_in(grammar)

    def _try(self, grammar: str) -> str | None:
        try:
            self._compile("lark_grammar", grammar)
        except ArgumentError as error:
            return str(error).replace("the lark_grammar", "the schema", 1)
        return None


def _needs_wrapping(shape: ReplyShape) -> bool:
    """Whether a reply with no calls needs more than the caller's own constraint."""
    if shape.reasoning is None:
        return False
    if shape.guidance is None:
        return shape.budget is not None or bool(shape.answer_start)
    kind, data = shape.guidance
    return kind == "json_schema" or shape.reasoning.end not in str(data)  # or else it covers the thought itself


def _grammar(shape: ReplyShape) -> str:
    lark, reasoning = Lark(shape.special), shape.reasoning
    options = [] if shape.must_call else [f"{lark.markup(shape.answer_start)} {_answer(lark, shape)}"]
    if shape.tools:
        calls = _calls(lark, shape)
        options += [f"{_up_to_calls(lark, shape, trigger)} {calls}" for trigger in shape.form.triggers]
    body = lark.rule(either(options))
    if reasoning is None or (shape.budget == 0 and not shape.is_thinking):
        return lark.text(body)
    thought = lark.markup(reasoning.end) if shape.budget == 0 else lark.until(ANY_TEXT, reasoning.end, shape.budget)
    if reasoning.answer_start:
        return lark.text(
            f"{thought} {body}" if shape.is_thinking else f"({lark.markup(reasoning.start)} {thought})? {body}"
        )
    thought += r" /\n{1,2}/?"
    return lark.text(
        f"{thought} {body}" if shape.is_thinking else f"({lark.spaced(reasoning.start)} {thought})? {body}"
    )


def _answer(lark: Lark, shape: ReplyShape) -> str:
    if shape.guidance is None:
        return lark.terminal(_free_text(shape))
    kind, data = shape.guidance
    if kind == "json_schema":
        return lark.rule(inline_schema(data))
    if not isinstance(data, str):
        raise TypeError("it must be a string")
    return lark.terminal(regex(data)) if kind == "regex" else lark.rule(f"%lark {{\n{data}\n}}")


def _free_text(shape: ReplyShape) -> str:
    """Any text that the parser will not take for the start of a thought or of a call."""
    starts = [] if shape.form.trigger else shape.call_starts
    starts += [shape.reasoning.start] if shape.reasoning and not shape.is_thinking else []
    plain = [start.lstrip() for start in starts if shape.special.split(start) == [start]]
    if not plain or shape.answer_start:
        return ANY_TEXT
    return f"{ANY_TEXT} & ~(/[ \\n]*/ {either(map(literal, plain))} {ANY_TEXT})"


def _up_to_calls(lark: Lark, shape: ReplyShape, trigger: str) -> str:
    """The trigger, and any text that may come before it."""
    if shape.text_may_lead:
        return f"{lark.markup(shape.answer_start)} {lark.until(_free_text(shape), trigger)}"
    if trigger in shape.special.added:  # Not in pieces, or a model that only meant "<" would be held to a call.
        return f"<[{shape.special.added[trigger]}]>"
    return lark.markup(trigger)


def _calls(lark: Lark, shape: ReplyShape) -> str:
    """What follows the trigger."""
    form = shape.form

    def any_markup(texts: Sequence[str], name: str = "") -> str:
        return either(lark.markup(text.replace(NAME, name)) for text in texts)

    options = []
    for tool in shape.tools:
        rules = ArgumentRules(lark, tool.parameters, strict=tool.strict)
        options.append(f"{any_markup(shape.heads, tool.name)} {rules.arguments(form.notation)}")
    call = lark.rule(f"{either(options)} {any_markup(form.tails)}")
    if shape.parallel and form.repeats_trigger:
        # Held to a separator or the end, a model that only meant a new line would have to call again. So it may write
        # anything, and the parser ends the reply at what is no separator.
        return lark.rule(f"{call} ({lark.until(ANY_TEXT, form.trigger)} {call})* {lark.terminal(ANY_TEXT)}")
    more = f"({any_markup(form.separators)} {call})*" if shape.parallel and form.separators else ""
    return lark.rule(f"{any_markup(form.openings)} {call} {more} {lark.markup(form.end)}")
