import json
import shutil

import mlflow
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import diptych
from diptych.data.readers.loader import read_dataset
from diptych.errors import InputError, IntegrityError, RefusedError
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import get_client


@pytest.fixture
def write_batch(registry):
    """A function that writes a manifest of `rows`, followed by a new record for each of `new_ids`."""

    def write_manifest(name, new_ids=(), rows=()):
        rows = list(rows)
        for record_id in new_ids:
            pixels = np.random.default_rng(list(record_id.encode())).integers(256, size=(48, 48), dtype=np.uint8)
            Image.fromarray(pixels).save(registry.data / f"{record_id}.png")
            rows.append({"id": record_id, "text": f"A cyst in {record_id}.", "images": [f"{record_id}.png"]})
        (registry.data / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return registry.data / name

    return write_manifest


def read_stored_ids(model, modality="texts"):
    return pq.read_table(resolve_version(model).root / f"export/{modality}.parquet")["id"].to_pylist()


def list_indexing_versions(identifier):
    return [usage["version"] for usage in diptych.trace(identifier)["versions"] if "indexed" in usage["roles"]]


def test_a_chain_of_appends_equals_a_full_reindex_and_stores_only_its_batches(registry, write_batch, command):
    unchanged, edited, *others = registry.rows
    edited = {**edited, "text": "Corrected: no cyst.", "images": []}
    first_batch = write_batch("first.jsonl", ["monday"], [unchanged, edited])
    result = json.loads(command("reindex", "scans/1", first_batch, "--append", "--json").out)
    expected = {"version": 2, "records": 101, "added": 1, "changed": 1, "unchanged": 1, "removed": 0}
    assert expected.items() <= result.items()
    assert "Nothing to append: scans/2" in command("reindex", "scans/2", first_batch, "--append").out
    diptych.reindex("scans/2", write_batch("second.jsonl", ["tuesday"]), append=True)
    assert (read_stored_ids("scans/2"), read_stored_ids("scans/3")) == (["monday", edited["id"]], ["tuesday"])
    assert not list(resolve_version("scans/3").root.rglob("*.safetensors"))

    diptych.reindex("scans/3", write_batch("all.jsonl", ["monday", "tuesday"], [unchanged, edited, *others]))
    appended = resolve_version("scans/3")
    compacted = resolve_version("scans/4")
    assert (appended.indexed_record_count, compacted.indexed_record_count, compacted.parents) == (102, 102, [])
    columns = ["id", "record_sha256", "group_key"]
    assert appended.index_snapshot.frame[columns].equals(compacted.index_snapshot.frame[columns])
    queries = [{"text": "A cyst."}, {"id": "monday", "target": "texts"}]
    appended_results, compacted_results = (
        [{hit["id"]: hit for hit in result["results"]} for result in diptych.load(model).search_batch(queries, k=200)]
        for model in ("scans/3", "scans/4")
    )
    assert appended_results == compacted_results
    assert [len(hits) for hits in appended_results] == [101, 101]
    assert appended_results[1]["tuesday"]["content"]["text"] == "A cyst in tuesday."

    assert list_indexing_versions("monday") == [2, 3, 4]
    assert list_indexing_versions(unchanged["id"]) == [1, 2, 3, 4]
    assert list_indexing_versions(str(registry.data / registry.rows[1]["images"][0])) == [1]
    assert diptych.audit("scans/3", record="monday")["record"]["images"][0]["found_at"]
    assert diptych.verify("scans/3")["problems"] == []
    write_batch("first.jsonl", rows=[edited])
    (problem,) = diptych.verify("scans/3")["problems"]
    assert "'monday'" in problem["message"]


def test_an_appended_version_is_promoted_and_served_only_with_intact_parents(
    registry, write_batch, tmp_path, monkeypatch
):
    diptych.promote("scans", 1, override=True, reason="test")
    for day in "monday", "tuesday":
        result = diptych.reindex("scans", write_batch(f"{day}.jsonl", [day]), append=True)
    assert (result["derived_from"], result["records"]) == (2, 102)
    assert diptych.gate("scans", 3)["figures"]["champion"]["gain"] == 0
    diptych.promote("scans", 3, override=True, reason="test")
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", get_client().tracking_uri)
        (prediction,) = mlflow.pyfunc.load_model("models:/scans@champion").predict([{"query": {"id": "monday"}}])
    assert prediction == diptych.load("scans").search(id="monday", content=False)
    copy = shutil.copytree(resolve_version("scans/3").root, tmp_path / "copy")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="appended version"):
        patch.setenv("DIPTYCH_HOME", str(tmp_path / "elsewhere"))
        mlflow.pyfunc.load_model(str(copy))

    diptych.rollback("scans", reason="a bad batch")
    assert diptych.reindex("scans", write_batch("next.jsonl", ["wednesday"]), append=True)["derived_from"] == 1

    (resolve_version("scans/2").root / "export/texts.parquet").write_bytes(b"")
    with pytest.raises(IntegrityError, match=r"texts\.parquet was changed in its parent scans/2"):
        diptych.load("scans/3")
    get_client().delete_model_version("scans", "2")
    assert "scans/2 was deleted" in diptych.verify("scans/3")["problems"][0]["message"]


def test_purge_erases_appended_records_and_keeps_weights_that_an_append_needs(registry, write_batch):
    diptych.reindex("scans/1", write_batch("first.jsonl", ["monday", "kept"]), append=True)
    diptych.reindex("scans/2", write_batch("second.jsonl", ["tuesday"]), append=True)
    withdrawn_ids = {"monday", registry.get_first_row("train")["id"]}
    for record_id in withdrawn_ids:
        diptych.withdraw(record_id)
    hit_ids = {hit["id"] for hit in diptych.load("scans/3").search("A cyst.", k=200)["results"]}
    assert {"kept", "tuesday"} <= hit_ids and hit_ids.isdisjoint(withdrawn_ids)
    for number in 1, 2:
        diptych.retire("scans", number)
    assert diptych.purge()["versions_to_retire"] == ["scans/3"]
    assert read_stored_ids("scans/2", "images") == ["kept"]
    assert set(diptych.load("scans/3").index["images"].ids) == hit_ids

    diptych.retire("scans", 3)
    assert diptych.purge()["complete"]
    assert diptych.verify("scans/3")["problems"] == []
    with pytest.raises(RefusedError, match="erased its weights"):
        diptych.load("scans/3")


def test_a_batch_whose_ids_restart_is_refused(registry, write_batch):
    batch = write_batch("renumbered.jsonl", [row["id"] for row in registry.rows[:10]])
    with pytest.raises(InputError, match="would replace unrelated records"):
        diptych.reindex("scans/1", batch, append=True)


def test_the_stored_digests_of_a_few_grouped_records_cannot_be_recomputed_without_the_secret(
    registry, write_batch, monkeypatch
):
    lines = write_batch("batch.jsonl", ["monday", "tuesday"]).read_text().splitlines()
    batch = write_batch("batch.jsonl", rows=[{**json.loads(line), "group": "patient-4711"} for line in lines])
    dataset = read_dataset(batch, resolve_version("scans/1").config.data)
    diptych.reindex("scans/1", batch, append=True)
    version = resolve_version("scans/2")
    stored_digests = {
        version.retrieval_metadata.indexed_data.digest,
        version.indexed_datasets[-1].snapshot.digest,
        get_client().get_run(diptych.evaluate("scans/1", batch)["run_id"]).data.params["data_digest"],
    }
    assert stored_digests == {dataset.with_keyed_digest().digest}
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "another secret")
    assert stored_digests.isdisjoint({dataset.digest, dataset.with_keyed_digest().digest})
