"""Reading a reply's events from its text, as that arrives."""

import contextlib
import dataclasses
import functools
import itertools
import re
import uuid
from collections.abc import Iterable, Sequence

from ortgen import _core
from ortgen.chat.argument_readers import read_arguments
from ortgen.chat.events import Arguments, CallBegun, Event, Reasoning, Text
from ortgen.chat.formats import ID, ID_PATTERN, NAME, ReasoningFormat
from ortgen.chat.reader import SPECIAL_TOKEN, Emit, Reader, Step, mark
from ortgen.chat.shape import ReplyShape

_SPACE = " \n"


class _Trimmed:
    """Passes text on, but for the white space at its end, which it holds until more text follows."""

    def __init__(self, emit: Emit) -> None:
        self._emit, self.space = emit, ""

    def __call__(self, text: str) -> None:
        if body := text.rstrip(_SPACE):
            self._emit(self.space + body)
            self.space = ""
        self.space += text[len(body) :]


class ReplyParser:
    """Gives out whatever can no longer turn out to be the start of a tag or of a stop string."""

    def __init__(self, shape: ReplyShape, stop: Sequence[str]) -> None:
        self._shape, self._reader, self._stop = shape, Reader(shape.special), _core.StopStrings(list(stop))
        self._events: list[Event] = []
        self.is_thinking = shape.is_thinking
        self.is_in_arguments = False
        self.is_over = False
        """Whether the model has gone on from its calls to something else, which is no part of the reply."""
        self._is_past_answer = False
        self._steps = self._reply()

    @property
    def stop_index(self) -> int | None:
        """The stop string that ended the answer, if one did."""
        return self._stop.match()

    @property
    def may_call(self) -> bool:
        """Whether the reply may have calls."""
        return bool(self._shape.tools)

    @property
    def is_calling(self) -> bool:
        """Whether nothing but calls can follow."""
        return self._is_past_answer or (self._shape.must_call and not self.is_thinking)

    def feed(self, text: str, token: int | None = None) -> list[Event]:
        """The events that a token's `text` completes. A special token has none, and is known by its id."""
        spelling = None if token is None else self._shape.special.spellings.get(token)
        self._reader.held += text if spelling is None else text + mark(spelling)
        return self._advance()

    def finish(self) -> list[Event]:
        """The events that were held back."""
        self._reader.has_ended = True
        return self._advance()

    def _advance(self) -> list[Event]:
        with contextlib.suppress(EOFError):
            next(self._steps, None)
        events, self._events = self._events, []
        return events

    def _reply(self) -> Step[None]:
        shape, reader = self._shape, self._reader
        if shape.reasoning and (
            self.is_thinking or (yield from reader.skip(reader.marked(shape.reasoning.start), _SPACE))
        ):
            yield from self._thought(shape.reasoning)
        starts = [reader.marked(start).lstrip() for start in shape.call_starts]
        if not shape.text_may_lead and (start := (yield from reader.peek(starts, _SPACE))):
            reader.held = reader.held.lstrip(_SPACE).removeprefix(start if shape.form.trigger else "")
        else:
            yield from self._answer(starts if shape.text_may_lead else [])
        if self.stop_index is None:
            self._is_past_answer = True
            yield from self._calls()

    def _thought(self, form: ReasoningFormat) -> Step[None]:
        self.is_thinking = True
        if not (self._shape.is_thinking and self._shape.continues):
            yield from self._skip_newlines()
        emit = _Trimmed(lambda text: self._add(Reasoning(SPECIAL_TOKEN.sub("", text))))
        yield from self._reader.until([self._reader.marked(form.end)], emit)
        self.is_thinking = False
        yield from self._skip_newlines()

    def _skip_newlines(self) -> Step[None]:
        while (yield from self._reader.skip("\n")):
            pass

    def _answer(self, triggers: list[str]) -> Step[None]:
        if self._shape.answer_start:
            yield from self._reader.skip(self._reader.marked(self._shape.answer_start))
        trimmed = _Trimmed(self._add_text)
        try:
            # The white space before a call is no part of the answer.
            yield from self._reader.until(triggers, trimmed if triggers else self._add_text)
        except EOFError:
            self._add_text(trimmed.space)
            self._add(Text(self._stop.flush()))
            raise
        self._add(Text(self._stop.flush()))

    def _add_text(self, text: str) -> None:
        for index, piece in enumerate(SPECIAL_TOKEN.split(text)):
            self._add(Text(self._stop.push_hidden(piece) if index % 2 else self._stop.push(piece)))

    def _calls(self) -> Step[None]:
        form, schemas = self._shape.form, {tool.name: tool.parameters for tool in self._shape.tools}

        def any_markup(texts: Iterable[str]) -> str:
            options = "|".join(re.escape(self._reader.marked(text)) for text in texts)
            return f"(?:{options})".replace(re.escape(ID), ID_PATTERN)

        def call_after(before: Iterable[str]) -> re.Pattern[str]:
            pattern = any_markup(before) + any_markup(head if form.trigger else head.lstrip() for head in form.heads)
            names = "|".join(map(re.escape, sorted(schemas, key=len, reverse=True)))
            # Where nothing stands between a name and its arguments, the name is whole only once they begin.
            ahead = r"(?=\{)" if form.heads[0].endswith(NAME) else ""
            return re.compile(pattern.replace(re.escape(NAME), f"({names})") + ahead)

        first, later = call_after(form.openings), call_after(form.separators)
        tail, separators = re.compile(any_markup(form.tails)), list(map(self._reader.marked, form.separators))
        for index in itertools.count():
            found = yield from self._reader.match(later if index else first)
            name = next(filter(None, found.groups()))
            self._events.append(CallBegun(index, f"call_{uuid.uuid4().hex[:24]}", name))
            emit = functools.partial(self._add_arguments, index)
            self.is_in_arguments = True
            yield from read_arguments(self._reader, form.notation, schemas[name], emit)
            self.is_in_arguments = False
            yield from self._reader.match(tail)
            if form.repeats_trigger and not (yield from self._reader.peek(separators)):
                self.is_over = True
                return

    def _add_arguments(self, index: int, text: str) -> None:
        self._add(Arguments(index, text))

    def _add(self, event: Text | Reasoning | Arguments) -> None:
        last = self._events[-1] if self._events else None
        if isinstance(last, type(event)):
            self._events[-1] = dataclasses.replace(event, text=last.text + event.text)
        elif event.text:
            self._events.append(event)
