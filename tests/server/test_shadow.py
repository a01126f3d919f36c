import re
import threading
from pathlib import Path

import pytest
from support.waiting import wait_until

import diptych
from diptych.retrieval.retriever import Retriever
from diptych.server import shadow
from diptych.server.shadow import compare_rankings

ALERT_RULES = Path(__file__).parents[2] / "deploy" / "prometheus" / "alerts.yaml"


@pytest.fixture
def client(start_server):
    with start_server("scans/1", shadow_model="scans/2") as client:
        yield client


def wait_for_report(client, **counts):
    wait_until(lambda: counts.items() <= client.get("/shadow").json().items())
    return client.get("/shadow").json()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("abcd", "badc", (False, 1)), ("abcd", "ax", (True, 0.25)), ("", "", (True, 1)), ("a", "", (False, 0))],
)
def test_compare_rankings(first, second, expected):
    assert compare_rankings(list(first), list(second)) == expected


def test_the_report_equals_a_comparison_of_both_versions(client, models, read_metrics, capfd):
    queries = [{"text": row["text"], "k": 5, "content": False} for row in models.rows[-8:]]
    responses = [client.post("/search", json=query).json() for query in queries]
    shadow_retriever = diptych.load("scans/2")
    primary_ids = [[hit["id"] for hit in response["results"]] for response in responses]
    shadow_ids = [[hit["id"] for hit in shadow_retriever.search(**query)["results"]] for query in queries]
    pairs = list(zip(primary_ids, shadow_ids, strict=True))
    # Version 2 lacks this record, so only the shadow's search fails.
    assert client.post("/search", json={"id": models.rows[-1]["id"]}).status_code == 200

    report = wait_for_report(client, compared=8, failed=1)
    assert {response["version"] for response in responses} == {1}
    assert (report["version"], report["shadow"]) == (1, {"name": "scans", "version": 2})
    assert report["top_1_agreement"] == sum(first[0] == second[0] for first, second in pairs) / 8
    assert report["overlap"] == pytest.approx(sum(len({*first} & {*second}) for first, second in pairs) / 40)
    assert 0 < report["overlap"] < 1
    assert all(report["latency_seconds"][role]["p50"] > 0 for role in ("primary", "shadow"))
    samples = read_metrics(client)
    assert samples[("diptych_shadow_overlap_sum",)] == pytest.approx(8 * report["overlap"])
    assert models.rows[-1]["id"] not in "".join(capfd.readouterr())
    assert set(re.findall(r"diptych_\w+", ALERT_RULES.read_text())) <= {name for name, *_ in samples}


def test_a_blocked_shadow_delays_no_response_and_drops_what_exceeds_its_queue(client, monkeypatch):
    monkeypatch.setattr(shadow, "_MAX_QUEUED_BATCHES", 2)
    entered_event = threading.Event()
    release_event = threading.Event()
    search_queries = Retriever.search_queries

    def block_shadow_search(retriever, queries):
        if retriever.version == 2:
            entered_event.set()
            release_event.wait()
        return search_queries(retriever, queries)

    monkeypatch.setattr(Retriever, "search_queries", block_shadow_search)
    try:
        for _ in range(6):
            client.post("/search", json={"text": "cyst", "content": False}).raise_for_status()
            assert entered_event.wait(60)
        assert client.get("/shadow").json()["compared"] == 0
    finally:
        release_event.set()
    assert wait_for_report(client, compared=3)["dropped"] == 3
