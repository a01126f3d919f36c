"""Prometheus metrics. Labels contain route templates, status codes and directions, never client input."""

import time
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from diptych.retrieval.results import SearchResult
from diptych.server.model_watcher import ModelWatcher

_DIRECTIONS = ("t2i", "i2t", "i2i", "t2t")
_FRACTION_BUCKETS = tuple(tenths / 10 for tenths in range(11))
# Embeddings are scaled so that distances are near 1.
_DISTANCE_BUCKETS = tuple(tenths / 10 for tenths in range(1, 21))


class SearchMetrics:
    """The distributions that show drift in the queries, by direction."""

    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("direction",)
        self._distance = Histogram(
            "diptych_top_distance", "Distance of the first hit.", labels, buckets=_DISTANCE_BUCKETS, registry=registry
        )
        self._outlier_score = Histogram(
            "diptych_out_of_distribution_score",
            "Fraction of held-out records that lie nearer to the model's data than the query.",
            labels,
            buckets=_FRACTION_BUCKETS,
            registry=registry,
        )
        self._flagged_count = Counter(
            "diptych_out_of_distribution", "Queries flagged as out of distribution.", labels, registry=registry
        )
        # Prometheus computes no increase for the first sample of a series, so each starts at 0.
        for direction in _DIRECTIONS:
            for metric in (self._distance, self._outlier_score, self._flagged_count):
                metric.labels(direction)

    def observe_result(self, result: SearchResult) -> None:
        """Record the first page of a search."""
        direction = result["direction"]
        if result["results"]:
            self._distance.labels(direction).observe(result["results"][0]["distance"])
        if outlier := result["out_of_distribution"]:
            self._outlier_score.labels(direction).observe(outlier["score"])
            self._flagged_count.labels(direction).inc(outlier["flagged"])


class ShadowMetrics:
    """The comparison with a shadow version."""

    OUTCOMES = ("compared", "dropped", "failed")
    ROLES = ("primary", "shadow")

    def __init__(self, registry: CollectorRegistry) -> None:
        self.query_count = Counter(
            "diptych_shadow_queries", "Queries submitted to the shadow version.", ("outcome",), registry=registry
        )
        self._top_1_matches = Counter(
            "diptych_shadow_top_1_matches", "Compared queries with the same first hit.", registry=registry
        )
        self._overlap = Histogram(
            "diptych_shadow_overlap",
            "Fraction of hits that both versions return.",
            buckets=_FRACTION_BUCKETS,
            registry=registry,
        )
        self._seconds = Histogram(
            "diptych_shadow_inference_seconds", "Inference time of a compared batch.", ("role",), registry=registry
        )
        for outcome in self.OUTCOMES:
            self.query_count.labels(outcome)

    def observe_batch(self, agreements: Sequence[tuple[bool, float]], latencies: Sequence[float]) -> None:
        """Record each query's top-1 match and overlap, and the batch's seconds for each of `ROLES`."""
        self.query_count.labels("compared").inc(len(agreements))
        for is_top_1_equal, overlap in agreements:
            self._top_1_matches.inc(is_top_1_equal)
            self._overlap.observe(overlap)
        for role, seconds in zip(self.ROLES, latencies, strict=True):
            self._seconds.labels(role).observe(seconds)


class ServerMetrics(Collector):
    """One server's metrics, in a registry of their own. The version gauges are computed at scrape time."""

    def __init__(self, watcher: ModelWatcher) -> None:
        self._watcher = watcher
        registry = CollectorRegistry()
        self.registry = registry
        self.request_count = Counter("diptych_requests", "Requests handled.", ("route", "status"), registry=registry)
        self.request_seconds = Histogram("diptych_request_seconds", "Request latency.", ("route",), registry=registry)
        self.batch_size = Histogram(
            "diptych_batch_size",
            "Queries per inference batch.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.search = SearchMetrics(registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        watcher = self._watcher
        for name, description, value in (
            ("diptych_version", "The version being served, or 0 for none.", watcher.version or 0),
            ("diptych_up_to_date", "1 while the log can be read and selects the served version.", not watcher.warning),
        ):
            gauge = GaugeMetricFamily(name, description, labels=("model",))
            gauge.add_metric((watcher.name,), value)
            yield gauge


class MetricsMiddleware:
    """ASGI middleware that records each HTTP request's route, status and latency."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.request_count.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start_time)
