import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from support.waiting import wait_until

import diptych
from diptych.registry.resolution import resolve_version
from diptych.server import model_watcher

QUERY = {"text": "Two large cysts.", "content": False}


def get_served_version(client):
    return client.post("/search", json=QUERY).raise_for_status().json()["version"]


def test_a_promotion_and_a_rollback_under_load_lose_no_request(start_server, promote_with_override):
    expected = {version: diptych.load(f"scans/{version}").search(**QUERY)["results"] for version in (1, 2)}
    promote_with_override(1)
    responses_by_client = [[] for _ in range(8)]
    stop_event = threading.Event()

    def send_searches(responses):
        while not stop_event.wait(0.02):
            responses.append(client.post("/search", json=QUERY).raise_for_status().json())

    def wait_until_all_serve(version):
        wait_until(
            lambda: (
                all(responses and responses[-1]["version"] == version for responses in responses_by_client)
                or any(future.done() for future in futures)
            )
        )

    with start_server("scans") as client, ThreadPoolExecutor(len(responses_by_client)) as pool:
        futures = [pool.submit(send_searches, responses) for responses in responses_by_client]
        try:
            wait_until_all_serve(1)
            promote_with_override(2)
            wait_until_all_serve(2)
            diptych.rollback("scans")
            wait_until_all_serve(1)
        finally:
            stop_event.set()
        for future in futures:
            future.result()
    assert expected[1] != expected[2]
    for responses in responses_by_client:
        assert [version for version, _ in itertools.groupby(response["version"] for response in responses)] == [1, 2, 1]
        for response in responses:
            assert [hit["id"] for hit in response["results"]] == [hit["id"] for hit in expected[response["version"]]]


def test_the_old_version_serves_while_mlflow_is_unreachable(start_server, promote_with_override, monkeypatch):
    promote_with_override(1)
    with start_server("scans") as client, socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
            wait_until(lambda: client.get("/ready").json()["problem"])
            assert get_served_version(client) == 1
            assert 'diptych_up_to_date{model="scans"} 0.0' in client.get("/metrics").text
            assert client.get("/api/versions").status_code == 503
        wait_until(lambda: client.get("/ready").json()["problem"] is None)


def test_a_version_that_fails_its_checks_is_not_served_until_it_is_restored(models, promote_with_override, monkeypatch):
    monkeypatch.setattr(model_watcher, "RETRY_DELAY_SECONDS", 0)
    promote_with_override(1)
    watcher = model_watcher.ModelWatcher("scans@champion")
    promote_with_override(2)
    index_path = resolve_version("scans/2").download_and_verify() / "export" / "texts.parquet"
    original_content = index_path.read_bytes()
    try:
        index_path.write_bytes(original_content[:-1])
        watcher.refresh()
    finally:
        index_path.write_bytes(original_content)
    assert (watcher.version, watcher.warning) == (1, "Version 2 failed its checks, and is not served.")
    watcher.refresh()
    assert (watcher.version, watcher.warning) == (2, None)


def test_a_pinned_version_keeps_serving_and_a_retired_champion_does_not(start_server, models, promote_with_override):
    # Retirement is permanent, so both are versions that no other test uses.
    pinned_version, version = (
        diptych.reindex("scans/1", models.write_manifest("few.jsonl", models.rows[:count]))["version"]
        for count in (4, 5)
    )
    promote_with_override(version)
    pinned_watcher = model_watcher.ModelWatcher(f"scans/{pinned_version}")
    with start_server("scans") as client:
        assert get_served_version(client) == version
        diptych.retire("scans", version, vacate=True)
        wait_until(lambda: client.get("/ready").status_code == 503)
        assert client.post("/search", json=QUERY).status_code == 503
        promote_with_override(2)
        wait_until(lambda: client.get("/ready").status_code == 200)
    pinned_watcher.refresh()
    assert (pinned_watcher.version, pinned_watcher.warning) == (pinned_version, None)
    diptych.retire("scans", pinned_version)
    pinned_watcher.refresh()
    assert pinned_watcher.version == pinned_version
    assert "retired" in pinned_watcher.warning
