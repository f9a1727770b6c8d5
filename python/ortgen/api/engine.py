"""Continuous batching: many requests share each pass of one model."""

from dataclasses import dataclass
from typing import Any

from ortgen import _core
from ortgen._arguments import instance
from ortgen.api.engine_state import EngineState
from ortgen.api.events import EngineEventBuffer, fill_buffer
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.handle import SharedHandle, loaded_model, unwrap
from ortgen.api.model import Model
from ortgen.api.request import Request
from ortgen.api.turn_options import RequestOptions, open_request
from ortgen.model.engine import EngineStats, choose_limits, create_engine, default_limits


@dataclass(frozen=True)
class EngineCapabilities:
    """An engine's limits."""

    configured_max_batch_size: int
    max_scheduled_tokens: int
    max_request_length: int  # the model's context length, or less if the KV budget holds less


class Engine(SharedHandle[EngineState]):
    """Runs the turns of many requests together. Call `run` in a loop; other threads may add and cancel meanwhile.

    A limit that is None comes from the config's `engine` section, or else is the default.
    """

    def __init__(
        self,
        model: Model,
        *,
        max_batch_size: int | None = None,
        max_scheduled_tokens: int | None = None,
        kv_cache_bytes: int | None = None,
        prefix_cache: bool | None = None,
        pass_budget: int | None = None,
    ) -> None:
        loaded = loaded_model(model)
        configured = loaded.spec.engine
        defaults = choose_limits(
            default_limits(loaded),
            max_batch_size=configured.max_batch_size or None,
            max_scheduled_tokens=configured.max_scheduled_tokens or None,
        )
        limits = choose_limits(
            defaults,
            max_batch_size=max_batch_size,
            max_scheduled_tokens=max_scheduled_tokens,
            kv_cache_bytes=kv_cache_bytes,
            pass_budget=pass_budget,
        )
        prefix_cache = configured.prefix_caching if prefix_cache is None else bool(prefix_cache)
        core = create_engine(loaded, limits, prefix_cache=prefix_cache)
        self._capabilities = EngineCapabilities(
            limits.max_batch_size, limits.max_scheduled_tokens, core.max_request_length()
        )
        self._speculation = GeneratorParams(model)
        core.set_speculation(unwrap(self._speculation))
        super().__init__(EngineState(loaded, core))

    def create_request(self, *, options: RequestOptions | None = None) -> Request:
        """A new conversation."""
        unwrap(self).close_abandoned()
        options = RequestOptions() if options is None else instance("options", options, RequestOptions)
        return Request(self, *open_request(unwrap(self), options))

    def create_event_buffer(self, capacity: int) -> EngineEventBuffer:
        """A buffer for `run` to fill with up to `capacity` events."""
        return EngineEventBuffer(capacity)

    def run(self, buffer: EngineEventBuffer) -> EngineEventBuffer:
        """Takes one step, unless events are left over from the last, and returns `buffer` filled. It may be empty."""
        instance("buffer", buffer, EngineEventBuffer)
        unwrap(self).close_abandoned()
        # Two calls: a Ctrl-C that came during the step is raised between them, while the core still has the events.
        unwrap(self).core.step()
        fill_buffer(buffer, unwrap(self))
        return buffer

    def has_pending_requests(self) -> bool:
        """Whether `run` has a turn to advance or an event to return."""
        return unwrap(self).core.has_pending_requests()

    def get_capabilities(self) -> EngineCapabilities:
        """The limits that this engine works to."""
        return self._capabilities

    def get_stats(self) -> EngineStats:
        """The queue, the memory in use and the token totals."""
        return EngineStats(**unwrap(self).core.stats())

    def set_speculative_options(self, **options: Any) -> None:
        """As on `GeneratorParams`, for the turns that begin from now on."""
        self._speculation.set_speculative_options(**options)
        unwrap(self).core.set_speculation(unwrap(self._speculation))

    def get_speculative_stats(self) -> dict[str, Any]:
        """Counts of the tokens that were drafted and accepted."""
        return unwrap(self).core.speculative_stats()

    def max_draft_tokens_per_proposal(self) -> int:
        """The most tokens that `Request.set_draft_tokens` takes."""
        return _core.MAX_DRAFT_TOKENS
