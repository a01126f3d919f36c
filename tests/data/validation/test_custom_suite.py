import hashlib
import json

import great_expectations as gx
import pytest

from diptych.config.data import DataConfig
from diptych.data.validation.expectations import ExpectationRunner
from diptych.data.validation.validator import validate_dataset
from diptych.errors import InputError


def build_expectation(expectation_type, severity="critical", **kwargs):
    return {"type": expectation_type, "kwargs": kwargs, "severity": severity}


def validate_with_suite(dataset_directory, rows, suite):
    suite_path = dataset_directory.write_text("suite.json", suite if isinstance(suite, str) else json.dumps(suite))
    return validate_dataset(dataset_directory.write_manifest(rows), DataConfig(expectation_suite=str(suite_path)))


def get_suite_issues(validation):
    return [(issue.check, issue.id) for issue in validation.issues if issue.check.startswith("expectation_")]


def test_an_exported_suite_reports_records_at_each_expectations_severity(dataset_directory, monkeypatch):
    rows = dataset_directory.generate_reports(20)
    expectations = [
        gx.expectations.ExpectColumnValuesToBeInSet(column="labels", value_set=["even", "odd"], severity="warning"),
        gx.expectations.ExpectTableRowCountToBeBetween(min_value=20),
        gx.expectations.ExpectColumnValuesToNotMatchRegex(column="text", regex=r"\d{3}-\d{4}"),
        gx.expectations.ExpectColumnValuesToBeBetween(column="text_length", max_value=60, mostly=0.9),
    ]
    suite = gx.ExpectationSuite("exams", expectations).to_json_dict()
    rows[1]["labels"] = ["even", "odd"]
    rows[2]["text"] *= 2
    validation = validate_with_suite(dataset_directory, rows, suite)
    assert validation.passed
    assert get_suite_issues(validation) == [("expectation_warning", "r001")]
    suite_hash = hashlib.sha256(json.dumps(suite).encode()).hexdigest()
    results = [result for result in validation.expectations if result.get("suite_sha256") == suite_hash]
    assert [(result["success"], result["unexpected"]) for result in results] == [
        (False, 1),
        (True, 0),
        (True, 0),
        (True, 1),
    ]

    rows[3]["text"] = "call 555-0100"
    expected = [("expectation_error", None), ("expectation_error", "r003"), ("expectation_warning", "r001")]
    validation = validate_with_suite(dataset_directory, rows[:19], suite)
    assert get_suite_issues(validation) == expected
    with pytest.raises(
        InputError, match=r'row 4 \(id "r003"\).*number 3, expect_column_values_to_not_match_regex\(text\)'
    ):
        validation.raise_for_errors()

    monkeypatch.delattr(ExpectationRunner, "_evaluate_uncached")
    assert get_suite_issues(validate_with_suite(dataset_directory, rows[:19], suite)) == expected


def test_no_cell_or_argument_reaches_the_report_or_the_cache(dataset_directory, tmp_path):
    rows = [
        {**row, "text": "confidential", "group": f"confidential-{row['id']}"}
        for row in dataset_directory.generate_reports(20)
    ]
    expectations = [
        build_expectation("expect_column_values_to_not_be_in_set", column="text", value_set=["confidential"]),
        build_expectation("expect_column_most_common_value_to_be_in_set", column="text", value_set=["normal"]),
        build_expectation("expect_column_values_to_match_regex", column="group", regex="^P"),
    ]
    validation = validate_with_suite(dataset_directory, rows, {"expectations": expectations})
    assert len(get_suite_issues(validation)) == 20 + 1 + 20
    validation.write_artifacts(tmp_path / "evidence")
    assert "expect_column_most_common_value_to_be_in_set(text)" in (tmp_path / "evidence/validation.html").read_text()
    with pytest.raises(InputError) as caught:
        validation.raise_for_errors()
    assert "confidential" not in caught.value.public
    paths = [*(tmp_path / "evidence").iterdir(), *(tmp_path / "cache").rglob("*.parquet")]
    assert [path for path in paths if b"confidential" in path.read_bytes()] == []


def test_a_value_expectation_fails_on_a_column_with_no_values(dataset_directory):
    expectations = [
        build_expectation("expect_column_values_to_be_null", column="title"),
        build_expectation("expect_column_values_to_match_regex", column="title", regex="."),
    ]
    validation = validate_with_suite(
        dataset_directory, dataset_directory.generate_reports(20), {"expectations": expectations}
    )
    assert get_suite_issues(validation) == [("expectation_error", None)]
    assert "number 2, expect_column_values_to_match_regex(title), has only missing values" in validation.describe()


@pytest.mark.parametrize(
    ("expectation", "cause"),
    [
        (build_expectation("expect_column_values_to_be_confident", column="text"), "is not valid"),
        (build_expectation("expect_column_values_to_be_unique", column="id", confidential=1), "is not valid"),
        (build_expectation("expect_column_values_to_be_unique", column="txt"), "no column 'txt'.*text_length"),
        (build_expectation("expect_compound_columns_to_be_unique", column_list=["id", "txt"]), "no column 'txt'"),
        (build_expectation("expect_column_mean_to_be_between", column="text", min_value=1), "cannot be evaluated"),
    ],
)
def test_an_invalid_expectation_is_an_error_at_any_severity(dataset_directory, caplog, expectation, cause):
    rows = [{**row, "text": "confidential"} for row in dataset_directory.generate_reports(10)]
    with pytest.raises(InputError, match=rf"data\.expectation_suite, expectation 1.*{cause}") as caught:
        validate_with_suite(dataset_directory, rows, {"expectations": [{**expectation, "severity": "info"}]})
    assert "confidential" not in getattr(caught.value, "public", str(caught.value)) + caplog.text


@pytest.mark.parametrize("content", ["{broken", "[]", '{"expectations": []}', '{"expectations": [{"type": "x"}]}'])
def test_a_file_that_is_not_a_suite_is_rejected(dataset_directory, content):
    with pytest.raises(InputError, match=r"data\.expectation_suite: .*suite\.json is not an expectation suite"):
        validate_with_suite(dataset_directory, [], content)


def test_a_missing_suite_is_rejected(dataset_directory):
    with pytest.raises(InputError, match=r"data\.expectation_suite: .*absent\.json does not exist"):
        validate_dataset(dataset_directory.path, DataConfig(expectation_suite="absent.json"))
