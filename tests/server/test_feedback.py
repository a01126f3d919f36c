import json
import shutil

import pytest
from typer.testing import CliRunner

import diptych
from diptych.cli import app
from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.errors import InputError
from diptych.registry.feedback_store import FeedbackStore
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.client import get_client

REQUEST_ID = f"1-{'0' * 32}"


@pytest.fixture
def client(start_server, tmp_path):
    with start_server("scans/1", feedback_directory=str(tmp_path / "feedback")) as client:
        yield client
    delete_location_tags("scans")


def delete_location_tags(name):
    for key in get_client().get_registered_model(name).tags:
        if key.startswith("diptych.feedback."):
            get_client().delete_registered_model_tag(name, key)


def post_judgments(client, request_id, relevance, query=None):
    judgments = [{"id": record_id, "relevant": relevant} for record_id, relevant in relevance.items()]
    body = json.dumps({"request_id": request_id, "judgments": judgments, "query": query})
    return client.post("/feedback", content=body, headers={"Content-Type": "application/json"})


def search_and_judge(client, query, relevance, **query_fields):
    request_id = client.post("/search", json=query).json()["request_id"]
    post_judgments(client, request_id, relevance, query | query_fields).raise_for_status()
    return request_id


def read_stored_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_feedback_is_opt_in(start_server):
    with start_server("scans/1") as client:
        response = post_judgments(client, REQUEST_ID, {"a": True})
        assert response.status_code == 404 and "--feedback" in response.json()["detail"]
        assert client.get("/shadow").status_code == 404
    with pytest.raises(InputError, match="has no feedback"):
        diptych.feedback("scans/1")


def test_relevant_pairs_are_exported_as_a_dataset(client, models, encode_images, tmp_path):
    first, second, third = models.rows[:3]
    client.post("/search", json={"text": "never judged"})
    text_query = {"text": "A new wording."}
    request_id = search_and_judge(client, text_query, {first["id"]: True, second["id"]: True})
    post_judgments(client, request_id, {second["id"]: False}).raise_for_status()
    search_and_judge(client, text_query, {first["id"]: True})
    search_and_judge(client, {"images": encode_images(third)}, {second["id"]: True})
    search_and_judge(client, {"id": first["id"]}, {third["id"]: True})
    search_and_judge(client, {"text": "Within one modality.", "target": "texts"}, {third["id"]: True})
    assert b"never judged" not in read_stored_bytes(tmp_path / "feedback")

    output_directory = tmp_path / "export"
    output = CliRunner().invoke(app, ["feedback", "scans/1", "--out", str(output_directory), "--json"]).stdout
    result = json.loads(output)
    assert result["versions"] == [{"version": 1, "requests": 5, "judgments": 6, "relevant": 5}]
    assert "5 of 6 judged hits are relevant" in CliRunner().invoke(app, ["feedback", "scans/1"]).stdout
    config = DataConfig(metadata=["site"])
    source = {record.id: record for record in read_dataset(str(models.data), config).records}
    exported = read_dataset(str(output_directory), config).records
    actual = {
        record.text: ([image.sha256 for image in record.images], record.labels, record.group, record.metadata)
        for record in exported
    }
    expected = {
        text: ([image.sha256 for image in source[image_row["id"]].images], judged.labels, judged.group, judged.metadata)
        for text, image_row, judged in (
            ("A new wording.", first, source[first["id"]]),
            (second["text"], third, source[second["id"]]),
        )
    }
    assert actual == expected and len(exported) == result["export"]["records"] == 2
    assert len((output_directory / "judgments.jsonl").read_text().splitlines()) == 6
    with pytest.raises(InputError, match="not an empty directory"):
        diptych.feedback("scans/1", output_directory)


def test_a_procedures_query_is_exported_as_steps_from_object_storage(start_server, models, tmp_path):
    try:
        with start_server("recipes/1", feedback_directory=f"memory://{tmp_path.name}") as client:
            search_and_judge(client, {"text": "Boil the pea. Mix the egg."}, {models.recipe_rows[0]["id"]: True})
        diptych.feedback("recipes/1", tmp_path)
    finally:
        delete_location_tags("recipes")
    (record,) = read_dataset(str(tmp_path), DataConfig()).records
    assert record.steps == ("Boil the pea.", "Mix the egg.")


def test_invalid_feedback_is_rejected_and_not_stored(client, models, tmp_path):
    record_id = models.rows[0]["id"]
    request_id = search_and_judge(client, {"text": "cyst"}, {record_id: True})
    stored = read_stored_bytes(tmp_path / "feedback")
    for arguments, message in (
        (("../other", {record_id: True}), "`request_id` must match"),
        ((REQUEST_ID, {"\ud800": True}), "`judgments.0.id` must be a Unicode string"),
        ((REQUEST_ID, {}), "`judgments` must not be empty"),
        ((REQUEST_ID, {record_id: True, "unknown": True}), "has no record 'unknown'"),
        ((f"99{REQUEST_ID}", {record_id: True}), "has no version 991"),
        ((f"2{REQUEST_ID[1:]}", {models.rows[-1]["id"]: True}), "has no record"),
        ((request_id, {record_id: False}, {"text": "nodule"}), "has another query"),
    ):
        response = post_judgments(client, *arguments)
        assert response.status_code == 422 and message in response.json()["detail"]
    assert read_stored_bytes(tmp_path / "feedback") == stored


def test_withdrawn_records_are_refused_omitted_and_erased(start_server, models, encode_images, tmp_path, monkeypatch):
    # A withdrawal is permanent, so it goes into a copy of the registry.
    monkeypatch.setenv("DIPTYCH_HOME", str(shutil.copytree(models.home, tmp_path / "home")))
    withdrawn = models.rows[0]
    kept = next(row for row in models.rows if row["group"] != withdrawn["group"] and row["text"] != withdrawn["text"])
    directory = tmp_path / "feedback"
    with start_server("scans/1", feedback_directory=str(directory)) as client:
        search_and_judge(client, {"text": "kept query"}, {withdrawn["id"]: True, kept["id"]: True})
        search_and_judge(client, {"images": encode_images(withdrawn)}, {kept["id"]: True})
        search_and_judge(client, {"id": withdrawn["id"]}, {kept["id"]: True})
        search_and_judge(client, {"text": "a later report"}, {kept["id"]: True}, group=withdrawn["group"])
        diptych.withdraw(withdrawn["group"], reason="Consent was revoked.")
        assert post_judgments(client, REQUEST_ID, {withdrawn["id"]: True}).status_code == 422

    result = diptych.feedback("scans/1", tmp_path / "export")
    assert (result["withdrawn"], result["versions"][0]["judgments"], result["export"]["records"]) == (4, 1, 1)
    (store,) = FeedbackStore.list_registered("scans")
    withdrawals = WithdrawalLog.read()
    assert store.find_withdrawn(withdrawals) == {withdrawals.events[0].number}
    store.erase_withdrawn(withdrawals)
    assert not store.find_withdrawn(withdrawals)
    stored = read_stored_bytes(directory)
    assert b"kept query" in stored
    for content in (withdrawn["id"].encode(), b"a later report", (models.data / withdrawn["images"][0]).read_bytes()):
        assert content not in stored
