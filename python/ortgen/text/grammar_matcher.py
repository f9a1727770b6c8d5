"""llguidance's matcher, made safe for a daemon thread to be using when the interpreter exits.

llguidance releases the GIL, and crashes if Python ends its thread as it takes the GIL back. So exiting waits for the
calls under way, and holds up the ones that follow.
"""

import atexit
import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import llguidance

Result = TypeVar("Result")

_HOLD_SECONDS = 5.0  # not for ever: another exit handler may be waiting for the thread
# Text that a grammar dictates became <unk>. llguidance writes a special token as the byte 0xFF and its number.
_UNKNOWN_TOKEN_FORCED = re.compile("forced bytes: got '(.+?)'; applying '\xff'")

_callers: set[threading.Thread] = set()
_held_until = 0.0


def call_llguidance(function: Callable[..., Result], *args: Any, **options: Any) -> Result:
    """Call a function of llguidance's."""
    thread = threading.current_thread()
    try:
        _callers.add(thread)
        if thread.daemon and (seconds := _held_until - time.monotonic()) > 0:
            _callers.discard(thread)
            time.sleep(seconds)
        return function(*args, **options)
    finally:
        _callers.discard(thread)


@atexit.register
def _wait_for_callers() -> None:
    global _held_until
    while True:
        _held_until = time.monotonic() + _HOLD_SECONDS
        if not any(thread.is_alive() for thread in tuple(_callers)):  # a fork leaves dead ones
            return
        time.sleep(0.001)


class GrammarMatcher:
    """A place in a grammar. It has the methods of `llguidance.LLMatcher` that the core calls."""

    def __init__(self, matcher: "llguidance.LLMatcher") -> None:
        self._matcher = matcher
        self.is_error = matcher.is_error

    def get_error(self) -> str:
        error = self._matcher.get_error()
        if lacking := _UNKNOWN_TOKEN_FORCED.search(error):
            return f"it requires '{lacking[1]}', which the model's vocabulary cannot spell"
        return error.replace("NoExtensionBias", "it allows no token of the model's vocabulary")

    def deep_copy(self) -> "GrammarMatcher":
        return GrammarMatcher(call_llguidance(self._matcher.deep_copy))

    def consume_tokens(self, tokens: list[int]) -> bool:
        return call_llguidance(self._matcher.consume_tokens, tokens)

    def compute_bitmask(self) -> bytes:
        return call_llguidance(self._matcher.compute_bitmask)

    def compute_ff_tokens(self) -> list[int]:
        return call_llguidance(self._matcher.compute_ff_tokens)
