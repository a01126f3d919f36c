"""A loaded model sees withdrawals that other processes append."""

import threading

from support.event_logs import append_raw_entry

from diptych.registry import withdrawals
from diptych.registry.events import WITHDRAWAL_LOG
from diptych.registry.resolution import resolve_version
from diptych.registry.withdrawals import WithdrawalCache, WithdrawalLog


def create_stale_cache(record_id):
    """Return a cache, then withdraw `record_id` as another process would: without invalidating that cache."""
    version = resolve_version("scans/1")
    cache = WithdrawalCache("scans", lambda: version.snapshot)
    append_raw_entry(WITHDRAWAL_LOG, "withdraw", reason="", kind="record", record=record_id, members={})
    return cache


def test_cache_refreshes_and_keeps_last_result_when_store_hangs(registry, monkeypatch):
    record_id = registry.rows[0]["id"]
    cache = create_stale_cache(record_id)
    monkeypatch.setattr(withdrawals, "_REFRESH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(withdrawals, "_REFRESH_TIMEOUT_SECONDS", 60)
    assert cache() == {record_id}

    read_unblocked = threading.Event()
    monkeypatch.setattr(withdrawals, "_REFRESH_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(WithdrawalLog, "read", read_unblocked.wait)
    assert cache() == {record_id}
    read_unblocked.set()
    cache._refresh_thread.join()


def test_idle_cache_blocks_until_refreshed(registry, monkeypatch):
    record_id = registry.rows[0]["id"]
    cache = create_stale_cache(record_id)
    monkeypatch.setattr(withdrawals, "_REFRESH_TIMEOUT_SECONDS", 0)
    cache._refresh_start_time -= 3600
    cache._last_read_time = cache._refresh_start_time
    assert cache() == {record_id}
