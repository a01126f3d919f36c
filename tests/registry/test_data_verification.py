"""Verifying a source or an archive against a snapshot."""

import json

from support.snapshots import downgrade_snapshot

from diptych.config.data import DataConfig
from diptych.config.migrations import migrate_config_section
from diptych.data.readers.loader import read_dataset
from diptych.data.sample import write_report_sample
from diptych.data.snapshot import Snapshot
from diptych.registry.data_archive import archive_dataset
from diptych.registry.data_verification import verify_data_sources
from diptych.registry.version_metadata import DatasetMetadata


def test_a_source_with_path_ids_and_a_pid_column_matches_an_older_snapshot(tmp_path):
    manifest = write_report_sample(tmp_path, records=8, size=32) / "manifest.jsonl"
    rows = map(json.loads, manifest.read_text("utf-8").splitlines())
    manifest.write_text(json.dumps([{"id": row["images"][0], "images": row["images"], "pid": 7} for row in rows]))
    dataset = read_dataset(manifest, DataConfig(hash_path_ids=False, ignore_columns=["pid"]))
    path = tmp_path / "snapshot.parquet"
    Snapshot.from_dataset(dataset).save(path)
    settings = migrate_config_section("data", {}, stored_format=1)
    data = DatasetMetadata(
        source=str(manifest), settings=settings, digest=dataset.digest, records=8, splits={}, archive=None
    )
    (regrouped,) = verify_data_sources(data, "report", Snapshot.load(path), set())
    assert regrouped.errors[0].endswith("has changed its group")

    downgrade_snapshot(path)
    (intact,) = verify_data_sources(data, "report", Snapshot.load(path), set())
    assert (intact.errors, intact.dataset.digest) == ([], dataset.digest)


def test_archived_records_keep_their_metadata_and_errors_omit_cell_values(tmp_path):
    manifest = write_report_sample(tmp_path, records=4, size=32) / "manifest.jsonl"
    rows = [json.loads(line) | {"site": "north"} for line in manifest.read_text("utf-8").splitlines()]
    manifest.write_text("\n".join(map(json.dumps, rows)))
    config = DataConfig(metadata=["site"])
    dataset = read_dataset(manifest, config)
    data = DatasetMetadata(
        source=str(manifest),
        settings=config.model_dump(mode="json"),
        digest=dataset.digest,
        records=4,
        splits={},
        archive=archive_dataset(dataset, str(tmp_path / "archive")),
    )
    rows[0]["split"] = "confidential"
    manifest.write_text("\n".join(map(json.dumps, rows)))
    archived, source = verify_data_sources(data, "report", Snapshot.from_dataset(dataset), set())
    assert [record.metadata for record in archived.dataset.records] == [{"site": "north"}] * 4
    assert archived.dataset.digest == dataset.digest
    assert source.errors
    assert "confidential" not in " ".join(source.errors)
