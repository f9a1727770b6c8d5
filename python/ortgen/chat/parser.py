"""Reading a reply's events from its text, as that arrives."""

import re
import uuid
from collections.abc import Sequence

from ortgen.chat.events import Arguments, CallBegun, Event, Text

CALL_START, CALL_END = "<tool_call>", "</tool_call>"
_HEAD = re.compile(r'\s*\{"name": "([^"]*)", "arguments": ')


class ReplyParser:
    """Gives out whatever can no longer turn out to be the start of a marker or a stop string."""

    def __init__(self, stop: Sequence[str]) -> None:
        self.stop_index: int | None = None
        self._stop, self._held, self._state, self._calls = list(stop), "", "text", 0

    def feed(self, text: str) -> list[Event]:
        """The events that `text` completes."""
        self._held += text
        events: list[Event] = []
        while self.stop_index is None:
            if self._state == "name":
                if not (head := _HEAD.match(self._held)):
                    break
                events.append(CallBegun(self._calls, f"call_{uuid.uuid4().hex[:24]}", head[1]))
                self._held, self._state, self._calls = self._held[head.end() :], "arguments", self._calls + 1
            markers = [*self._stop, CALL_START] if self._state == "text" else [f"}}\n{CALL_END}"]
            found = [(at, index) for index, marker in enumerate(markers) if (at := self._held.find(marker)) >= 0]
            if not found:
                size = len(self._held)
                end = next(at for at in range(size + 1) if any(m.startswith(self._held[at:]) for m in markers))
                return events + self._release(end)
            at, index = min(found)
            events += self._release(at)
            self._held = self._held[len(markers[index]) :]
            if index < len(markers) - 1:
                self.stop_index = index
            self._state = "name" if self._state == "text" else "text"
        return events

    def finish(self) -> list[Event]:
        """The events that were held back."""
        return [] if self._state == "name" else self._release(len(self._held))

    def _release(self, end: int) -> list[Event]:
        text, self._held = self._held[:end], self._held[end:]
        if self._state == "arguments":
            return [Arguments(self._calls - 1, text)] if text else []
        return [Text(text)] if text and not self._calls else []
