"""GET /health and GET /metrics."""

from collections.abc import Callable

import prometheus_client
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse


def create_router(is_ready: Callable[[], bool], registry: prometheus_client.CollectorRegistry) -> APIRouter:
    """The routes that machines watch."""
    router = APIRouter()

    @router.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "ok"}) if is_ready() else JSONResponse({"status": "unavailable"}, 503)

    # Not async: reading the engine's figures waits for its step, so FastAPI must run this on a thread.
    @router.get("/metrics")
    def metrics() -> Response:
        return Response(prometheus_client.generate_latest(registry), media_type="text/plain; version=0.0.4")

    return router
