import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.data.snapshot import Snapshot
from diptych.data.validation.expectations import ExpectationRunner
from diptych.data.validation.validator import validate_dataset
from diptych.errors import InputError


def validate_rows(dataset_directory, records, previous=None, exclude=None, **settings):
    return validate_dataset(
        dataset_directory.write_manifest(records), DataConfig(**settings), previous=previous, exclude=exclude
    )


def get_issues(validation, severity):
    issues = (issue for issue in validation.build_summary()["problems"] if issue["severity"] == severity)
    return {(issue["check"], issue["row"], issue["id"]) for issue in issues if issue["check"] != "small_split"}


def test_valid_data_passes_with_the_same_digest_as_read_dataset(dataset_directory):
    validation = validate_rows(dataset_directory, dataset_directory.generate_reports())
    validation.raise_for_errors()
    summary = validation.build_summary()
    assert (summary["records"], summary["splits"]) == (40, {"train": 24, "val": 4, "test": 12})
    assert get_issues(validation, "error") == get_issues(validation, "warning") == set()
    assert summary["digest"] == read_dataset(dataset_directory.path, DataConfig()).digest


def test_one_report_lists_every_error_with_its_row_and_id(dataset_directory):
    records = dataset_directory.generate_reports()
    (dataset_directory.path / "images/0.png").unlink()
    (dataset_directory.path / "images/1.png").write_bytes((dataset_directory.path / "images/1.png").read_bytes()[:400])
    shutil.copy(dataset_directory.path / "images/5.png", dataset_directory.path / "images/9.png")
    records[2]["text"] = " \n"
    records[3]["images"] = []
    records[4]["group"] = records[7]["group"] = "patient"
    records[11]["id"] = "r010"
    records[12]["text"] = "a" * 100_001
    records[13] = "{broken"
    validation = validate_rows(dataset_directory, records)
    assert get_issues(validation, "error") == {
        ("missing_image", 1, "r000"),
        ("unreadable_image", 2, "r001"),
        ("empty_text", 3, "r002"),
        ("no_images", 4, "r003"),
        ("group_in_two_splits", 5, "r004"),
        ("group_in_two_splits", 8, "r007"),
        ("image_in_two_splits", 6, "r005"),
        ("image_in_two_splits", 10, "r009"),
        ("duplicate_id", 11, "r010"),
        ("duplicate_id", 12, "r010"),
        ("over_limit", 13, "r012"),
        ("malformed_record", 14, None),
    }
    with pytest.raises(InputError, match=r'manifest\.jsonl, row 1 \(id "r000"\): .*images/0\.png does not exist'):
        validation.raise_for_errors()


def test_warnings_do_not_block(dataset_directory):
    records = dataset_directory.generate_reports()
    for number in 0, 8:
        Image.new("RGB", (64, 64), "white").save(dataset_directory.path / f"images/{number}.png")
    original = Image.open(dataset_directory.path / "images/1.png")
    ImageEnhance.Brightness(original).enhance(0.8).resize((50, 50)).save(
        dataset_directory.path / "images/9.png", "JPEG"
    )
    records[3] = {**records[2], "id": "r003"}
    records[4]["labels"] = []
    records[5]["labels"] = ["Odd"]
    records[7]["labels"] = ["new"]
    records[17]["text"] = records[10]["text"]
    records[20]["lables"] = ["even"]
    validation = validate_rows(dataset_directory, records)
    assert validation.passed
    assert get_issues(validation, "warning") == {
        ("blank_image", 1, "r000"),
        ("blank_image", 9, "r008"),
        ("near_duplicate_image", 10, "r009"),
        ("duplicate_record", 4, "r003"),
        ("unlabelled_record", 5, "r004"),
        *(
            (check, None, None)
            for check in ("unseen_label", "rare_label", "misspelt_label", "repeated_text", "unused_column")
        ),
    }
    assert '"new" has 0 in train, 0 in val and 1 in test' in validation.describe()


def test_an_export_of_blank_images_is_an_error(dataset_directory):
    records = dataset_directory.generate_reports(20)
    for number in range(6):
        Image.new("L", (64, 64), number).save(dataset_directory.path / f"images/{number}.png")
    assert get_issues(validate_rows(dataset_directory, records), "error") == {("too_many_blank", None, None)}


def test_an_empty_split_error_names_the_remedy(dataset_directory):
    records = [record for record in dataset_directory.generate_reports(20) if record["split"] != "test"]
    with pytest.raises(InputError, match=r"(?s)test has 0 of the 14 records.*data\.resplit=true"):
        validate_rows(dataset_directory, records).raise_for_errors()
    assert validate_rows(dataset_directory, records, resplit=True).passed
    assert not validate_rows(dataset_directory, records[:4], resplit=True).passed


def test_skipping_is_opt_in_capped_and_recorded(dataset_directory, tmp_path):
    records = dataset_directory.generate_reports()
    (dataset_directory.path / "images/0.png").write_text("not an image")
    records[1]["text"] = ""
    assert not validate_rows(dataset_directory, records).passed
    validation = validate_rows(dataset_directory, records, on_bad_record="skip")
    validation.write_artifacts(tmp_path)
    assert validation.passed and len(validation.dataset.records) == 38
    assert json.loads((tmp_path / "validation.json").read_text())["skipped"] == [
        {"id": "r000", "row": 1, "checks": ["unreadable_image"]},
        {"id": "r001", "row": 2, "checks": ["empty_text"]},
    ]
    # read_dataset accepts records with one modality, so it skips only the unreadable one.
    assert len(read_dataset(dataset_directory.path, DataConfig(on_bad_record="skip")).records) == 39
    records[2]["text"] = ""
    with pytest.raises(InputError, match="3 of 40, and the limit is 2"):
        validate_rows(dataset_directory, records, on_bad_record="skip").raise_for_errors()


def test_a_leak_cannot_be_skipped(dataset_directory):
    records = dataset_directory.generate_reports()
    records[0]["group"] = records[9]["group"] = "patient"
    assert not validate_rows(dataset_directory, records, on_bad_record="skip", max_skipped_fraction=1).passed


def test_withdrawn_records_are_excluded_even_if_their_images_are_missing(dataset_directory):
    records = dataset_directory.generate_reports()
    (dataset_directory.path / "images/0.png").unlink()
    validation = validate_rows(dataset_directory, records, exclude=lambda record: record.id == "r000")
    assert validation.passed and validation.withdrawn == ["r000"]
    assert "r000" not in set(validation.snapshot.frame["id"])


def test_each_drift_check_detects_only_its_own_change(dataset_directory, tmp_path):
    old = dataset_directory.generate_reports(60)
    new = dataset_directory.generate_reports(70, start=60)
    validate_rows(dataset_directory, old).write_artifacts(tmp_path)
    previous = Snapshot.load(tmp_path / "snapshot.parquet")

    def get_warned_checks(records):
        return {check for check, _, _ in get_issues(validate_rows(dataset_directory, records, previous), "warning")}

    assert get_warned_checks(old + new[:30]) == set()
    assert get_warned_checks(old[:40]) == {"records_lost"}
    assert get_warned_checks(old + new) == {"records_gained"}
    assert get_warned_checks([{**old[0], "split": "test"}, *old[1:]]) == {"changed_split"}
    assert get_warned_checks([{**record, "labels": ["odd"]} for record in old]) == {"label_drift"}
    assert get_warned_checks([{**record, "text": f"{record['text']} " * 3} for record in old]) == {"length_drift"}
    assert get_warned_checks([{**record, "images": record["images"] * 2} for record in old]) == {"image_count_drift"}
    translated = [{**record, "text": f"甲状腺左叶可见结节，边界清晰 {record['id']}"} for record in new[:10]]
    assert get_warned_checks(old + translated) == {"word_drift"}


def test_report_omits_text_paths_and_groups_and_escapes_markup(dataset_directory, tmp_path):
    records = dataset_directory.generate_reports(20)
    markup = '<script>alert(1)</script>"><img src=x onerror=alert(1)>\x1b[2J{0}'
    records[0] |= {"id": markup, "images": ["confidential.png"], markup: 1}
    records[1] |= {"text": "confidential", "labels": [markup], "group": "confidential"}
    records[2] |= {"split": "confidential"}
    records[9] |= {"title": "confidential", "group": "confidential"}
    validation = validate_rows(dataset_directory, records)
    output_directory = tmp_path / "evidence"
    validation.write_artifacts(output_directory)
    page = (output_directory / "validation.html").read_text()
    snapshot = pd.read_parquet(output_directory / "snapshot.parquet")
    with pytest.raises(InputError, match="confidential") as caught:
        validation.raise_for_errors()
    for text in page, (output_directory / "validation.json").read_text(), snapshot.to_json(), caught.value.public:
        assert "confidential" not in text and str(dataset_directory.path) not in text
    assert "&lt;script&gt;alert(1)" in page and not re.search("<script|<img|https?://", page)
    assert "\x1b" not in validation.describe()


def test_a_rerun_uses_cached_signatures_and_expectation_outcomes(dataset_directory, monkeypatch):
    records = dataset_directory.generate_reports()
    records[0]["text"] = ""
    first = validate_rows(dataset_directory, records)
    monkeypatch.delattr("diptych.data.images.scanning.decode_frames")
    monkeypatch.delattr(ExpectationRunner, "_evaluate_uncached")
    second = validate_rows(dataset_directory, records)
    assert (second.build_summary(), second.expectations) == (first.build_summary(), first.expectations)
    assert not second.passed


@pytest.mark.parametrize("on_bad_record", ["error", "skip"])
@pytest.mark.parametrize(
    "text_tail", ["Jane Roe has a cyst", "Jane Roe, a cyst, left lobe, Jane Roe", "Jane Roe,1,2,3,4,5"]
)
def test_text_after_an_unquoted_line_break_is_not_logged(dataset_directory, tmp_path, text_tail, on_bad_record):
    lines = [
        f"{row['id']},{row['images'][0]},{row['text']},{row['labels'][0]}"
        for row in dataset_directory.generate_reports()
    ]
    table = dataset_directory.write_text(
        "manifest.csv", "\n".join(["id,image,report,label", *lines[:5], text_tail, *lines[5:]])
    )
    validation = validate_dataset(table, DataConfig(on_bad_record=on_bad_record))
    output_directory = tmp_path / "evidence"
    validation.write_artifacts(output_directory)
    assert 'row 7 (id "Jane Roe' in validation.describe()
    public = [issue.describe(private=False) for issue in validation.issues]
    assert any("row 7: " in line for line in public)
    for text in (
        *public,
        (output_directory / "validation.json").read_text(),
        (output_directory / "validation.html").read_text(),
    ):
        assert "Jane" not in text


def test_importing_the_validator_loads_no_slow_library():
    script = "import sys, diptych.data.validation.validator; "
    script += "print({'torch', 'great_expectations', 'pydicom', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
