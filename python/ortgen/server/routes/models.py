"""GET /v1/models."""

import time
from collections.abc import Sequence

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from ortgen.server.errors import ApiError


def create_router(names: Sequence[str]) -> APIRouter:
    """The routes that list and describe the served models."""
    router = APIRouter()
    models = {
        name: {"id": name, "object": "model", "created": int(time.time()), "owned_by": "ortgen"} for name in names
    }

    @router.get("/v1/models")
    async def list_models() -> Response:
        return JSONResponse({"object": "list", "data": list(models.values())})

    @router.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> Response:
        if name not in models:
            raise ApiError(
                404, f"no model is named {name}; this server has {', '.join(models)}", code="model_not_found"
            )
        return JSONResponse(models[name])

    return router
