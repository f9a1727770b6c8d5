"""Reading text that arrives in pieces. Each step is a generator, which yields whenever it needs more."""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from ortgen.chat.shape import SpecialTokens

Result = TypeVar("Result")
Step = Generator[None, None, Result]
Emit = Callable[[str], object]

# A special token is kept between lone surrogates, which no decoded text has. So text that only spells it is no match.
SPECIAL_TOKEN = re.compile("\ud800(.*?)\ud801", re.DOTALL)


def mark(spelling: str) -> str:
    """A special token as a reader holds it."""
    return f"\ud800{spelling}\ud801"


class Reader:
    """Holds what has not been read. A step that needs more than there will be raises EOFError."""

    def __init__(self, special: SpecialTokens) -> None:
        self.held, self.has_ended = "", False
        self._special = special

    def marked(self, markup: str) -> str:
        """A format's text as it will arrive."""
        pieces = self._special.split(markup)
        return "".join(mark(self._special.spellings[p]) if isinstance(p, int) else p for p in pieces)

    def take(self, size: int) -> str:
        """Remove the next `size` characters, which have arrived."""
        text, self.held = self.held[:size], self.held[size:]
        return text

    def character(self) -> Step[str]:
        """Read one character."""
        while not self.held:
            yield from self._wait()
        return self.take(1)

    def peek(self, options: Iterable[str], skipping: str = "") -> Step[str | None]:
        """Which option comes next, if one does, after any characters of `skipping`. Nothing is removed."""
        options = list(options)
        while True:
            ahead = self.held.lstrip(skipping)
            if found := next((option for option in options if ahead.startswith(option)), None):
                return found
            if self.has_ended or not any(option.startswith(ahead) for option in options):
                return None
            yield

    def skip(self, markup: str, skipping: str = "") -> Step[bool]:
        """Read `markup` if it comes next."""
        if found := (yield from self.peek([markup], skipping)):
            self.held = self.held.lstrip(skipping)[len(found) :]
        return found is not None

    def match(self, pattern: re.Pattern[str]) -> Step[re.Match[str]]:
        """Read what the grammar has promised."""
        while not (found := pattern.match(self.held)):
            yield from self._wait()
        self.take(found.end())
        return found

    def until(self, ends: Sequence[str], emit: Emit) -> Step[str]:
        """Pass text on as soon as it cannot be part of one of `ends`. Read the first of those, and return it."""
        while True:
            if found := [(at, end) for end in ends if (at := self.held.find(end)) >= 0]:
                at, end = min(found)
                emit(self.take(at))
                return self.take(len(end))
            size = len(self.held)
            starts = range(size if self.has_ended else max(0, size - max(map(len, ends), default=0)), size)
            emit(self.take(next((at for at in starts if any(end.startswith(self.held[at:]) for end in ends)), size)))
            yield from self._wait()

    def text_until(self, ends: Sequence[str]) -> Step[tuple[str, str]]:
        """The text before the first of `ends`, and that end."""
        pieces: list[str] = []
        end = yield from self.until(ends, pieces.append)
        return "".join(pieces), end

    def _wait(self) -> Step[None]:
        if self.has_ended:
            raise EOFError
        yield
