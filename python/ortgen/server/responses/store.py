"""The responses that a later request may refer to."""

import collections
from typing import NamedTuple

from ortgen.server.errors import ApiError

_BYTES_PER_ENTRY = 400  # its key, its tuple and its place in the table


class Stored(NamedTuple):
    """Both are JSON, whose size is known. Each holds the whole conversation, so it needs no other to be kept."""

    response: bytes
    messages: bytes

    @property
    def size(self) -> int:
        """The bytes that keeping it takes."""
        return len(self.response) + len(self.messages) + _BYTES_PER_ENTRY


class ResponseStore:
    """Keeps the most recently used within `max_bytes`. For the event loop alone."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self._entries: collections.OrderedDict[str, Stored] = collections.OrderedDict()

    def add(self, response_id: str, stored: Stored) -> bool:
        """Returns whether it was kept. One that is larger than the whole store displaces nothing."""
        if stored.size > self.max_bytes:
            return False
        while self.used_bytes + stored.size > self.max_bytes:
            self.remove(next(iter(self._entries)))
        self._entries[response_id] = stored
        self.used_bytes += stored.size
        return True

    def get(self, response_id: str, field: str | None = None) -> Stored:
        """Raises ApiError if it is not kept. `field` is the part of a request that named it."""
        if response_id not in self._entries:
            message = (
                f"no response has the id {response_id:.80}: the server keeps the latest {self.max_bytes >> 20} MiB of "
                "them, until it stops. Send the whole conversation as input instead"
            )
            if field is None:
                raise ApiError(404, message, code="response_not_found")
            raise ApiError(400, message, param=field, code="previous_response_not_found")
        self._entries.move_to_end(response_id)
        return self._entries[response_id]

    def remove(self, response_id: str) -> None:
        """Raises ApiError if it is not kept."""
        self.used_bytes -= self.get(response_id).size
        del self._entries[response_id]
