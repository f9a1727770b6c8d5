"""POST /v1/embeddings."""

import base64
import functools
import json
import logging
from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator, Field

from ortgen.model.encoders.tokenizer import Row
from ortgen.server import limits
from ortgen.server.bodies import Body, Items, TokenCount, as_batch, read_body
from ortgen.server.errors import ApiError
from ortgen.server.worker import Check, Worker
from ortgen.tasks.encoding.pooling import Floats, unit_length
from ortgen.tasks.encoding.runner import EncoderRunner
from ortgen.tasks.encoding.shared_passes import SharedPasses

# Writing JSON holds the GIL, so a large reply is written in pieces, between which other requests go on.
_VECTORS_PER_PIECE = 16
_log = logging.getLogger("ortgen.server")


class EmbeddingBody(Body):
    """An input is text or token ids, or a list of either."""

    input: Annotated[
        Items[str | Items[TokenCount]],
        Field(min_length=1, max_length=limits.MAX_EMBEDDING_INPUTS),
        BeforeValidator(as_batch),
    ]
    model: str = ""
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    prompt_name: str | None = None
    prompt: str | None = Field(None, max_length=limits.MAX_PROMPT_LENGTH)
    user: str = ""


def create_router(passes: SharedPasses, worker: Worker) -> APIRouter:
    """The route, answered on the threads of `worker`. Raises ArgumentError for a classifier."""
    router, encoder = APIRouter(), passes.runner
    width = encoder.require_embeddings()

    @functools.lru_cache(maxsize=64)  # once for each name
    def warn(name: str) -> None:
        _log.warning("embeddings of %a were asked for, and %s answered: do not mix their vectors", name, encoder.id)

    @router.post("/v1/embeddings")
    async def embed(request: Request) -> Response:
        body = await read_body(request, EmbeddingBody)
        if body.dimensions and body.dimensions > width:
            raise ApiError(400, f"dimensions is {body.dimensions}; the model has {width}", param="dimensions")
        if body.model not in ("", encoder.id):
            warn(body.model[:200])
        vectors, tokens = await worker.run(lambda check: _embed(passes, body, check))
        return StreamingResponse(_write(vectors, body, encoder.id, tokens), media_type="application/json")

    return router


def _embed(passes: SharedPasses, body: EmbeddingBody, check: Check) -> tuple[Floats, int]:
    """The vectors, and the number of tokens that were read."""
    encoder, has_prompt = passes.runner, body.prompt_name is not None or body.prompt is not None
    if has_prompt and not all(isinstance(given, str) for given in body.input):
        raise ApiError(400, "a prompt cannot go before token ids: send text instead", param="input")
    tokenize = encoder.text_tokenizer(encoder.model.prompts.choose(body.prompt_name, body.prompt))
    rows = [
        tokenize(given, f"input {index}") if isinstance(given, str) else _as_row(encoder, given, f"input {index}")
        for index, given in enumerate(body.input)
    ]
    vectors = passes.run(rows, check)
    if body.dimensions and body.dimensions < vectors.shape[1]:
        vectors = unit_length(vectors[:, : body.dimensions])
    return vectors, sum(len(row.tokens) for row in rows)


def _as_row(encoder: EncoderRunner, given: list[int], what: str) -> Row:
    if not 1 <= len(given) <= encoder.max_length:
        raise ApiError(400, f"{what} has {len(given)} tokens; the model takes 1 to {encoder.max_length}", param="input")
    # Some clients tokenize with OpenAI's vocabulary, whose ids would give vectors that mean nothing.
    size, frame = encoder.model.tokenizer.size, encoder.model.tokenizer.frame
    if max(given) >= size or (frame and given[0] != frame[0] and given[-1] != frame[-1]):
        message = f"{what} is not this model's token ids, which are below {size} and include the special tokens {frame}"
        raise ApiError(400, f"{message}: send text instead", param="input")
    return Row(given)


def _write(vectors: Floats, body: EmbeddingBody, model: str, tokens: int) -> Iterator[str]:
    def entry(index: int) -> str:
        vector = vectors[index].astype("<f4")
        embedding = base64.b64encode(vector.tobytes()).decode() if body.encoding_format == "base64" else vector.tolist()
        return json.dumps({"object": "embedding", "index": index, "embedding": embedding})

    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    yield f'{{"object": "list", "model": {json.dumps(model)}, "usage": {json.dumps(usage)}, "data": ['
    for start in range(0, len(vectors), _VECTORS_PER_PIECE):
        indices = range(start, min(start + _VECTORS_PER_PIECE, len(vectors)))
        yield (", " if start else "") + ", ".join(map(entry, indices))
    yield "]}"
