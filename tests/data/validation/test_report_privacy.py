"""No word of a report and no image path appears in the validation report or the snapshot."""

import pandas as pd
import pytest

from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.data.validation.rules import build_validation_error
from diptych.data.validation.validator import validate_dataset


def read_evidence(validation, directory):
    validation.write_artifacts(directory)
    snapshot = pd.read_parquet(directory / "snapshot.parquet").to_csv()
    texts = [(directory / name).read_text() for name in ("validation.json", "validation.html")]
    return "\n".join([snapshot, *texts, build_validation_error(validation.issues).public]).lower()


@pytest.mark.parametrize("header", ["file_name,text", "id,file_name,text"])
def test_a_path_id_is_hashed_and_keeps_its_split_and_withdrawal(dataset_directory, tmp_path, header):
    paths = [dataset_directory.write_image(f"jane_roe/{index}.png") for index in range(40)]
    lines = [",".join([*[path] * header.count(","), f"report {index}"]) for index, path in enumerate(paths)]
    dataset_directory.write_text("metadata.csv", "\n".join([header, *lines]))
    validation = validate_dataset(dataset_directory.path, DataConfig(), exclude=lambda record: record.id == paths[0])
    assert validation.passed
    assert "jane" not in read_evidence(validation, tmp_path / "evidence")
    unhashed_records = read_dataset(dataset_directory.path, DataConfig(hash_path_ids=False)).records
    assert {record.id for record in unhashed_records} == set(paths)
    expected = {record.text: record.split for record in unhashed_records if record.id != paths[0]}
    assert {record.text: record.split for record in validation.dataset.records} == expected


@pytest.mark.parametrize("on_bad_record", ["error", "skip"])
@pytest.mark.parametrize(
    "cells",
    ["a cyst,Jane,", "a cyst, Jane Roe", "a cyst,as told to Jane Roe by phone", "囊肿,Jane复查。", "a,Jane,odd"],
)
def test_shifted_text_is_not_logged_as_a_label(dataset_directory, tmp_path, cells, on_bad_record):
    lines = [
        f"{row['id']},{row['images'][0]},{row['text']},{row['labels'][0]}"
        for row in dataset_directory.generate_reports()
    ]
    lines[5] = f"r005,images/5.png,{cells}"
    path = dataset_directory.write_text("manifest.csv", "\n".join(["id,image,report,label", *lines]))
    validation = validate_dataset(path, DataConfig(on_bad_record=on_bad_record))
    assert validation.passed == (on_bad_record == "skip")
    assert {issue.row for issue in validation.issues} == {7, None}
    assert "jane" not in read_evidence(validation, tmp_path / "evidence")


@pytest.mark.parametrize(
    ("row_format", "last_cells"),
    [
        ("{},{},{}", "a cyst,rare kind"),
        ("{},{},{}", '"a cyst",a rare and very long label.'),
        ("{},{},{}", "a cyst, odd "),
        ("{},{},{}", "a cyst,odd."),
        ("{},{},{},", "a cyst,rare,"),
        ("{}, {}, {}", " a cyst, rare"),
    ],
)
def test_a_rare_label_is_read(dataset_directory, row_format, last_cells):
    lines = [row_format.format(index, "a cyst", "odd") for index in range(9)]
    path = dataset_directory.write_text("manifest.csv", "\n".join(["id,report,label", *lines, f"9,{last_cells}"]))
    assert read_dataset(path, DataConfig()).records[-1].labels == (last_cells.split(",")[1].strip(),)


def test_shifted_text_is_not_logged_as_an_id(dataset_directory, tmp_path):
    lines = [f"{row['id']},{row['text']},{row['images'][0]}" for row in dataset_directory.generate_reports()]
    lines[5] = "r005,a cyst\nJane Roe, left lobe,images/5.png"
    validation = validate_dataset(
        dataset_directory.write_text("manifest.csv", "\n".join(["id,report,image", *lines])), DataConfig()
    )
    assert ("shifted_cells", 8) in {(issue.check, issue.row) for issue in validation.issues}
    assert "jane" not in read_evidence(validation, tmp_path / "evidence")


def test_only_the_terminal_names_an_unused_column(dataset_directory, tmp_path):
    rows = dataset_directory.generate_reports()
    rows[0]["seen with Jane Roe"] = True
    validation = validate_dataset(dataset_directory.write_manifest(rows), DataConfig())
    assert "seen_with_jane_roe" in validation.describe()
    assert "jane" not in read_evidence(validation, tmp_path / "evidence")


def test_a_record_is_excluded_once_by_its_hashed_id_or_its_path(dataset_directory):
    dataset_directory.write_text(
        "metadata.csv",
        "file_name,text\n" + "".join(f"{dataset_directory.write_image(f'{index}.png')},cyst\n" for index in range(3)),
    )
    hashed_id = next(
        record.id
        for record in read_dataset(dataset_directory.path, DataConfig()).records
        if record.images[0].location.endswith("0.png")
    )
    dataset = read_dataset(
        dataset_directory.path, DataConfig(), exclude=lambda record: record.id in (hashed_id, "0.png", "1.png")
    )
    assert (len(dataset.records), dataset.excluded_count) == (1, 2)
