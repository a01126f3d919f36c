"""`inspect` is tested here to share this directory's trained registry."""

import json

import pytest

import diptych


def test_inspecting_the_index_matches_the_dataset_and_omits_withdrawn_records(registry, command):
    diptych.promote("scans", 1, override=True, reason="test")
    diptych.reindex("scans", registry.data)
    withdrawn_id = diptych.inspect("scans/2", count=1)["worst_queries"][0]["id"]
    diptych.withdraw(withdrawn_id)
    from_index = diptych.inspect("scans/2", count=1000)
    from_data = json.loads(command("inspect", "scans/2", registry.data, "--count", 1000, "--json").out)
    index_scores, data_scores = (
        {(query["id"], query["direction"]): query["score"] for query in result["worst_queries"]}
        for result in (from_index, from_data)
    )
    assert index_scores == pytest.approx(data_scores)
    assert list(index_scores.values()) == sorted(index_scores.values())
    assert withdrawn_id not in json.dumps([from_index, from_data])
    assert from_data["against_champion"]["ties"] == from_data["records"] == len(data_scores) / 2
    assert f"of {from_index['worst_queries'][0]['id']} (" in command("inspect", "scans/2").out
