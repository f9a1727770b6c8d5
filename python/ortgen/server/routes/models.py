"""GET /v1/models."""

import datetime
from collections.abc import Collection, Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from ortgen.server.errors import ApiError, speaks_anthropic
from ortgen.server.json_reply import Json


def create_router(models: Mapping[str, int | None], image_models: Collection[str] = ()) -> APIRouter:
    """The routes that list and describe the served models, which are given with the lengths of their contexts."""
    router = APIRouter()
    started = datetime.datetime.now(datetime.UTC).replace(microsecond=0)

    def describe(name: str, request: Request) -> Json:
        length = models[name]
        if speaks_anthropic(request.scope):
            about = {"type": "model", "display_name": name, "created_at": started.isoformat(), "lifecycle": "active"}
            return {"id": name, **about, "max_input_tokens": length, "max_tokens": length}
        # OpenAI has no field for the length. Clients look for OpenRouter's or for vLLM's.
        lengths = {"context_length": length, "max_model_len": length} if length else {}
        inputs = {"architecture": {"input_modalities": ["text", "image"]}} if name in image_models else {}
        return {
            "id": name,
            "object": "model",
            "created": int(started.timestamp()),
            "owned_by": "ortgen",
            **lengths,
            **inputs,
        }

    @router.get("/v1/models")
    async def list_models(request: Request) -> Response:
        names = list(models)
        page = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        envelope = page if speaks_anthropic(request.scope) else {"object": "list"}
        return JSONResponse({**envelope, "data": [describe(name, request) for name in names]})

    @router.get("/v1/models/{name:path}")
    async def describe_model(name: str, request: Request) -> Response:
        if name not in models:
            raise ApiError(
                404, f"no model is named {name}; this server has {', '.join(models)}", code="model_not_found"
            )
        return JSONResponse(describe(name, request))

    return router
