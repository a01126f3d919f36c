"""A patient stays in one split, however the table names them."""

from collections import defaultdict

import openpyxl
import pandas as pd
import pytest

from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.data.validation.validator import validate_dataset
from diptych.errors import InputError

PATIENTS = [f"P{index // 3}" for index in range(60)]


@pytest.fixture
def table(dataset_directory):
    rows = dataset_directory.generate_reports(60)
    return pd.DataFrame({"id": row["id"], "text": row["text"], "image": row["images"][0]} for row in rows)


def write_csv(dataset_directory, table, **columns):
    return dataset_directory.write_text("manifest.csv", table.assign(**columns).to_csv(index=False))


def assert_patients_stay_together(path, **settings):
    validation = validate_dataset(path, DataConfig(**settings))
    validation.raise_for_errors()
    splits = defaultdict(set)
    for patient, record in zip(PATIENTS, validation.dataset.records, strict=True):
        splits[patient].add(record.split)
    assert {len(names) for names in splits.values()} == {1}
    assert validation.snapshot.frame["group_key"].nunique() == 20


@pytest.mark.parametrize("formats", [("P{}", "p{}", "P {}"), ("{}", "{:04}", "{}.00")])
def test_respelled_groups_share_a_split(dataset_directory, table, formats):
    groups = [formats[index % 3].format(index // 3) for index in range(60)]
    assert_patients_stay_together(write_csv(dataset_directory, table, group=groups))
    path = write_csv(dataset_directory, table, group=groups, split=["train", "val", "test"] * 20)
    with pytest.raises(InputError, match="The group is in two splits"):
        validate_dataset(path, DataConfig()).raise_for_errors()


@pytest.mark.parametrize("header", ["Patient Name", "pid", "住院号", "Pat. No.", "SubjectID", "Medical Record Number"])
def test_a_patient_header_is_the_group_unless_it_is_ignored(dataset_directory, table, header):
    path = write_csv(dataset_directory, table, **{header: PATIENTS})
    assert_patients_stay_together(path)
    assert {record.group for record in read_dataset(path, DataConfig(ignore_columns=[header])).records} == {None}


@pytest.mark.parametrize("headers", [["anon_patient_ref"], ["case id"], ["就诊卡号"], ["姓名", "住院号"]])
def test_a_possible_group_column_is_an_error_until_configured(dataset_directory, table, headers):
    path = write_csv(dataset_directory, table, **dict.fromkeys(headers, PATIENTS))
    message = rf"(?s){headers[-1][:4]}.*data\.columns\.group.*data\.ignore_columns"
    with pytest.raises(InputError, match=message):
        validate_dataset(path, DataConfig()).raise_for_errors()
    with pytest.raises(InputError, match=message):
        read_dataset(path, DataConfig())
    assert_patients_stay_together(path, columns={"group": headers[0]})
    assert validate_dataset(path, DataConfig(ignore_columns=headers)).passed


def test_other_unused_columns_are_not_errors(dataset_directory, table):
    path = write_csv(dataset_directory, table, accession=range(60), patient_age=50, patient_sex="F", scanner_id=1)
    assert len(read_dataset(path, DataConfig()).records) == 60


def test_a_group_on_its_first_row_only_is_an_error_until_configured(dataset_directory, table):
    path = write_csv(
        dataset_directory, table, patient=[None if index % 3 else name for index, name in enumerate(PATIENTS)]
    )
    with pytest.raises(InputError, match=r"(?s)first row only: 20.*data\.blank_group=fill_down"):
        validate_dataset(path, DataConfig()).raise_for_errors()
    assert [record.group for record in read_dataset(path, DataConfig(blank_group="fill_down")).records] == PATIENTS
    assert sum(not record.group for record in read_dataset(path, DataConfig(blank_group="none")).records) == 40


def test_blanks_among_repeated_groups_mean_unknown(dataset_directory, table):
    groups = [name if index % 7 else None for index, name in enumerate(PATIENTS)]
    assert [
        record.group
        for record in read_dataset(write_csv(dataset_directory, table, patient=groups), DataConfig()).records
    ] == groups


def test_a_merged_cell_applies_to_every_row_that_it_spans(dataset_directory, table):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["Exams of 2026"])
    sheet.merge_cells("A1:D1")
    sheet.append([*table.columns, "patient"])
    for cells, patient in zip(table.itertuples(index=False), PATIENTS, strict=True):
        sheet.append([*cells, patient])
    for row in range(3, 60, 3):
        sheet.merge_cells(f"D{row}:D{row + 2}")
    sheet.merge_cells("D60:D70")
    path = dataset_directory.path / "manifest.xlsx"
    workbook.save(path)
    assert [record.group for record in read_dataset(path, DataConfig()).records] == PATIENTS
