"""The whole pipeline with the default gate and data settings, on corrupted exports."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.corruptions import CORRUPTIONS

import diptych
from diptych.data.sample import write_report_sample
from diptych.errors import InputError, RefusedError

RECORD_COUNT = 280


@dataclass
class Project:
    directory: Path
    config: dict
    rows: list
    """The champion's rows, followed by those of the records that were added later."""
    clean_holdout: Path

    def write_manifest(self, rows, name="manifest.jsonl"):
        (self.directory / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.directory / name

    def retrain(self, rows, name="scans", **overrides):
        self.write_manifest(rows)
        return diptych.run(self.directory, name=name, config=self.config, overrides=overrides, promote=True)

    def evaluate(self, model):
        return diptych.evaluate(model, self.clean_holdout)["metrics"]["map"]


def get_refusing_checks(gate_result):
    return {check["name"]: check["outcome"] for check in gate_result["checks"] if not check["passed"]}


@pytest.fixture(scope="module")
def promoted_project(tmp_path_factory, tiny_config_file):
    root = tmp_path_factory.mktemp("corrupted")
    directory = write_report_sample(root / "data", records=RECORD_COUNT + 400, size=64)
    rows = [json.loads(line) for line in (directory / "manifest.jsonl").read_bytes().splitlines()]
    config = yaml.safe_load(tiny_config_file.read_text())
    config["encoders"]["siglip"] = None
    config["evaluate"] = {"resamples": 200}
    project = Project(directory, config, rows[:-120], directory / "holdout.jsonl")
    project.write_manifest([row | {"split": "test"} for row in rows[-120:]], "holdout.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(root / "home"))
        # The gate reads neither the report's plots nor the drift warnings, and each run would compute both.
        patch.setattr("diptych.training.steps.evaluate.write_report", lambda path, *_: path.touch())
        patch.setattr("diptych.registry.champion_validation._measure_drift", lambda *_: {})
        assert project.retrain(rows[:RECORD_COUNT])["promoted"]
        yield project
    shutil.rmtree(root)


@pytest.fixture
def project(promoted_project):
    yield promoted_project
    if diptych.history("scans")["champion"] != 1:
        diptych.rollback("scans", to=1)


def test_the_matrix_has_at_least_twenty_corruptions():
    assert len(CORRUPTIONS) >= 20


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupted_export_promotes_no_worse_model(project, corruption):
    rows = CORRUPTIONS[corruption](project.rows[:RECORD_COUNT], np.random.default_rng(0), project.directory)
    try:
        summary = project.retrain(rows)
    except InputError:
        assert diptych.history("scans")["champion"] == 1
        return
    assert not summary["promoted"], summary["gate"]["summary"]
    assert diptych.history("scans")["champion"] == 1


def test_a_retrain_with_added_records_is_promoted(project):
    summary = project.retrain(project.rows)
    assert summary["promoted"], summary["gate"]["summary"]
    figures = summary["gate"]["figures"]
    assert 50 < figures["reference"]["records"] <= 56 < 100 < figures["champion"]["records"] <= 112
    assert project.evaluate("scans") > project.evaluate("scans/1") - 0.025


@pytest.mark.parametrize("column", ["text", "images"])
def test_a_first_model_on_shuffled_pairs_fails_the_chance_check(project, column):
    rows = CORRUPTIONS[f"shuffle_{column}"](project.rows[:RECORD_COUNT], np.random.default_rng(0), project.directory)
    summary = project.retrain(rows, name=f"first-{column}")
    assert not summary["promoted"]
    assert "chance" in get_refusing_checks(summary["gate"])


def test_a_reindex_with_one_days_records_is_refused(project):
    version = diptych.reindex("scans", project.write_manifest(project.rows[-20:], "today.jsonl"))["version"]
    with pytest.raises(RefusedError, match=f"lacks {RECORD_COUNT} of the {RECORD_COUNT} records"):
        diptych.promote("scans", version)


def test_a_reindex_is_promoted_unless_its_new_pairs_are_misaligned(project):
    project.write_manifest(project.rows[:RECORD_COUNT])
    new_rows = CORRUPTIONS["shift_texts"](project.rows[RECORD_COUNT:], None, None)
    misaligned = diptych.reindex(
        "scans", project.write_manifest(project.rows[:RECORD_COUNT] + new_rows, "broken.jsonl")
    )
    assert get_refusing_checks(diptych.gate("scans", misaligned["version"])) == {"collapse": "failed"}
    extended = diptych.reindex("scans", project.write_manifest(project.rows, "grown.jsonl"))
    assert diptych.promote("scans", extended["version"])["override"] is False


def test_misaligned_training_rows_are_refused_even_after_the_manifest_is_repaired(project):
    new_rows = [row | {"split": "train"} for row in project.rows[RECORD_COUNT : RECORD_COUNT + 24]]
    summary = project.retrain(project.rows[:RECORD_COUNT] + CORRUPTIONS["shift_texts"](new_rows, None, None))
    assert get_refusing_checks(summary["gate"])["collapse"] == "failed"
    project.write_manifest(project.rows[:RECORD_COUNT] + new_rows)
    assert get_refusing_checks(diptych.gate("scans", summary["version"]))["collapse"] == "failed"


def test_added_records_without_labels_are_not_a_collapse(project):
    new_rows = [row | {"labels": [], "split": "test"} for row in project.rows[RECORD_COUNT : RECORD_COUNT + 40]]
    summary = project.retrain(project.rows[:RECORD_COUNT] + new_rows)
    assert summary["promoted"], summary["gate"]["summary"]


def test_a_reindex_that_lost_its_labels_is_refused(project):
    project.write_manifest(project.rows[:RECORD_COUNT])
    rows = CORRUPTIONS["remove_labels"](project.rows[:RECORD_COUNT], None, None)
    version = diptych.reindex("scans", project.write_manifest(rows, "unlabeled.jsonl"))["version"]
    assert get_refusing_checks(diptych.gate("scans", version))["index"] == "failed"


def test_a_reindexed_version_is_gated_on_its_own_data_if_the_training_source_is_deleted(project):
    manifest = project.write_manifest(project.rows[: RECORD_COUNT + 8], "moved.jsonl")
    version = diptych.reindex("scans", manifest)["version"]
    (project.directory / "manifest.jsonl").unlink(missing_ok=True)
    assert diptych.gate("scans", version)["passed"]
