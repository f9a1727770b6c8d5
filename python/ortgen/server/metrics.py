"""What /metrics reports of a text model."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ortgen import _core
from ortgen.model.engine import EngineStats
from ortgen.tasks.text.completion import Completion

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
_RATES = (1, 2, 5, 10, 20, 35, 50, 75, 100, 150, 250, 500, 1000)


class TextMetrics(Collector):
    """Counts finished generations, and reads the engine's own figures when scraped."""

    def __init__(self, engine: _core.Engine, registry: CollectorRegistry) -> None:
        self._engine = engine
        self._outcomes = Counter("ortgen_generations", "Generations, by how they ended", ["outcome"], registry=registry)
        for outcome in ("stop", "length", "tool_calls", "cancelled", "failed", "refused"):
            self._outcomes.labels(outcome)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"ortgen_{name}", text, buckets=buckets, registry=registry)

        self._first_token = histogram("time_to_first_token_seconds", "Queueing and prefill", _SECONDS)
        self._latency = histogram("generation_seconds", "From arrival to the last token", _SECONDS)
        self._rate = histogram("generation_tokens_per_second", "One generation's tokens over its latency", _RATES)
        registry.register(self)

    def count(self, outcome: str) -> None:
        """Record a generation that did not finish."""
        self._outcomes.labels(outcome).inc()

    def observe(self, completion: Completion) -> None:
        """Record a generation that finished."""
        self.count(completion.finish_reason)
        self._first_token.observe(completion.first_token_ms / 1000)
        self._latency.observe(completion.latency_ms / 1000)
        self._rate.observe(completion.tokens_per_s)

    def collect(self) -> Iterator[Metric]:
        stats = EngineStats(**self._engine.stats())
        for kind, name, text, value in [
            (GaugeMetricFamily, "generations_running", "Generations in the batch", stats.running),
            (GaugeMetricFamily, "generations_waiting", "Generations in the queue", stats.waiting),
            (GaugeMetricFamily, "kv_cache_used_bytes", "KV cache in use", stats.kv_bytes_used),
            (GaugeMetricFamily, "kv_cache_prefix_bytes", "KV cache kept for later prompts", stats.kv_bytes_cached),
            (GaugeMetricFamily, "kv_cache_budget_bytes", "The most that the KV cache may take", stats.kv_bytes_budget),
            (CounterMetricFamily, "prompt_tokens", "Prompt tokens", stats.prompt_tokens),
            (CounterMetricFamily, "cached_prompt_tokens", "Prompt tokens found cached", stats.cached_prompt_tokens),
            (CounterMetricFamily, "generated_tokens", "Generated tokens", stats.generated_tokens),
            (CounterMetricFamily, "preemptions", "Generations sent back to the queue for memory", stats.preemptions),
        ]:
            yield kind(f"ortgen_{name}", text, value)
