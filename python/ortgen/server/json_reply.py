"""Writing JSON that may be tens of megabytes. That holds the GIL, so it is done in pieces, and others go on between."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

from fastapi import Response

Json = dict[str, Any]

_LONG_LISTS = ("logprobs", "tokens", "token_strs")  # Only these make a reply that large.
_WAY_DOWN = ("choices", "response", "output", "item", "content", "part", *_LONG_LISTS)
_ENTRIES_PER_PIECE = 64
_CHARACTERS_PER_TURN = 64 << 10


async def json_reply(body: Json) -> Response:
    """A response of status 200."""
    return Response(await to_json(body), media_type="application/json")


async def to_json(value: Json) -> bytes:
    """What `json.dumps` gives, without its spaces."""
    pieces, written = [], 0
    for piece in _pieces(value):
        pieces.append(piece.encode())
        if (written := written + len(piece)) > _CHARACTERS_PER_TURN:
            written = 0
            await asyncio.sleep(0)
    return b"".join(pieces)


_dump = json.JSONEncoder(separators=(",", ":")).encode


def _pieces(value: Any, is_long: bool = False) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            yield f"{',' if index else '{'}{_dump(key)}:"
            if is_long or key in _WAY_DOWN:
                yield from _pieces(item, is_long or key in _LONG_LISTS)
            else:
                yield _dump(item)
        yield "}"
    elif isinstance(value, list) and value:
        step = _ENTRIES_PER_PIECE if is_long else 1
        for start in range(0, len(value), step):
            yield "," if start else "["
            yield from [_dump(value[start : start + step])[1:-1]] if is_long else _pieces(value[start])
        yield "]"
    else:
        yield _dump(value)
