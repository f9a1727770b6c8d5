"""The routes of a kind of model that this server was not given."""

from fastapi import APIRouter, Response

from ortgen.server.errors import ApiError

_TEXT_PATHS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
    *("/generate", "/tokenize", "/detokenize", "/apply-template", "/"),
)
_KINDS = {
    "text": ("MODEL", _TEXT_PATHS),
    "embedding": ("--embedding-model MODEL", ("/v1/embeddings",)),
    "rerank": ("--rerank-model MODEL", ("/v1/rerank", "/v2/rerank")),
    "speech": ("--speech-model MODEL", ("/v1/audio/transcriptions", "/v1/audio/translations")),
}


def create_router(kind: str) -> APIRouter:
    """Routes that answer 404, with how to serve such a model."""
    router = APIRouter()
    arguments, paths = _KINDS[kind]

    async def refuse() -> Response:
        message = f"this server has no {kind} model: start it with `ortgen serve {arguments}`"
        raise ApiError(404, message, code="model_not_found")

    for path in paths:
        router.add_api_route(path, refuse, methods=["GET", "POST"])
    return router
