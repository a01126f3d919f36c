"""No evaluated record overlaps the training data, and the splits keep their sizes."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image, ImageEnhance
from support.snapshots import downgrade_snapshot

from diptych.config.data import DataConfig
from diptych.data.dataset import Dataset
from diptych.data.leakage import filter_held_out_records
from diptych.data.readers.loader import read_dataset
from diptych.data.records import ImageRef, Record
from diptych.data.snapshot import Snapshot
from diptych.data.validation.validator import validate_dataset
from diptych.errors import InputError


def write_copy(dataset_directory, source, name, variant=0):
    with Image.open(dataset_directory.path / source) as image:
        brightened = ImageEnhance.Brightness(image).enhance(0.8 + 0.05 * (variant % 6))
        brightened.resize((48 + variant, 48 + variant)).save(dataset_directory.path / name, "JPEG", quality=80)
    return name


def validate_rows(dataset_directory, rows, **settings):
    return validate_dataset(dataset_directory.write_manifest(rows), DataConfig(**settings))


def read_rows(dataset_directory, rows):
    return read_dataset(dataset_directory.write_manifest(rows, "other.jsonl"), DataConfig())


def get_splits(validation):
    return {record.id: record.split for record in validation.dataset.records}


def get_held_out_ids(records, *snapshots):
    return [record.id for record in filter_held_out_records(records, *snapshots)]


@pytest.mark.parametrize("copy_count", [1, 3, 5, 14])
def test_any_number_of_copies_of_a_train_image_are_in_train(dataset_directory, copy_count):
    rows = dataset_directory.generate_reports(120)
    expected = get_splits(validate_rows(dataset_directory, rows, resplit=True))
    original = next(row for row in rows if expected[row["id"]] == "train")
    for variant, row in enumerate([row for row in rows if expected[row["id"]] == "test"][:copy_count]):
        write_copy(dataset_directory, original["images"][0], row["images"][0], variant)
        expected[row["id"]] = "train"
    assert get_splits(validate_rows(dataset_directory, rows, resplit=True)) == expected


def test_four_copies_of_every_image_keep_split_sizes_without_leakage(dataset_directory):
    rows = [
        {
            **row,
            "id": f"{row['id']}-{copy}",
            "images": [write_copy(dataset_directory, row["images"][0], f"{row['id']}-{copy}.jpg", copy)],
        }
        for row in dataset_directory.generate_reports(75)
        for copy in range(4)
    ]
    validation = validate_rows(dataset_directory, rows, resplit=True)
    splits = get_splits(validation)
    assert validation.passed
    assert len({(name[:4], split) for name, split in splits.items()}) == 75
    assert Counter(splits.values()) == pytest.approx({"train": 210, "val": 30, "test": 60}, rel=0.5)


def test_a_copy_in_a_declared_split_moves_with_its_group(dataset_directory):
    rows = dataset_directory.generate_reports()
    rows[7]["group"] = rows[8]["group"] = "patient"
    write_copy(dataset_directory, "images/0.png", "images/7.png")
    write_copy(dataset_directory, "images/1.png", "images/6.png")
    write_copy(dataset_directory, "images/16.png", "images/17.png")
    declared_splits = {row["id"]: row["split"] for row in rows}
    moved_splits = {"r006": "train", "r007": "train", "r008": "train", "r017": "val"}
    validation = validate_rows(dataset_directory, rows)
    assert validation.passed
    assert get_splits(validation) == declared_splits | moved_splits
    assert {issue.id for issue in validation.issues if issue.check == "near_duplicate_image"} == moved_splits.keys()

    unmoved = validate_rows(dataset_directory, rows, keep_given_splits=True)
    assert get_splits(unmoved) == declared_splits
    assert {"r007", "r017"}.isdisjoint(get_held_out_ids(unmoved.dataset.records, unmoved.snapshot))


def test_a_declared_test_split_of_copies_is_rejected(dataset_directory):
    rows = dataset_directory.generate_reports()
    for index, row in enumerate(rows):
        if row["split"] == "test":
            write_copy(dataset_directory, f"images/{index - 7}.png", row["images"][0])
    with pytest.raises(InputError, match=r"(?s)test has 0 of the 40.*near-duplicate.*data\.resplit=true"):
        validate_rows(dataset_directory, rows).raise_for_errors()
    assert validate_rows(dataset_directory, rows, resplit=True).passed


@pytest.mark.parametrize("resplit", [False, True])
@pytest.mark.parametrize("is_identical", [False, True])
def test_a_template_image_does_not_affect_clustering(dataset_directory, resplit, is_identical):
    rows = dataset_directory.generate_reports()
    write_copy(dataset_directory, "images/0.png", "images/7.png")
    expected = get_splits(validate_rows(dataset_directory, rows, resplit=resplit))
    logo = dataset_directory.write_image("logo.png")
    for index, row in enumerate(rows):
        row["images"].append(logo if is_identical else write_copy(dataset_directory, logo, f"logo-{index}.jpg", index))
    validation = validate_rows(dataset_directory, rows, resplit=resplit)
    assert validation.passed
    assert "template_image" in {issue.check for issue in validation.issues}
    assert get_splits(validation) == expected
    assert expected["r000"] == expected["r007"]
    assert filter_held_out_records(validation.dataset.records, validation.snapshot) == validation.dataset.get_split(
        "test"
    )


@pytest.mark.parametrize("available", ["hashes only", "cache only"])
def test_an_image_or_its_copy_is_not_held_out_under_any_id(dataset_directory, tmp_path, available):
    path = tmp_path / "snapshot.parquet"
    Snapshot.from_dataset(read_rows(dataset_directory, dataset_directory.generate_reports())).save(path)
    if available == "hashes only":
        shutil.rmtree(tmp_path / "cache")
    else:
        downgrade_snapshot(path)
    images = {
        "same": "images/0.png",
        "train copy": write_copy(dataset_directory, "images/1.png", "a.jpg"),
        "val copy": write_copy(dataset_directory, "images/6.png", "b.jpg"),
        "test copy": write_copy(dataset_directory, "images/7.png", "c.jpg"),
        "new": dataset_directory.write_image("d.png"),
    }
    dataset = read_rows(
        dataset_directory, [{"id": name, "text": "a cyst", "images": [image]} for name, image in images.items()]
    )
    assert get_held_out_ids(dataset.records, Snapshot.load(path)) == ["new", "test copy"]


def build_numbered_records(source, group_format):
    return [
        Record(
            str(number),
            (ImageRef(f"{source}{number}"),),
            "normal" if number % 5 == 0 else f"{source} report {number}",
            group=group_format.format(number // 3),
            split="train",
        )
        for number in range(1, 301)
    ]


@pytest.mark.parametrize(("group_format", "expected_count"), [("{}", 300), ("patient-{:03}", 300), ("4455{:03}", 0)])
def test_equal_ids_and_serial_groups_of_another_source_do_not_count(group_format, expected_count):
    snapshot = Snapshot.from_dataset(Dataset(build_numbered_records("a", group_format), "report"))
    assert len(filter_held_out_records(build_numbered_records("b", group_format), snapshot)) == expected_count


def test_a_known_group_and_a_reexported_record_are_not_held_out(monkeypatch):
    records = build_numbered_records("a", "P{}")
    snapshot = Snapshot.from_dataset(Dataset(records, "report"))
    new_exams = [Record("301", text="new", group="p007"), Record("302", text="new", group="P900")]
    assert get_held_out_ids(new_exams, snapshot) == ["302"]
    assert get_held_out_ids(records + new_exams, snapshot) == ["302"]
    cropped = [replace(record, images=(ImageRef(f"cropped{record.id}"),), group=None) for record in records]
    assert get_held_out_ids(cropped, snapshot) == []
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "another")
    assert get_held_out_ids(records + new_exams, snapshot) == ["302"]
