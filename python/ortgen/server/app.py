"""The application: models, routes, guards and error handling put together."""

from collections.abc import Sequence

from fastapi import FastAPI
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from ortgen._errors import ArgumentError
from ortgen.server import limits
from ortgen.server.access_log import AccessLog
from ortgen.server.completions import chat, plain
from ortgen.server.errors import ApiError, handle_error
from ortgen.server.guards import RequireApiKey, WatchClient
from ortgen.server.messages import route as messages
from ortgen.server.responses import route as responses
from ortgen.server.responses.store import ResponseStore
from ortgen.server.routes import absent, embeddings, generate, models, page, rerank, status, tokens, transcriptions
from ortgen.server.service import TextService
from ortgen.server.worker import Worker
from ortgen.tasks.encoding.encoder import Encoder, runner_of
from ortgen.tasks.encoding.shared_passes import SharedPasses
from ortgen.tasks.speech.transcriber import Transcriber
from ortgen.tasks.text.pipeline import Pipeline


class Application:
    """Answers HTTP through `asgi`, for at most one model of each kind. Each has its own thread and queue."""

    def __init__(
        self,
        pipeline: Pipeline | None = None,
        *,
        encoder: Encoder | None = None,
        reranker: Encoder | None = None,
        transcriber: Transcriber | None = None,
        vad: bool = False,
        api_key: str | None = None,
        max_requests: int = limits.DEFAULT_MAX_REQUESTS,
        truncate: bool = False,
        cors_origins: Sequence[str] = (),
        read_seconds: float = limits.DEFAULT_READ_SECONDS,
        store_mib: int = limits.DEFAULT_STORE_MIB,
    ) -> None:
        if api_key is not None and not api_key.strip():
            raise ArgumentError("the API key is empty; give one, or leave the option out to serve without a key")
        self.models: dict[str, int | None] = {}
        """The served models' names, each with the tokens that its context holds."""
        self._image_models: list[str] = []
        self.read_seconds = read_seconds
        self._services: list[TextService | Worker] = []
        self._max_requests = max_requests
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)

        # FastAPI's documentation pages load scripts from elsewhere.
        self.asgi = FastAPI(openapi_url=None)
        include = self.asgi.include_router
        if pipeline:
            text = TextService(pipeline, self._registry, max_requests, truncates=truncate)
            self._serve_text(text, ResponseStore(store_mib << 20))
        else:
            include(absent.create_router("text"))
        for kind, model, route in (("embedding", encoder, embeddings), ("rerank", reranker, rerank)):
            include(route.create_router(*self._add_encoder(kind, model)) if model else absent.create_router(kind))
        if transcriber:
            worker = self._add_worker("speech", transcriber.id, threads=limits.SPEECH_REQUESTS_AT_ONCE)
            include(transcriptions.create_router(transcriber, worker, vad=vad))
        else:
            include(absent.create_router("speech"))
        include(models.create_router(self.models, self._image_models))
        include(status.create_router(self.is_ready, self._registry))
        self._guard(api_key, cors_origins)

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

    def _serve_text(self, text: TextService, store: ResponseStore) -> None:
        self._services.append(text)
        self.models |= dict.fromkeys(text.names, text.max_tokens)
        self._image_models += text.names if text.model.images else []
        for route in (chat, plain, messages, generate, tokens):
            self.asgi.include_router(route.create_router(text))
        self.asgi.include_router(responses.create_router(text, store))
        self.asgi.include_router(page.create_router())
        stored = Gauge("ortgen_stored_responses_bytes", "Kept for previous_response_id", registry=self._registry)
        stored.set_function(lambda: store.used_bytes)

    def _add_encoder(self, kind: str, encoder: Encoder) -> tuple[SharedPasses, Worker]:
        passes = Counter(f"ortgen_{kind}_passes", "Batches run, which requests share", registry=self._registry)
        worker = self._add_worker(kind, encoder.id, encoder.max_length, threads=limits.ENCODER_REQUESTS_AT_ONCE)
        return SharedPasses(runner_of(encoder), passes.inc), worker

    def _add_worker(self, kind: str, model_id: str, context_length: int | None = None, threads: int = 1) -> Worker:
        worker = Worker(kind, self._registry, self._max_requests, threads)
        self._services.append(worker)
        self.models[model_id] = context_length
        return worker

    def _guard(self, api_key: str | None, cors_origins: Sequence[str]) -> None:
        for kind in (ApiError, HTTPException, RuntimeError, MemoryError):
            self.asgi.add_exception_handler(kind, handle_error)
        add = self.asgi.add_middleware  # Each runs before those that were added earlier.
        add(WatchClient, read_seconds=self.read_seconds, takes_images=bool(self._image_models))
        if api_key is not None:  # so no stranger's body is read
            add(RequireApiKey, key=api_key.strip(), open_paths=("/", "/health"))
        if cors_origins:  # A browser's preflight has no key, and its page must be able to read a 401.
            methods = ("GET", "POST", "DELETE")
            add(CORSMiddleware, cors_origins, methods, allow_headers=["*"], expose_headers=["Retry-After"])
        add(AccessLog)
