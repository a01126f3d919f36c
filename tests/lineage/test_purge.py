"""A purge keeps the registry usable, and `verify` distinguishes it from tampering. See also test_no_trace.py."""

import json
import shutil

import mlflow.pyfunc
import pyarrow.parquet as pq
import pytest
from PIL import Image

import diptych
from diptych.errors import InputError, IntegrityError, RefusedError
from diptych.lineage.purge import version_files
from diptych.registry import publishing
from diptych.registry.registration import register_version
from diptych.registry.resolution import resolve_version
from diptych.retrieval.index_writer import remove_records
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client


@pytest.fixture
def cache_directory(registry, tmp_path, monkeypatch):
    """A separate cache, because a purge would evict other tests' features from the shared one."""
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def champion_directory(registry, cache_directory):
    diptych.promote("scans", 1, override=True, reason="for the test")
    return resolve_version("scans/1").root


def withdraw_record(registry, split):
    record_id = registry.get_first_row(split)["id"]
    diptych.withdraw(record_id, kind="record")
    return record_id


def read_indexed_ids(directory):
    tables = (pq.read_table(directory / f"export/{modality}.parquet") for modality in ("images", "texts"))
    return {record_id for table in tables for record_id in table["id"].to_pylist()}


def list_problems(model="scans/1"):
    return [problem["message"] for problem in diptych.verify(model)["problems"]]


def get_step_directory(step):
    run_id = resolve_version("scans/1").metadata.steps[step].run_id
    return open_artifact_repository(get_client().get_run(run_id).info.artifact_uri).artifact_dir


def test_purge_without_withdrawals_does_nothing(registry, cache_directory, command):
    assert command("purge").out == command("withdrawals").out == "Nothing has been withdrawn.\n"


def test_champion_trained_on_record_keeps_serving_and_is_outstanding_until_retired(
    registry, champion_directory, command
):
    record_id = withdraw_record(registry, "train")
    expected_results = diptych.load("scans").search("nodule", k=5)["results"]
    (withdrawal,) = json.loads(command("withdrawals", "--json").out)["withdrawals"]
    assert (withdrawal["complete"], withdrawal["versions_to_retire"]) == (False, ["scans/1"])
    assert {"store": "version", "target": "scans/1"} in withdrawal["data_to_purge"]
    assert record_id in read_indexed_ids(champion_directory)

    output = command("purge").out
    assert "NOT COMPLETE" in output
    assert "The weights of scans/1" in output
    assert "Backups" in output
    assert len(read_indexed_ids(champion_directory) - {record_id}) == len(read_indexed_ids(champion_directory)) == 99
    assert diptych.load("scans").search("nodule", k=5)["results"] == expected_results
    assert list_problems() == []
    assert diptych.audit("scans")["withdrawn"] == [record_id]
    assert diptych.reindex("scans", registry.data)["records"] == 99
    assert list_problems("scans/2") == []
    assert diptych.withdrawals()["versions_to_retire"] == ["scans/1", "scans/2"]

    diptych.retire("scans", 1, vacate=True)
    assert diptych.purge()["versions_to_retire"] == ["scans/2"]
    assert list(resolve_version("scans-classifier/1").root.glob("model/*.safetensors"))
    diptych.retire("scans", 2)
    assert command("purge").out.endswith("Every withdrawal is complete.\n")
    assert not list(registry.home.glob("artifacts/**/*.safetensors"))
    assert list_problems() == []
    assert diptych.audit("scans/1")["status"] == "retired"
    assert "purged withdrawn records from version 1" in command("history", "scans").out
    with pytest.raises(RefusedError, match="erased its weights"):
        diptych.load("scans/1")


def test_version_only_tested_on_record_needs_no_retirement(registry, champion_directory):
    registry.register_and_gate(1)
    diptych.promote("scans", 2, override=True, reason="for the test")
    record_id = withdraw_record(registry, "test")
    report_path = champion_directory / "evidence/evaluation/report.html"
    assert "Embedding map" in report_path.read_text()
    assert diptych.purge()["complete"]
    assert record_id not in read_indexed_ids(champion_directory)
    assert not list(registry.home.glob("artifacts/**/scores.parquet"))
    assert "Embedding map" not in report_path.read_text()
    assert "Recall at each depth" in report_path.read_text()
    assert diptych.rollback("scans")["version"] == 1
    assert diptych.gate("scans", 2)["champion"] == 1


def test_unlogged_removal_is_reported_as_tampering(registry, champion_directory):
    record_id = withdraw_record(registry, "train")
    remove_records(champion_directory / "export", {record_id}, resolve_version("scans/1").config.index)
    shutil.rmtree(f"{get_step_directory('export')}/output")
    problems = list_problems()
    assert "scans/1: export/images.parquet was changed" in problems
    assert "the export run's images.parquet is missing" in problems
    # A later purge must not log the change as valid.
    result = diptych.purge()
    assert not result["complete"]
    assert "does not match its registered hash" in result["errors"][0]
    assert list_problems() == problems


def test_change_after_purge_is_tampering_and_restored_file_is_purged_again(registry, champion_directory, tmp_path):
    table_path = champion_directory / "export/texts.parquet"
    original_content = table_path.read_bytes()
    record_id = withdraw_record(registry, "train")
    diptych.purge()
    table_path.write_bytes(table_path.read_bytes() + b" ")
    extra_path = tmp_path / "extra.bin"
    extra_path.write_text("added")
    open_artifact_repository(get_step_directory("train")).log_artifact(extra_path, "output")
    assert list_problems() == ["scans/1: export/texts.parquet was changed", "the train run's extra.bin was added"]

    table_path.write_bytes(original_content)
    with pytest.raises(IntegrityError, match="as it was before a purge"):
        diptych.load("scans")
    assert {"store": "version", "target": "scans/1"} in diptych.purge()["purged"]
    assert record_id not in read_indexed_ids(champion_directory)
    assert list_problems() == []


@pytest.mark.parametrize("stored_file_count", [0, 2, 3])
def test_interrupted_purge_leaves_champion_loadable(registry, champion_directory, monkeypatch, stored_file_count):
    record_id = withdraw_record(registry, "train")
    store_file = version_files._store_file
    stored_paths = []

    def store_until_interrupted(version, path, source):
        if len(stored_paths) == stored_file_count:
            raise KeyboardInterrupt
        stored_paths.append(path)
        store_file(version, path, source)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(version_files, "_store_file", store_until_interrupted)
        diptych.purge()
    assert len(diptych.load("scans").search("nodule", k=100, content=False)["results"]) == 99
    report = diptych.verify("scans", skip=["data"])
    assert report["ok"]
    assert any("has not finished" in note["message"] for note in report["notes"])

    assert diptych.purge()["data_to_purge"] == []
    assert record_id not in read_indexed_ids(champion_directory)
    assert list_problems() == []


def test_signed_purge_verifies_in_plain_mlflow_without_registry(
    registry, cache_directory, generate_key_pair, monkeypatch, tmp_path
):
    private_key, public_key = generate_key_pair()
    monkeypatch.setenv("DIPTYCH_SIGNING_KEY", private_key)
    diptych.sign(reason="the first key")
    registry.register_and_gate(1)
    record_id = withdraw_record(registry, "train")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="is signed"):
        patch.delenv("DIPTYCH_SIGNING_KEY")
        diptych.purge()
    assert record_id in read_indexed_ids(resolve_version("scans/2").root)
    diptych.purge()
    monkeypatch.delenv("DIPTYCH_SIGNING_KEY")
    monkeypatch.setenv("DIPTYCH_VERIFY_KEY", public_key)
    assert list_problems("scans/2") == []

    version_copy = shutil.copytree(resolve_version("scans/2").root, tmp_path / "copy")
    query = [{"query": {"text": "nodule", "k": 100}}]
    expected_results = mlflow.pyfunc.load_model(str(version_copy)).predict(query)[0]["results"]
    assert len(expected_results) == 99
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "no registry"))
    assert mlflow.pyfunc.load_model(str(version_copy)).predict(query)[0]["results"] == expected_results
    purge_changes = json.loads((version_copy / "purged.json").read_text())
    purge_changes["files"]["export/index.json"] = "0" * 64
    (version_copy / "purged.json").write_text(json.dumps(purge_changes))
    with pytest.raises(IntegrityError, match="not signed"):
        mlflow.pyfunc.load_model(str(version_copy))


def test_deleted_runs_and_versions_unregistered_uploads_and_leftover_files_are_purged(
    registry, cache_directory, monkeypatch
):
    def fail_to_register(name, upload):
        raise ConnectionError

    register_kwargs = registry.build_register_kwargs(seed=1)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(publishing, "_register_upload", fail_to_register)
        register_version("scans", **register_kwargs)
    record_id = withdraw_record(registry, "train")
    get_client().delete_run(resolve_version("scans/1").metadata.steps["export"].run_id)
    get_client().delete_model_version("scans", "1")
    run_id = "0" * 32
    leftover_paths = [
        cache_directory / f"checkpoints/{run_id}/state",
        cache_directory / f"staging/{run_id}/0/records.jsonl",
        cache_directory / "staging/0b6f1c1e-7a52-4d0c-9f3e-2c8d5a41e7b9/dataset/records.jsonl",
    ]
    leftover_paths += [
        cache_directory / f"features/resnet-{run_id}/orphan.rows.npy",
        registry.home / "runs/dead/steps/records.jsonl",
    ]
    user_paths = [
        cache_directory / name / "mine/table.parquet" for name in ("checkpoints", "staging", "features", "data")
    ]
    for path in leftover_paths + user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("record")
    assert len(list(registry.home.glob("artifacts/**/images.parquet"))) == 3

    assert diptych.purge()["errors"] == []
    (table_path,) = registry.home.glob("artifacts/**/images.parquet")
    assert record_id not in read_indexed_ids(table_path.parents[1])
    assert not any(path.exists() for path in leftover_paths)
    assert all(path.exists() for path in user_paths)
    # A retry uploads the files again, and does not register the deleted ones.
    assert (
        resolve_version(f"scans/{register_version('scans', **register_kwargs)['version']}").find_integrity_errors()
        == []
    )


def test_cache_purge_is_deferred_during_active_run(registry, cache_directory):
    withdraw_record(registry, "test")
    run_id = resolve_version("scans/1").metadata.run_id
    get_client().update_run(run_id, status="RUNNING")
    result = diptych.purge()
    assert (result["complete"], result["runs_in_progress"]) == (False, [run_id])
    assert {"store": "cache", "target": str(cache_directory)} in result["data_to_purge"]
    get_client().set_terminated(run_id)
    assert diptych.purge()["complete"]


def test_completion_is_tracked_per_withdrawal(registry, cache_directory):
    withdraw_record(registry, "test")
    diptych.purge()
    withdraw_record(registry, "train")
    assert [withdrawal["complete"] for withdrawal in diptych.withdrawals()["withdrawals"]] == [True, False]
    diptych.purge()
    assert len(read_indexed_ids(resolve_version("scans/1").download_and_verify())) == 98


def test_archive_keeps_image_shared_with_another_record(registry, cache_directory, tmp_path):
    rows = registry.rows
    for row in (rows[0], rows[-1]):
        row["images"] = [row["images"][0], rows[50]["images"][0]]
    registry.write_rows(rows)
    register_version("scans", **registry.build_register_kwargs(1, **{"lineage.archive": str(tmp_path / "archive")}))
    diptych.withdraw(rows[0]["id"], kind="record")
    diptych.purge()
    archived_images = {path.read_bytes() for path in tmp_path.glob("archive/images/*/*")}
    assert [(registry.data / path).read_bytes() in archived_images for path in rows[0]["images"]] == [False, True]
    assert [problem for problem in diptych.verify("scans/2")["problems"] if problem["part"] == "data"] == []


def test_gate_and_comparison_work_on_purged_versions(registry):
    diptych.promote("scans", 1, override=True, reason="first")
    rows = registry.rows
    added_row = rows[0] | {"id": "added", "group": "added", "text": "A report that no other record has."}
    Image.effect_noise((48, 48), 60).save(registry.data / "added.png")
    registry.write_rows([*rows, added_row | {"images": ["added.png"]}])
    version = diptych.reindex("scans", registry.data)["version"]
    diptych.withdraw("added")
    diptych.purge()
    assert diptych.gate("scans", version)["figures"]["champion"]["gain"] == pytest.approx(0, abs=1e-6)

    diptych.withdraw(registry.get_first_row("train")["id"])
    registry.write_rows([row for row in rows if row != registry.get_first_row("test")])
    retrained = registry.register_and_gate(1, mislabeled_count=0, retrained=True)["version"]
    diptych.retire("scans", 1, vacate=True)
    diptych.purge()
    comparison = diptych.audit(f"scans/{retrained}", against="1")["comparison"]
    assert "a purge erased" in comparison["metrics_basis"]["text"]
