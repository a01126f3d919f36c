"""Modifies, truncates and deletes every kind of stored file and MLflow entity. `verify` must report each."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import diptych
from diptych.errors import InputError, IntegrityError
from diptych.orchestration import cleanup
from diptych.registry.data_archive import recover_dataset
from diptych.registry.event_log import LOG_EXPERIMENT, EventLog
from diptych.registry.events import WITHDRAWAL_LOG
from diptych.registry.resolution import resolve_version
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client

parametrize_corruption = pytest.mark.parametrize("corruption", ["modified", "truncated", "deleted"])


def collect_problems(model="scans/1", **options):
    """Return the messages of the problems that `verify` reports, one per line."""
    report = diptych.verify(model, **options)
    assert report["ok"] == (not report["problems"])
    return "\n".join(problem["message"] for problem in report["problems"])


def corrupt_file(path, corruption):
    content = path.read_bytes()
    if corruption == "deleted":
        path.unlink()
        return
    corrupted_contents = {
        "modified": content[:-2] + bytes([content[-2] ^ 1]) + content[-1:],
        "truncated": content[: len(content) // 2],
        "emptied": b"",
    }
    path.write_bytes(corrupted_contents[corruption])


def corrupt_log_param(key, value, corruption):
    if corruption == "truncated":
        return value[: len(value) // 2]
    modified_value = value.replace('"by": "', '"by": "x')
    return modified_value.upper() if key == "state" else modified_value


def assert_corruption_is_reported(paths, corruption, skip):
    """Corrupt one of `paths` at a time, and assert that `verify` names that file."""
    assert paths
    assert not collect_problems(skip=skip)
    for path in paths:
        original_content = path.read_bytes()
        try:
            corrupt_file(path, corruption)
            assert path.name in collect_problems(skip=skip)
        finally:
            path.write_bytes(original_content)


def list_files(directory):
    return [path for path in Path(directory).rglob("*") if path.is_file()]


def get_metadata():
    return resolve_version("scans/1").metadata


def get_train_run_id():
    return get_metadata().steps["train"].run_id


def get_version_directory():
    return resolve_version("scans/1").download_and_verify()


def test_intact_version_passes_every_check(registry, command):
    result = command("verify", "scans/1")
    assert result.code == 0
    assert "Checked: log, files, runs, classifier, encoders, data." in result.out
    assert command("verify", "scans-classifier/1").code == 0


@parametrize_corruption
@pytest.mark.parametrize("model", ["scans/1", "scans-classifier/1"])
def test_corrupted_version_file_is_reported(registry, model, corruption):
    paths = list_files(resolve_version(model).download_and_verify())
    assert_corruption_is_reported(paths, corruption, skip=("runs", "encoders", "data"))


@parametrize_corruption
def test_corrupted_step_output_is_reported(registry, corruption):
    paths = []
    for step in get_metadata().steps.values():
        repository = open_artifact_repository(get_client().get_run(step.run_id).info.artifact_uri)
        paths.append(list_files(repository.download_artifacts("output"))[0])
    assert_corruption_is_reported(paths, corruption, skip=("encoders", "data"))


@parametrize_corruption
def test_corrupted_encoder_file_is_reported(registry, corruption):
    pin = get_metadata().encoder_pins["resnet"]
    paths = [Path(pin["source"], file_name) for file_name in pin["files"]]
    assert_corruption_is_reported(paths, corruption, skip=("runs", "data"))


@parametrize_corruption
def test_corrupted_image_or_manifest_is_reported(registry, corruption):
    paths = [registry.data / registry.get_first_row(split)["images"][0] for split in ("train", "test")]
    assert_corruption_is_reported([*paths, registry.data / "manifest.jsonl"], corruption, skip=("runs", "encoders"))


@pytest.mark.parametrize("change", [{"text": "normal"}, {"labels": ["other"]}, {"group": "someone else"}, None])
def test_modified_or_removed_record_is_reported(registry, change):
    changed_row, *rows = registry.rows
    if change:
        rows.append(changed_row | change)
    registry.write_rows(rows)
    assert repr(changed_row["id"]) in collect_problems(skip=["runs"])


def test_added_reordered_and_withdrawn_records_pass(registry):
    withdrawn_row, *other_rows = registry.rows
    diptych.withdraw(withdrawn_row["id"], kind="record")
    registry.write_rows([withdrawn_row | {"id": "new"}, *reversed(other_rows)])
    assert not collect_problems()


@parametrize_corruption
def test_corrupted_log_event_is_reported(registry, corruption):
    diptych.promote("scans", 1, override=True, reason="first")
    diptych.withdraw("unknown", force=True)
    for log_name in ("scans", "scans-classifier", WITHDRAWAL_LOG):
        model_id = EventLog.read(log_name).logged_model_id
        for row in registry.execute_sql("SELECT * FROM logged_model_params WHERE model_id = ?", model_id):
            key, value = row[2:]
            registry.execute_sql("DELETE FROM logged_model_params WHERE model_id = ? AND param_key = ?", model_id, key)
            if corruption != "deleted":
                corrupted_value = corrupt_log_param(key, value, corruption)
                registry.execute_sql("INSERT INTO logged_model_params VALUES (?, ?, ?, ?)", *row[:3], corrupted_value)
            assert f"The log of {log_name} is broken" in collect_problems(skip=("runs", "encoders", "data"))
            registry.execute_sql("INSERT OR REPLACE INTO logged_model_params VALUES (?, ?, ?, ?)", *row)
    assert not collect_problems()


@pytest.mark.parametrize("log_name", ["scans", WITHDRAWAL_LOG])
def test_consistently_truncated_log_is_detected_by_exported_head(registry, command, log_name):
    earlier_head = command("history", "scans", "--head").out
    diptych.retire("scans", 1)
    diptych.withdraw("unknown", force=True)
    latest_head = command("history", "scans", "--head").out
    assert not collect_problems(head=earlier_head)
    assert not collect_problems(head=latest_head)
    log = EventLog.read(log_name)
    last_event_id = log.events[-1].entry["id"]
    registry.execute_sql("DELETE FROM logged_model_params WHERE param_value LIKE ?", f"%{last_event_id}%")
    registry.execute_sql("DELETE FROM experiment_tags WHERE value = ?", log.head)
    assert not collect_problems()
    assert "truncated or rewritten" in collect_problems(head=latest_head)


# Each case is a function of the MLflow client and the registry fixture, and the expected message.
TAMPERING_CASES = {
    "step metric changed": (
        lambda client, _: client.log_metric(get_train_run_id(), "map", 1.0),
        "changed metrics: map",
    ),
    "step tag changed": (
        lambda client, _: client.set_tag(get_train_run_id(), "diptych.step", "x"),
        "changed tags: diptych.step",
    ),
    "step param changed": (
        lambda _, registry: registry.execute_sql("UPDATE params SET value = 'x' WHERE key = 'reuse_key'"),
        "changed params",
    ),
    "all metrics deleted": (lambda _, registry: registry.execute_sql("DELETE FROM latest_metrics"), "changed metrics"),
    "step run deleted": (lambda client, _: client.delete_run(get_train_run_id()), "the train run"),
    "pipeline run deleted": (lambda client, _: client.delete_run(get_metadata().run_id), "the pipeline run"),
    "pipeline metric changed": (
        lambda client, _: client.log_metric(get_metadata().run_id, "map", 1),
        "metrics: map",
    ),
    "pipeline param changed": (
        lambda _, registry: registry.execute_sql("UPDATE params SET value = '7' WHERE key = 'seed'"),
        "params: seed",
    ),
    "pipeline artifact changed": (
        lambda client, _: client.log_dict(get_metadata().run_id, {}, "code.json"),
        "code.json",
    ),
    "step output deleted and tagged as cleaned": (
        lambda client, _: cleanup._delete_step_output(client.get_run(get_train_run_id())),
        "the train run's model.json is missing",
    ),
    "version file added": (lambda *_: (get_version_directory() / "model/extra.py").touch(), "extra.py was added"),
    "version directory deleted": (lambda *_: shutil.rmtree(get_version_directory()), "checksums.json is missing"),
    "version tag deleted": (
        lambda client, _: client.delete_model_version_tag("scans", "1", "diptych.digest"),
        "the tag",
    ),
    "storage location changed": (
        lambda _, registry: registry.execute_sql(
            "UPDATE model_versions SET storage_location = ?", str(registry.scratch)
        ),
        "missing",
    ),
    "version deleted": (lambda client, _: client.delete_model_version("scans", "1"), "scans/1 was deleted"),
    "model deleted": (lambda client, _: client.delete_registered_model("scans"), "scans/1 was deleted"),
    "classifier deleted": (
        lambda client, _: client.delete_model_version("scans-classifier", "1"),
        "classifier/1 was deleted",
    ),
    "alias deleted": (lambda client, _: client.delete_registered_model_alias("scans", "champion"), "was removed"),
    "log deleted": (lambda client, _: client.delete_logged_model(EventLog.read("scans").logged_model_id), "is broken"),
    "log experiment renamed": (
        lambda client, _: client.rename_experiment(client.get_experiment_by_name(LOG_EXPERIMENT).experiment_id, "x"),
        "its log is missing",
    ),
}


@pytest.mark.parametrize("case", TAMPERING_CASES)
def test_mlflow_tampering_is_reported(registry, command, case):
    diptych.promote("scans", 1, override=True, reason="first")
    tamper, expected_message = TAMPERING_CASES[case]
    tamper(get_client(), registry)
    result = command("verify", "scans", "--json", "--skip", "data")
    assert result.code == 3
    assert expected_message in " ".join(problem["message"] for problem in json.loads(result.out)["problems"])


def test_pending_alias_update_is_a_note(registry):
    diptych.promote("scans", 1, override=True, reason="first")
    # Undo the alias update and its event, as if the promoting process had crashed before them.
    sync_event = EventLog.read("scans").events[-1]
    registry.execute_sql("DELETE FROM logged_model_params WHERE param_value LIKE ?", f"%{sync_event.entry['id']}%")
    registry.execute_sql("DELETE FROM experiment_tags WHERE value LIKE ?", f"%{sync_event.hash}")
    get_client().delete_registered_model_alias("scans", "champion")
    report = diptych.verify("scans/1", skip=("runs", "encoders", "data"))
    assert report["ok"]
    assert "has not been updated to version 1" in report["notes"][0]["message"]


def test_modified_version_fails_to_load(registry):
    next((get_version_directory() / "export").iterdir()).write_bytes(b"")
    with pytest.raises(IntegrityError, match=r"export/.* was changed"):
        diptych.load("scans/1")


def test_audit_survives_run_deletion_and_garbage_collection(registry):
    diptych.promote("scans", 1, override=True, reason="first")
    expected_audit = diptych.audit("scans")
    client = get_client()
    for (run_id,) in registry.execute_sql("SELECT run_uuid FROM runs"):
        client.delete_run(run_id)
    client.delete_experiment(client.get_experiment_by_name("scans").experiment_id)
    uri_options = ["--backend-store-uri", client.tracking_uri, "--tracking-uri", client.tracking_uri]
    subprocess.run([sys.executable, "-m", "mlflow", "gc", *uri_options], check=True, capture_output=True)
    assert registry.execute_sql("SELECT * FROM runs") == []
    assert diptych.audit("scans") == expected_audit
    assert resolve_version("scans").download_and_verify()
    assert f"the train run {get_train_run_id()} was deleted" in collect_problems()
    assert not collect_problems(skip=["runs"])


@pytest.mark.parametrize("corruption", ["truncated", "emptied", "deleted"])
def test_corrupted_sqlite_store_is_reported(registry, command, monkeypatch, tmp_path, corruption):
    home_copy = shutil.copytree(registry.home, tmp_path / "copy")
    corrupt_file(home_copy / "mlflow.db", corruption)
    monkeypatch.setenv("DIPTYCH_HOME", str(home_copy))
    result = command("verify", "scans/1")
    assert result.code == 3
    assert "mlflow.db" in result.out


@pytest.mark.parametrize("archive_template", ["{}/archive", "memory:/{}/archive"])
def test_archive_replaces_deleted_source_images(registry, tmp_path, archive_template):
    expected_digest = get_metadata().data.digest
    registry.register_and_gate(0, **{"lineage.archive": archive_template.format(tmp_path)})
    shutil.rmtree(registry.data / "images")
    assert recover_dataset(resolve_version("scans/2")).digest == expected_digest
    report = diptych.verify("scans/2")
    assert report["ok"]
    assert "the archive has the recorded data" in report["notes"][0]["message"]
    with pytest.raises(InputError, match=r"lineage\.archive"):
        recover_dataset(resolve_version("scans/1"))


def test_corrupted_archive_is_reported_and_recovery_falls_back_to_source(registry, tmp_path):
    registry.register_and_gate(0, **{"lineage.archive": str(tmp_path / "archive")})
    image_path = next((tmp_path / "archive" / "images").glob("*/*"))
    image_path.write_bytes(b"")
    assert image_path.name in diptych.verify("scans/2")["problems"][0]["message"]
    assert recover_dataset(resolve_version("scans/2")).digest == get_metadata().data.digest
