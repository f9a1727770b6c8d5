"""A conversation in an `Engine`."""

import weakref

import numpy.typing as npt

from ortgen._arguments import count, instance
from ortgen.api.engine_state import EngineState
from ortgen.api.handle import Handle, SharedHandle, unwrap
from ortgen.api.images import ImagePrompt
from ortgen.api.turn_options import TurnOptions, begin_turn


class Request(SharedHandle[EngineState]):
    """A conversation in an `Engine`. Each turn adds a prompt to it and generates a reply."""

    def __init__(self, engine: Handle[EngineState], number: int, images: ImagePrompt | None = None) -> None:
        super().__init__(unwrap(engine))
        self._number, self._images = number, images
        weakref.finalize(self, unwrap(self).abandoned.append, number)

    def begin_turn(self, tokens: npt.ArrayLike, turn_options: TurnOptions | None = None) -> int:
        """Queues a turn and returns its id. The turn before it must have ended."""
        options = TurnOptions(self) if turn_options is None else instance("turn_options", turn_options, TurnOptions)
        with unwrap(self).unfinished() as unfinished:
            tokens = self._images.tokens_for(tokens) if self._images else tokens
            turn_id = begin_turn(unwrap(self), self._number, tokens, options)
            if self._images and self._images.turn is None:
                self._images.turn = turn_id
            unfinished[self._number] = self, turn_id
        return turn_id

    def cancel_turn(self, turn_id: int) -> bool:
        """Ends the turn with a `CANCELLED` event, if it is under way. Returns whether it was."""
        return unwrap(self).core.cancel_turn(self._number, count("turn_id", turn_id))

    def rewind_to_start_of_turn(self, turn_id: int) -> None:
        """Forgets that turn, prompt included, and those after it."""
        unwrap(self).core.rewind_to_start_of_turn(self._number, count("turn_id", turn_id))
        if self._images and self._images.turn == turn_id:
            self._images.turn = None

    def set_draft_tokens(self, tokens: npt.ArrayLike) -> None:
        """Offers a guess at the next tokens, to be checked in one pass. The output is the same with or without it."""
        unwrap(self).core.offer_draft(self._number, tokens)

    def close(self) -> None:
        """Ends any turn at once, and drops the events that `run` has yet to return for it."""
        with unwrap(self).unfinished() as unfinished:
            unwrap(self).core.close_request(self._number)
            unfinished.pop(self._number, None)
