"""The application: routes, guards and error handling put together."""

from fastapi import FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.exceptions import HTTPException

from ortgen._errors import ArgumentError
from ortgen.server import limits
from ortgen.server.errors import ApiError, handle_error
from ortgen.server.guards import RequireApiKey, WatchClient
from ortgen.server.routes import chat, completions, generate, models, page, status
from ortgen.server.service import TextService
from ortgen.tasks.pipeline import Pipeline


class Application:
    """Loads a model and answers HTTP for it through `asgi`."""

    def __init__(
        self, pipeline: Pipeline, *, api_key: str | None = None, max_requests: int = limits.DEFAULT_MAX_REQUESTS
    ) -> None:
        if api_key is not None and not api_key.strip():
            raise ArgumentError("the API key is empty; give one, or leave the option out to serve without a key")
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.text = TextService(pipeline, registry, max_requests)

        # FastAPI's documentation pages load scripts from elsewhere.
        self.asgi = FastAPI(openapi_url=None)
        for route in (chat, completions, generate):
            self.asgi.include_router(route.create_router(self.text))
        self.asgi.include_router(models.create_router([self.text.id]))
        self.asgi.include_router(status.create_router(self.text.is_ready, registry))
        self.asgi.include_router(page.create_router())
        for kind in (ApiError, HTTPException, RuntimeError, MemoryError):
            self.asgi.add_exception_handler(kind, handle_error)
        self.asgi.add_middleware(WatchClient, max_body_bytes=limits.MAX_BODY_BYTES)
        if api_key is not None:  # added last, so it runs first and no stranger's body is read
            self.asgi.add_middleware(RequireApiKey, key=api_key.strip(), open_paths=("/", "/health"))
