import asyncio

import pytest

from diptych.server import batching
from diptych.server.batching import Batcher
from diptych.server.model_watcher import UnavailableError


def compute_reciprocals(version, items):
    return [(version, 1 / item) for item in items]


def run_queued_jobs(jobs):
    """Queue every job, then start the worker. Returns the results or exceptions, and the batch sizes."""
    batch_sizes = []
    batcher = Batcher(batch_sizes.append)

    async def gather_results():
        tasks = [asyncio.create_task(batcher.run(version, compute_reciprocals, items)) for version, items in jobs]
        await asyncio.sleep(0)
        batcher.start()
        return await asyncio.gather(*tasks, return_exceptions=True)

    results = asyncio.run(gather_results())
    batcher.stop()
    return results, batch_sizes


def test_queued_requests_are_batched_by_version():
    results, batch_sizes = run_queued_jobs([("old", [1]), ("new", [2]), ("old", [4, 5])])
    assert results == [[("old", 1)], [("new", 0.5)], [("old", 0.25), ("old", 0.2)]]
    assert batch_sizes == [3, 1]


def test_a_failing_request_does_not_fail_its_batch():
    (first, failed, last), _ = run_queued_jobs([("v", [1]), ("v", [0]), ("v", [2])])
    assert (first, type(failed), last) == ([("v", 1)], ZeroDivisionError, [("v", 0.5)])


def test_a_full_queue_rejects_immediately(monkeypatch):
    monkeypatch.setattr(batching, "_MAX_QUEUE_SIZE", 1)
    (accepted, rejected), _ = run_queued_jobs([("v", [1]), ("v", [2])])
    assert accepted == [("v", 1)]
    with pytest.raises(UnavailableError):
        raise rejected
