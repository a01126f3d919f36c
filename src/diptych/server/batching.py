"""Dynamic batching. Requests that arrive while the inference thread is busy form its next batch, with no delay."""

import asyncio
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from diptych.server.model_watcher import UnavailableError

if TYPE_CHECKING:
    from diptych.retrieval.retriever import Retriever

BatchOperation = Callable[["Retriever", Sequence[Any]], Sequence[Any]]
"""Returns one result per item, in order."""

_MAX_JOBS_PER_BATCH = 32
_MAX_QUEUE_SIZE = 512


@dataclass(frozen=True)
class _Job:
    retriever: "Retriever"
    operation: BatchOperation
    items: Sequence[Any]
    future: Future = field(default_factory=Future)


class Batcher:
    """Runs all inference on one thread, merging the queued jobs that have the same retriever and operation.

    Args:
        on_batch: Called with the item count of each batch that succeeds.
    """

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._on_batch = on_batch
        # None is the sentinel that stops the worker.
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._idle_event = threading.Event()
        self._worker = threading.Thread(target=self._run_worker, name="inference", daemon=True)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        """Finish the queued jobs, then stop the worker thread."""
        self._queue.put(None)
        self._worker.join()

    def wait_until_idle(self) -> None:
        """Block until no job is queued or running."""
        self._idle_event.wait()

    async def run(self, retriever: "Retriever", operation: BatchOperation, items: Sequence[Any]) -> Sequence[Any]:
        """Return `operation(retriever, items)`, computed in a batch. Raises UnavailableError if the queue is full."""
        if self._queue.qsize() >= _MAX_QUEUE_SIZE:
            raise UnavailableError("The server's request queue is full. Try again shortly.")
        job = _Job(retriever, operation, items)
        self._queue.put(job)
        return await asyncio.wrap_future(job.future)

    def _run_worker(self) -> None:
        # Each iteration is a separate call, so that no local keeps a replaced retriever in memory while idle.
        while self._run_queued_jobs():
            pass
        self._idle_event.set()

    def _run_queued_jobs(self) -> bool:
        """Block until a job is queued, and run the queued jobs. Returns False once the sentinel has been read."""
        if self._queue.empty():
            self._idle_event.set()
        jobs = [self._queue.get()]
        self._idle_event.clear()
        while len(jobs) < _MAX_JOBS_PER_BATCH and not self._queue.empty():
            jobs.append(self._queue.get())
        batches = defaultdict(list)
        for job in jobs:
            if job is not None and job.future.set_running_or_notify_cancel():
                batches[job.retriever, job.operation].append(job)
        for batch in batches.values():
            self._run_batch(batch)
        return None not in jobs

    def _run_batch(self, batch: list[_Job]) -> None:
        items = [item for job in batch for item in job.items]
        try:
            results = iter(batch[0].operation(batch[0].retriever, items))
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return
            # Retry each job alone, so that one request's corrupt image does not fail the others.
            for job in batch:
                self._run_batch([job])
        else:
            self._on_batch(len(items))
            for job in batch:
                job.future.set_result([next(results) for _ in job.items])
