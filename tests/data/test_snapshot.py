import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from support.snapshots import downgrade_snapshot

from diptych.data.dataset import Dataset, hash_record
from diptych.data.pseudonyms import compute_group_key
from diptych.data.records import ImageRef, Record
from diptych.data.snapshot import Snapshot
from diptych.data.validation.vocabulary_sketch import VocabularySketch
from diptych.errors import InputError

RECORDS = [
    Record("1", (ImageRef("aa", "s3://b/1"), ImageRef("bb", "/2")), "a cyst", labels=("x",), group="17", split="train"),
    Record("2", (ImageRef("cc"),), "none", split="test"),
]


def test_snapshot_round_trip(tmp_path):
    dataset = Dataset(RECORDS, "report", versions={"s3://b/1": "etag"})
    Snapshot.from_dataset(dataset, signatures={}).save(tmp_path / "s.parquet")
    snapshot = Snapshot.load(tmp_path / "s.parquet")
    first, second = snapshot.frame.to_dict("records")
    assert snapshot.digest == dataset.digest
    assert (first["image_sha256s"], first["image_versions"], first["labels"]) == (["aa", "bb"], ["etag", None], ["x"])
    assert (first["record_sha256"], first["text_length"]) == (hash_record(RECORDS[0]), 6)
    assert (first["group_key"], second["group_key"]) == (compute_group_key("17"), None)


def test_format_1_is_migrated_and_can_be_saved_again(tmp_path):
    path = tmp_path / "s.parquet"
    sketch = VocabularySketch([3, 7], 0.25)
    original = replace(Snapshot.from_dataset(Dataset(RECORDS, "report"), signatures={}), vocabulary_sketch=sketch)
    original.save(path)
    assert Snapshot.load(path).has_perceptual_hashes
    downgrade_snapshot(path)
    Snapshot.load(path).save(tmp_path / "resaved.parquet")
    for snapshot in Snapshot.load(path), Snapshot.load(tmp_path / "resaved.parquet"):
        assert not snapshot.has_perceptual_hashes
        assert (snapshot.digest, snapshot.vocabulary_sketch) == (original.digest, sketch)
        assert snapshot.frame["image_phashes"].tolist() == [[], []]
        assert snapshot.frame.drop(columns="image_phashes").equals(original.frame.drop(columns="image_phashes"))


def test_a_later_format_is_rejected(tmp_path):
    path = tmp_path / "s.parquet"
    Snapshot.from_dataset(Dataset(RECORDS, "report"), signatures={}).save(path)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"diptych": json.dumps({"format": 99})}), path)
    with pytest.raises(InputError, match=r"has format 99.*Upgrade Diptych"):
        Snapshot.load(path)
