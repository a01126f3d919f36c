"""Shadow evaluation: a second version repeats live searches on its own thread, and only statistics are kept."""

import logging
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diptych.retrieval.queries import Query
from diptych.retrieval.results import ModelIdentity, SearchResult
from diptych.server.metrics import ShadowMetrics
from diptych.server.model_watcher import ModelWatcher

logger = logging.getLogger(__name__)

_MAX_QUEUED_BATCHES = 16
_LATENCY_WINDOW = 1_000


@dataclass(frozen=True)
class _Batch:
    """One inference batch of the primary version."""

    primary: ModelIdentity
    queries: Sequence[Query]
    rankings: list[list[str]]
    seconds: float


@dataclass
class _Statistics:
    """The comparison of one pair of versions."""

    versions: tuple[int | None, int | None]
    outcomes: Counter[str] = field(default_factory=Counter)
    top_1_matches: int = 0
    overlap_sum: float = 0.0
    latencies: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_LATENCY_WINDOW))
    """The primary's and the shadow's seconds for the same batch."""


class ShadowComparator:
    """Compares the rankings and the inference time of two versions. `submit` never blocks.

    Args:
        primary: Holds the version whose results clients receive.
        shadow: Holds the version to compare with it.
        wait_until_idle: Blocks while the primary version has work, so that a comparison does not start during it.
    """

    def __init__(
        self, primary: ModelWatcher, shadow: ModelWatcher, metrics: ShadowMetrics, wait_until_idle: Callable[[], Any]
    ) -> None:
        self._primary = primary
        self._shadow = shadow
        self._metrics = metrics
        self._wait_until_idle = wait_until_idle
        # None is the sentinel that stops the worker.
        self._queue: queue.SimpleQueue[_Batch | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._statistics = _Statistics((primary.version, shadow.version))
        self._logged_error_types: set[type] = set()
        self._is_stopping = False
        self._worker = threading.Thread(target=self._run_worker, name="shadow", daemon=True)

    def start(self) -> None:
        self._shadow.start()
        self._worker.start()

    def stop(self) -> None:
        """Discard the queued batches, and stop the threads."""
        self._shadow.stop()
        self._is_stopping = True
        self._queue.put(None)
        self._worker.join()

    def submit(self, queries: Sequence[Query], results: Sequence[SearchResult], seconds: float) -> None:
        """Queue a batch that the primary version answered in `seconds`, or count it as dropped if the queue is full."""
        primary: ModelIdentity = {"name": results[0]["name"], "version": results[0]["version"]}
        if self._queue.qsize() < _MAX_QUEUED_BATCHES:
            self._queue.put(_Batch(primary, queries, list(map(_get_ranking, results)), seconds))
        else:
            self._count_outcome("dropped", len(queries))

    def summarize(self) -> dict[str, Any]:
        """Return the body of GET /shadow: the statistics since either version last changed."""
        with self._lock:
            statistics = self._get_statistics()
            compared_count = statistics.outcomes["compared"]
            latencies = np.array(statistics.latencies).reshape(-1, 2)
            return {
                "name": self._primary.name,
                "version": statistics.versions[0],
                "shadow": {"name": self._shadow.name, "version": statistics.versions[1]},
                "problem": self._shadow.warning,
                **{outcome: statistics.outcomes[outcome] for outcome in ShadowMetrics.OUTCOMES},
                "top_1_agreement": statistics.top_1_matches / compared_count if compared_count else None,
                "overlap": statistics.overlap_sum / compared_count if compared_count else None,
                "latency_seconds": {
                    role: dict(zip(("p50", "p95"), np.percentile(seconds, (50, 95)).tolist(), strict=True))
                    for role, seconds in zip(ShadowMetrics.ROLES, latencies.T, strict=True)
                    if len(seconds)
                },
            }

    def _run_worker(self) -> None:
        while (batch := self._queue.get()) and not self._is_stopping:
            self._wait_until_idle()
            self._compare_batch(batch)
            # The loop would otherwise keep the queries in memory while it is idle.
            del batch

    def _compare_batch(self, batch: _Batch) -> None:
        start_time = time.perf_counter()
        try:
            retriever = self._shadow.retriever
            if retriever.identity == batch.primary:
                return
            rankings = list(map(_get_ranking, retriever.search_queries(batch.queries)))
        except Exception as error:
            self._count_outcome("failed", len(batch.queries))
            # Log only the exception type, because the message can contain the query.
            if type(error) not in self._logged_error_types:
                self._logged_error_types.add(type(error))
                logger.warning("A search by the shadow version failed with %s.", type(error).__name__)
            return
        latencies = batch.seconds, time.perf_counter() - start_time
        agreements = list(map(compare_rankings, batch.rankings, rankings))
        self._metrics.observe_batch(agreements, latencies)
        with self._lock:
            statistics = self._get_statistics()
            if statistics.versions == (batch.primary["version"], retriever.version):
                statistics.outcomes["compared"] += len(agreements)
                statistics.top_1_matches += sum(is_top_1_equal for is_top_1_equal, _ in agreements)
                statistics.overlap_sum += sum(overlap for _, overlap in agreements)
                statistics.latencies.append(latencies)

    def _count_outcome(self, outcome: str, query_count: int) -> None:
        self._metrics.query_count.labels(outcome).inc(query_count)
        with self._lock:
            self._get_statistics().outcomes[outcome] += query_count

    def _get_statistics(self) -> _Statistics:
        """Return the statistics of the current pair of versions. The caller holds the lock."""
        versions = self._primary.version, self._shadow.version
        if self._statistics.versions != versions:
            self._statistics = _Statistics(versions)
        return self._statistics


def compare_rankings(first: Sequence[str], second: Sequence[str]) -> tuple[bool, float]:
    """Return whether two lists of ids start with the same one, and the fraction of the longer list that both have."""
    length = max(len(first), len(second))
    return first[:1] == second[:1], len({*first} & {*second}) / length if length else 1.0


def _get_ranking(result: SearchResult) -> list[str]:
    return [hit["id"] for hit in result["results"]]
