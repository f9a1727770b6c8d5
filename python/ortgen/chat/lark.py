"""Building a grammar in llguidance's dialect of Lark.

Its lexer is greedy and never backtracks, so free text ends only at a special token or inside a lazy rule.
"""

import json
from collections.abc import Iterable

from ortgen.chat.formats import ID, ID_PATTERN
from ortgen.chat.shape import SpecialTokens

ANY_TEXT = "/(?s:.*)/"


def either(options: Iterable[str]) -> str:
    """One of these expressions."""
    return f"({' | '.join(dict.fromkeys(options))})"


def literal(text: str) -> str:
    """These characters, whatever tokens they spell."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(pattern: str) -> str:
    """A regular expression in Rust's syntax."""
    from llguidance import regex_to_lark

    return f"/{regex_to_lark(pattern, '')}/" if pattern else '""'


class Lark:
    """Collects rules. Each method returns an expression for use in others."""

    def __init__(self, special: SpecialTokens) -> None:
        self.special = special
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._count = 0

    def text(self, start: str) -> str:
        """The grammar whose language is the expression `start`."""
        return "\n".join([f"start: {start}", *self._lines])

    def new_name(self) -> str:
        """For a rule that refers to itself, and so is defined later."""
        self._count += 1
        return f"r{self._count}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str, options: str = "") -> str:
        if (body, options) not in self._names:
            name = self._names[body, options] = self.new_name()
            self.define(f"{name}[{options}]" if options else name, body)
        return self._names[body, options]

    def terminal(self, body: str) -> str:
        """One lexeme. Only a terminal may use `&` and `~`."""
        if (body, "terminal") not in self._names:
            name = self._names[body, "terminal"] = self.new_name().upper()
            self.define(name, body)
        return self._names[body, "terminal"]

    def markup(self, text: str) -> str:
        """A format's text, with the special tokens that it spells."""
        return f" /{ID_PATTERN}/ ".join(self._sequence(self.special.split(part)) for part in text.split(ID))

    def spaced(self, text: str) -> str:
        """The same, after a little white space."""
        first, *rest = self.special.split(text)
        if isinstance(first, int):
            return f"/[ \\n]{{1,2}}/? {self.markup(text)}"
        spaces = self.terminal(f"/[ \\n]{{0,2}}/ {literal(first)}")
        return f"{spaces} {self._sequence(rest)}"

    def until(self, content: str, closing: str, max_tokens: int | None = None) -> str:
        """Text that matches the terminal expression `content`, up to and with the first `closing`."""
        first, *rest = self.special.split(closing)
        limit = "" if max_tokens is None else f"max_tokens={max_tokens}"
        if isinstance(first, int):
            return f"{self.rule(self.terminal(content), limit)} {self.markup(closing)}"
        if limit:  # At the limit, llguidance ends whichever lexeme was defined first.
            cut = self.rule(self.terminal(content), limit)
            closed = self.rule(self.terminal(f"({content}) {literal(first)}"), f"lazy, {limit}")
            return f"({cut} {literal(first)} | {closed}) {self._sequence(rest)}"
        if content != ANY_TEXT:
            content = f"({content}) & ~({ANY_TEXT} {literal(first)} {ANY_TEXT})"
        return f"{self.rule(self.terminal(f'({content}) {literal(first)}'), 'lazy')} {self._sequence(rest)}"

    def _sequence(self, pieces: list[str | int]) -> str:
        return " ".join(f"<[{piece}]>" if isinstance(piece, int) else literal(piece) for piece in pieces) or '""'
