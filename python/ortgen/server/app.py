"""The application: models, routes, guards and error handling put together."""

from fastapi import FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.exceptions import HTTPException

from ortgen._errors import ArgumentError
from ortgen.server import limits
from ortgen.server.errors import ApiError, handle_error
from ortgen.server.guards import RequireApiKey, WatchClient
from ortgen.server.routes import absent, chat, completions, embeddings, generate, models, page, status, transcriptions
from ortgen.server.service import TextService
from ortgen.server.worker import Worker
from ortgen.tasks.encoding.encoder import Encoder, runner_of
from ortgen.tasks.speech.transcriber import Transcriber
from ortgen.tasks.text.pipeline import Pipeline


class Application:
    """Answers HTTP through `asgi`, for at most one model of each kind. Each has its own thread and queue."""

    def __init__(
        self,
        pipeline: Pipeline | None = None,
        *,
        encoder: Encoder | None = None,
        transcriber: Transcriber | None = None,
        api_key: str | None = None,
        max_requests: int = limits.DEFAULT_MAX_REQUESTS,
    ) -> None:
        if api_key is not None and not api_key.strip():
            raise ArgumentError("the API key is empty; give one, or leave the option out to serve without a key")
        self.model_ids: list[str] = []
        self._services: list[TextService | Worker] = []
        self._max_requests = max_requests
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)

        # FastAPI's documentation pages load scripts from elsewhere.
        self.asgi = FastAPI(openapi_url=None)
        include = self.asgi.include_router
        if pipeline:
            self._serve_text(pipeline)
        else:
            include(absent.create_router("text"))
        if encoder:
            include(embeddings.create_router(runner_of(encoder), self._add_worker("embedding", encoder.id)))
        else:
            include(absent.create_router("embedding"))
        if transcriber:
            include(transcriptions.create_router(transcriber, self._add_worker("speech", transcriber.id)))
        else:
            include(absent.create_router("speech"))
        include(models.create_router(self.model_ids))
        include(status.create_router(self.is_ready, self._registry))
        self._guard(api_key)

    def is_ready(self) -> bool:
        """Whether every model would serve a request."""
        return all(service.is_ready() for service in self._services)

    def stop(self) -> None:
        """End every request with an error, and take no more."""
        for service in self._services:
            service.stop()

    def join(self) -> None:
        """Wait, after `stop`, for the steps under way."""
        for service in self._services:
            service.join()

    def _serve_text(self, pipeline: Pipeline) -> None:
        text = TextService(pipeline, self._registry, self._max_requests)
        self._services.append(text)
        self.model_ids.append(text.id)
        for route in (chat, completions, generate):
            self.asgi.include_router(route.create_router(text))
        self.asgi.include_router(page.create_router())

    def _add_worker(self, kind: str, model_id: str) -> Worker:
        worker = Worker(kind, self._registry, self._max_requests)
        self._services.append(worker)
        self.model_ids.append(model_id)
        return worker

    def _guard(self, api_key: str | None) -> None:
        for kind in (ApiError, HTTPException, RuntimeError, MemoryError):
            self.asgi.add_exception_handler(kind, handle_error)
        self.asgi.add_middleware(WatchClient, max_body_bytes=limits.MAX_BODY_BYTES, by_path=limits.BODY_BYTES_BY_PATH)
        if api_key is not None:  # added last, so it runs first and no stranger's body is read
            self.asgi.add_middleware(RequireApiKey, key=api_key.strip(), open_paths=("/", "/health"))
