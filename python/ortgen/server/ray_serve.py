"""The same HTTP API from several replicas, as a Ray Serve application. Needs the extra `ray`."""

import os
from collections.abc import Mapping
from typing import Any

from ray import serve
from starlette.types import ASGIApp

from ortgen._errors import ArgumentError
from ortgen.server import limits
from ortgen.server.app import Application
from ortgen.tasks.text.pipeline import Pipeline

_ENGINE_LIMITS = ("kv_cache_bytes", "max_batch_size", "pass_budget")


class _Replica:
    def __init__(self, spec: str, pipeline_options: Mapping[str, Any], api_key: str | None, max_requests: int) -> None:
        self._application = Application(Pipeline(spec, **pipeline_options), api_key=api_key, max_requests=max_requests)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._application.asgi

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if not self._application.is_ready():
            raise RuntimeError("the model's thread has stopped")


def build_app(args: Mapping[str, Any]) -> Any:
    """The application, for `serve.run` or for `serve run ortgen.server.ray_serve:build_app model=NAME replicas=2`.

    `args` has `model`, and optionally `replicas` (1), `threads` (2 a replica), `gpus` (0 a replica), `api_key`
    (`$ORTGEN_API_KEY`), `max_requests` (a replica), `precision`, `kv_precision`, `device`, `kv_cache_bytes`,
    `max_batch_size` and `pass_budget`. With `gpus`, the device defaults to "cuda". Numbers may be strings, as Ray's
    command line passes them.
    """
    options = dict(args)
    if "model" not in options:
        raise ArgumentError("the application needs model=, a hub name or a path that every node has")
    spec = os.fspath(options.pop("model"))
    api_key = options.pop("api_key", os.environ.get("ORTGEN_API_KEY"))
    max_requests = int(options.pop("max_requests", limits.DEFAULT_MAX_REQUESTS))
    gpus = float(options.pop("gpus", 0))
    pipeline_options: dict[str, Any] = {"threads": int(options.pop("threads", 2)), "device": "cuda" if gpus else None}
    pipeline_options |= {name: options.pop(name) for name in ("precision", "kv_precision", "device") if name in options}
    pipeline_options |= {name: int(options.pop(name)) for name in _ENGINE_LIMITS if name in options}
    deployment = serve.deployment(
        name="ortgen",
        num_replicas=int(options.pop("replicas", 1)),
        ray_actor_options={"num_cpus": pipeline_options["threads"], "num_gpus": gpus},
        # Above the replica's own limit, so that a full queue gets our 429 and does not wait unseen in Ray's.
        max_ongoing_requests=2 * max_requests,
        graceful_shutdown_timeout_s=30,
    )
    if options:
        raise ArgumentError(f"unknown application arguments: {', '.join(options)}")
    return deployment(serve.ingress()(_Replica)).bind(spec, pipeline_options, api_key, max_requests)
