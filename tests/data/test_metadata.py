import datetime
import json

import pandas as pd
import pytest

from diptych.config.data import DataConfig
from diptych.data.dataset import Dataset, serialize_record
from diptych.data.metadata import convert_metadata_column, parse_metadata_value
from diptych.data.readers.loader import read_dataset
from diptych.data.snapshot import Snapshot
from diptych.data.validation.validator import validate_dataset
from diptych.errors import InputError

COLUMNS = ["Site", "code", "age", "exam date", "urgent"]
FRAME = pd.DataFrame(
    {
        "id": ["a", "b"],
        "text": ["a cyst", "no finding"],
        "patient": ["p1", "p2"],
        "site": ["A", None],
        "code": ["007", "12"],
        "age": [9, 41.5],
        "Exam Date": [datetime.datetime(2024, 1, 5), datetime.datetime(2024, 11, 2, 9, 30)],
        "urgent": [True, False],
    }
)
EXPECTED = [
    {"Site": "A", "code": "007", "age": 9, "exam date": "2024-01-05", "urgent": "true"},
    {"Site": None, "code": "12", "age": 41.5, "exam date": "2024-11-02T09:30:00", "urgent": "false"},
]


def read_frame(source=FRAME, **settings):
    return read_dataset(source, DataConfig(**settings), hash_images=False)


def test_every_format_gives_the_same_typed_metadata(tmp_path):
    FRAME.to_csv(tmp_path / "m.csv", index=False, na_rep="NA")
    FRAME.to_excel(tmp_path / "m.xlsx", index=False)
    FRAME.to_parquet(tmp_path / "m.parquet")
    FRAME.to_json(tmp_path / "m.jsonl", orient="records", lines=True, date_format="iso")
    datasets = [read_frame(source, metadata=COLUMNS) for source in (FRAME, *tmp_path.glob("m.*"))]
    assert [[record.metadata for record in dataset.records] for dataset in datasets] == [EXPECTED] * 5
    assert len({dataset.digest for dataset in datasets}) == 1


def test_metadata_changes_the_digest_but_no_record_hash():
    plain = read_frame()
    with_metadata = read_frame(metadata=["site"])
    assert plain.records[0].metadata == {}
    assert plain.record_hashes == with_metadata.record_hashes
    assert plain.digest != with_metadata.digest


def test_metadata_round_trips_through_the_snapshot_the_saved_dataset_and_a_stored_manifest(tmp_path):
    dataset = read_frame(metadata=COLUMNS)
    Snapshot.from_dataset(dataset, {}).save(tmp_path / "s.parquet")
    assert Snapshot.load(tmp_path / "s.parquet").frame["metadata"].tolist() == EXPECTED
    dataset.save(tmp_path)
    assert Dataset.load(tmp_path).records == dataset.records
    stored = pd.DataFrame([serialize_record(record, []) for record in dataset.records])
    assert read_dataset(stored, DataConfig.for_stored_records("report", COLUMNS)).digest == dataset.digest


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("scanner", r'no column "scanner", which data.metadata names. It has: id, text'),
        ("Text", "contains the text"),
        ("patient", "contains the group"),
        ("copy", "contains the group"),
    ],
)
def test_absent_and_private_columns_are_rejected(column, message):
    with pytest.raises(InputError, match=message):
        read_frame(FRAME.assign(copy=FRAME["patient"]), metadata=[column])


def test_locale_dependent_values_need_a_format():
    with pytest.raises(InputError, match=r"01/02/2024.*data\.date_format"):
        convert_metadata_column("date", {"01/02/2024"}, None)
    with pytest.raises(InputError, match="decimal point"):
        convert_metadata_column("dose", {"1,234", "2"}, None)
    assert convert_metadata_column("date", {"01/02/2024"}, "%d/%m/%Y") == {"01/02/2024": "2024-02-01"}
    assert convert_metadata_column("dose", {"1.200,5", "0,125"}, None) == {"1.200,5": 1200.5, "0,125": 0.125}
    assert convert_metadata_column("date", {"31 Jan 2024"}, None) == {"31 Jan 2024": "2024-01-31"}
    assert convert_metadata_column("date", {"2024/2/1 9:05"}, None) == {"2024/2/1 9:05": "2024-02-01T09:05:00"}


def test_filter_operands_take_the_type_of_their_column():
    assert parse_metadata_value("3.0", is_numeric=True) == 3
    assert parse_metadata_value(12, is_numeric=False) == "12"
    assert parse_metadata_value("2024/1/5", is_numeric=False) == "2024-01-05"
    with pytest.raises(InputError, match="not a number"):
        parse_metadata_value("old", is_numeric=True)


def test_a_custom_suite_checks_metadata(dataset_directory):
    rows = [row | {"site": "A", "age": 40, "date": "2024-03-01"} for row in dataset_directory.generate_reports(20)]
    rows[1]["site"] = "Z"
    rows[2]["age"] = 400
    rows[3]["date"] = "1900-01-01"
    rows[5]["date"] = "2021-01-01"
    rows[6]["date"] = "2024-03-01 18:00"
    rows[4] |= {"site": None, "age": None, "date": None}
    expectations = [
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "site", "value_set": ["A"]}},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "age", "max_value": 120}},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "date", "min_value": "2020-01-01"}},
        {"type": "expect_column_max_to_be_between", "kwargs": {"column": "date", "max_value": "2024-03-01"}},
        {"type": "expect_column_values_to_not_be_in_set", "kwargs": {"column": "date", "value_set": ["2021-01-01"]}},
        {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "site"}},
    ]
    suite = dataset_directory.write_text("suite.json", json.dumps({"expectations": expectations}))
    config = DataConfig(metadata=["site", "age", "date"], expectation_suite=str(suite))
    issues = validate_dataset(dataset_directory.write_manifest(rows), config).issues
    assert [issue.id for issue in issues if issue.severity == "error"] == ["r001", "r002", "r003", "r004", "r005"]
    assert "unused_column" not in {issue.check for issue in issues}
