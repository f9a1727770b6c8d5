"""POST /v1/rerank and /v2/rerank, as Cohere's and Jina's clients call them."""

import uuid
from typing import Annotated, Any

import numpy as np
import pydantic_core
from fastapi import APIRouter, Request, Response
from pydantic import Field

from ortgen._errors import ModelError
from ortgen.server import limits
from ortgen.server.bodies import Body, Items, Unused, read_body
from ortgen.server.errors import ApiError
from ortgen.server.worker import Check, Worker
from ortgen.tasks.encoding.runner import best_first, to_scores
from ortgen.tasks.encoding.shared_passes import SharedPasses

Document = str | dict[str, Any]


class RerankBody(Body):
    """A document is a text, or an object whose `rank_fields` hold its text."""

    query: str
    documents: Annotated[Items[Document], Field(max_length=limits.MAX_EMBEDDING_INPUTS)]
    model: str = ""
    top_n: int | None = Field(None, ge=1)
    rank_fields: Annotated[Items[str], Field(min_length=1, max_length=16)] = ["text"]
    return_documents: bool | None = None
    max_tokens_per_doc: int | None = Field(None, ge=1)
    max_chunks_per_doc: int = Field(1, ge=1, le=1)  # A long document is cut, not scored in pieces.
    priority: Unused = None


def create_router(passes: SharedPasses, worker: Worker) -> APIRouter:
    """The routes, answered on the threads of `worker`. Raises ArgumentError unless the model is a reranker."""
    router = APIRouter()
    passes.runner.require_scores()

    async def answer(request: Request, *, returns_documents: bool) -> Response:
        body = await read_body(request, RerankBody)
        if body.return_documents is None:
            body.return_documents = returns_documents
        return await worker.run(lambda check: _rerank(passes, body, check))

    @router.post("/v1/rerank")
    async def first_version(request: Request) -> Response:
        """Jina's clients expect the documents back, and Cohere's do not mind them."""
        return await answer(request, returns_documents=True)

    @router.post("/v2/rerank")
    async def second_version(request: Request) -> Response:
        return await answer(request, returns_documents=False)

    return router


def _rerank(passes: SharedPasses, body: RerankBody, check: Check) -> Response:
    texts = [_text_of(document, body.rank_fields, index) for index, document in enumerate(body.documents)]
    rows = passes.runner.tokenize_pairs(body.query, texts, body.max_tokens_per_doc)
    scores = to_scores(passes.run(rows, check))
    if not np.isfinite(scores).all():
        raise ModelError(f"{passes.runner.id} gave a score that is not a number")

    def result(index: int) -> dict[str, Any]:
        given = body.documents[index]
        document = {"text": texts[index]} | (given if isinstance(given, dict) else {})
        scored = {"index": index, "relevance_score": float(scores[index])}
        return scored | {"document": document} if body.return_documents else scored

    tokens = sum(len(row.tokens) for row in rows)
    reply = {
        "id": str(uuid.uuid4()),
        "model": passes.runner.id,
        "object": "list",
        "results": list(map(result, best_first(scores)[: body.top_n])),
        "usage": {"total_tokens": tokens},
        "meta": {"tokens": {"input_tokens": tokens}},
    }
    # A document's own fields go back, and a number among them may have been read as infinity.
    return Response(pydantic_core.to_json(reply, inf_nan_mode="null"), media_type="application/json")


def _text_of(document: Document, fields: list[str], index: int) -> str:
    """Several fields are read as lines that start with their names."""
    if isinstance(document, str):
        return document
    for name in (name for name in fields if not isinstance(document.get(name), str)):
        raise ApiError(400, f"documents.{index} has no text in its field {name!r:.80}", param=f"documents.{index}")
    return str(document[fields[0]]) if len(fields) == 1 else "\n".join(f"{name}: {document[name]}" for name in fields)
