"""The parts of a reply, as they are generated and once they are whole."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    """A piece of the answer."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """A piece of the thinking that comes before the answer."""

    text: str


@dataclass(frozen=True)
class CallBegun:
    """The model has named a tool. Calls are numbered from 0, and each ends before the next begins."""

    index: int
    id: str
    name: str


@dataclass(frozen=True)
class Arguments:
    """A piece of a call's arguments. The pieces join to a JSON object, whatever form the model wrote them in."""

    index: int
    text: str


Event = Text | Reasoning | CallBegun | Arguments
"""Reasoning comes first, then text, then calls. No piece is empty."""


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for."""

    id: str
    name: str
    arguments: str
    """A JSON object, unless the reply was cut short."""
