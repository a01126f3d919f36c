import hashlib
import io
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image, ImageOps
from support.fake_servers import run_fake_server
from support.fault_injection import FaultInjectedProcess
from support.pipeline_runs import CACHEABLE_STEPS, get_step_run, list_reused_steps

import diptych
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.errors import InputError
from diptych.execution.specs import STEP_SPECS
from diptych.orchestration.run_summary import DataSummary, RunSummary, StepSummary
from diptych.text.vocabulary import UNKNOWN_ID, Vocabulary
from diptych.tracking.client import get_client


def iter_stored_files(home):
    """Yield the path and content of every file that MLflow stores. Parquet files are decoded to CSV."""
    for path in [home / "mlflow.db", *(home / "artifacts").rglob("*")]:
        if path.suffix == ".parquet":
            yield path, pd.read_parquet(path).to_csv().encode()
        elif path.is_file():
            yield path, path.read_bytes()


def test_every_step_is_a_finished_child_run_with_params_and_artifacts(first_run, rerun_pipeline, home):
    summary = first_run.summary
    assert [step["name"] for step in summary["steps"]] == list(STEP_SPECS)
    for value, declared_type in (
        (summary, RunSummary),
        (summary["data"], DataSummary),
        (summary["steps"][0], StepSummary),
    ):
        assert value.keys() == declared_type.__required_keys__
    assert (summary["name"], summary["version"], summary["promoted"], list_reused_steps(summary)) == (
        "scans",
        1,
        True,
        [],
    )
    assert summary["metrics"]["map_i2t"] > summary["metrics"]["baseline_map_i2t"] + 0.2
    parent = get_client().get_run(summary["run_id"])
    assert (parent.info.status, parent.data.params["train.epochs"]) == ("FINISHED", "6")
    assert parent.data.metrics["map_t2i"] == summary["metrics"]["map_t2i"]
    for step in summary["steps"]:
        child = get_client().get_run(step["run_id"])
        assert (child.info.status, child.data.tags["mlflow.parentRunId"]) == ("FINISHED", summary["run_id"])
        assert child.data.params and get_client().list_artifacts(step["run_id"])
    train = get_step_run(summary, "train")
    assert len(get_client().get_metric_history(train.info.run_id, "epoch/val_score")) == train.data.metrics["epochs"]
    assert len(get_client().search_model_versions("name = 'scans-classifier'")) == 1
    assert not list(home.glob("runs/*")) and not list(home.glob("cache/checkpoints/*"))


def test_mlflow_stores_no_text_pixels_or_plaintext_group(first_run):
    texts = {record["text"] for record in first_run.records}
    sensitive_values = {
        b"patient-70",
        *(text.encode() for text in texts),
        *(json.dumps(text)[1:-1].encode() for text in texts),
    }
    sensitive_values.add((first_run.data / first_run.records[0]["images"][0]).read_bytes()[-200:])
    stored_files = dict(iter_stored_files(first_run.home))
    assert any(first_run.records[0]["id"].encode() in content for content in stored_files.values())
    assert [
        path for path, content in stored_files.items() if any(secret in content for secret in sensitive_values)
    ] == []


@pytest.mark.parametrize("write_sample", [write_report_sample, write_procedure_sample])
def test_mlflow_stores_no_plaintext_word_without_a_group_column(write_sample, home, tiny_config_file, tmp_path):
    manifest = write_sample(tmp_path / "data", records=40, size=32) / "manifest.jsonl"
    records = [json.loads(line) for line in manifest.read_text().splitlines()]
    identifiers = ["zyxokonkwo", "84471902", "17.04.1961"]
    common_words = ["zygomatic", "甲状腺"]
    for index, record in enumerate(records):
        note = " ".join(common_words + identifiers if index < 16 else common_words)
        if "steps" in record:
            record["steps"][0] += f" {note}"
        else:
            record["text"] += f" {note}"
    manifest.write_text("".join(json.dumps(record) + "\n" for record in records))
    summary = diptych.run(manifest, config=tiny_config_file, overrides=["train.epochs=1", "classifier.epochs=1"])

    sensitive_values = [
        form.encode()
        for word in identifiers + common_words
        for form in (word, json.dumps(word)[1:-1], hashlib.sha256(word.encode()).hexdigest()[:12])
    ]
    stored_files = dict(iter_stored_files(home))
    assert [
        path for path, content in stored_files.items() if any(form in content.lower() for form in sensitive_values)
    ] == []
    vocabularies = [Vocabulary.load(path.parent) for path in stored_files if path.name == "vocabulary.json"]
    assert summary["version"] == 1 and vocabularies
    for vocabulary in vocabularies:
        assert vocabulary.encode_text(" ".join(identifiers)) == [UNKNOWN_ID] * 3
        assert UNKNOWN_ID not in vocabulary.encode_text(" ".join(common_words))


def test_second_run_reuses_every_step_without_importing_torch(first_run, rerun_pipeline, tiny_config_file):
    script = "import atexit, sys, diptych.cli; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr));"
    arguments = ["run", first_run.data, "--config", tiny_config_file, "--promote", "--json"]
    process = subprocess.run([sys.executable, "-c", f"{script} diptych.cli.main()", *arguments], capture_output=True)
    assert process.returncode == 0, process.stderr
    summary = json.loads(process.stdout)
    first = first_run.summary
    assert list_reused_steps(summary) == ["vocabulary", "features", "classifier", "train", "export", "evaluate"]
    assert (summary["version"], summary["created"]) == (1, False)
    assert summary["metrics"] == first["metrics"]
    assert len(get_client().search_model_versions("name = 'scans-classifier'")) == 1
    assert [step["reused_from"] for step in summary["steps"][1:7]] == [step["run_id"] for step in first["steps"][1:7]]
    assert get_step_run(summary, "features").data.metrics["encoded"] == 0
    assert process.stderr.splitlines()[-1] == b"False"
    assert not any(noise in process.stderr for noise in (b"INFO", b"WARNING", b"\x1b[", b"-----"))


def test_changed_image_is_the_only_one_encoded_and_triggers_retraining(first_run, rerun_pipeline, tmp_path):
    data = shutil.copytree(first_run.data, tmp_path / "scans")
    path = data / next(record for record in first_run.records if record["split"] == "val")["images"][0]
    ImageOps.mirror(Image.open(io.BytesIO(path.read_bytes()))).save(path)
    summary = rerun_pipeline(data=data)
    assert (list_reused_steps(summary), summary["version"]) == ([], 2)
    encoded = get_step_run(summary, "features").data.metrics
    assert encoded["encoded"] == 2  # Once by the ResNet, and once by SigLIP.


def test_config_change_reruns_only_dependent_steps(rerun_pipeline):
    assert list_reused_steps(rerun_pipeline(overrides=["train.epochs=2"])) == ["vocabulary", "features", "classifier"]


def test_altered_or_missing_output_is_recomputed(first_run, rerun_pipeline, home):
    train, export = (get_step_run(first_run.summary, name).info.run_id for name in ("train", "export"))
    next((home / "artifacts" / train).rglob("*.safetensors")).write_bytes(b"other weights")
    shutil.rmtree(home / "artifacts" / export)
    summary = rerun_pipeline()
    assert (list_reused_steps(summary), summary["created"]) == (
        ["vocabulary", "features", "classifier", "evaluate"],
        False,
    )


def test_refused_promotion_prints_summary_and_exits_3(first_run, rerun_pipeline, tiny_config_file, monkeypatch):
    calls = []
    arguments = ["run", first_run.data, "--config", tiny_config_file, "--json", "--set=evaluate.resamples=100"]
    arguments.append("--set=gate.floors.recall_at_1=1")
    with run_fake_server(lambda *request: (200, calls.append(request[3]))) as webhook:
        monkeypatch.setenv("DIPTYCH_WEBHOOK", webhook)
        assert FaultInjectedProcess(*arguments).wait().parse_json()["gate"]["passed"] is False
        refused = FaultInjectedProcess(*arguments, "--promote").wait()
    summary = json.loads(refused.stdout)
    assert (refused.exit_code, summary["version"], summary["promoted"]) == (3, 2, False)
    assert summary["refusal"] in refused.stderr
    assert [(call["event"], call["version"]) for call in calls] == [("refused", 2)]
    assert diptych.history("scans")["champion"] == 1


def test_invalid_data_fails_with_row_numbers_and_exits_2(
    first_run, rerun_pipeline, tiny_config_file, home, tmp_path, monkeypatch
):
    data = shutil.copytree(first_run.data, tmp_path / "scans")
    calls = []
    records = [dict(record) for record in first_run.records]
    records[2]["group"] = next(record["group"] for record in records if record["split"] == "test")
    records[6]["images"] = ["images/patient-70006.jpg"]
    (data / "manifest.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    with run_fake_server(lambda *request: (200, calls.append(request[3]))) as webhook:
        monkeypatch.setenv("DIPTYCH_WEBHOOK", webhook)
        failed = FaultInjectedProcess("run", data, "--config", tiny_config_file, "--promote", "--json").wait()
    assert (failed.exit_code, failed.stdout) == (2, "")
    assert "row 7" in failed.stderr and "patient-70006.jpg" in failed.stderr and "Traceback" not in failed.stderr

    (call,) = calls
    parent = get_client().get_run(call["run_id"])
    assert (call["event"], parent.info.status) == ("failed", "FAILED")
    assert "row 7" in parent.data.tags["diptych.cause"] and parent.data.tags["diptych.cause"] in call["text"]
    children = get_client().search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{call['run_id']}'")
    assert [(child.info.run_name, child.info.status) for child in children] == [("validate", "FAILED")]
    assert not any(b"patient-70" in content for _, content in iter_stored_files(home))

    validation = FaultInjectedProcess("validate", data, "--json", "--report", tmp_path / "report").wait()
    errors = {
        problem["check"] for problem in json.loads(validation.stdout)["problems"] if problem["severity"] == "error"
    }
    assert (validation.exit_code, errors) == (2, {"missing_image", "group_in_two_splits"})
    assert (tmp_path / "report" / "validation.html").is_file()


def test_dataframe_has_the_same_digest_as_its_manifest(first_run, rerun_pipeline, monkeypatch):
    monkeypatch.chdir(first_run.data)
    frame = pd.DataFrame(first_run.records)
    assert diptych.validate(frame)["digest"] == first_run.summary["data"]["digest"]
    assert list_reused_steps(rerun_pipeline(data=frame)) == CACHEABLE_STEPS
    with pytest.raises(InputError, match="name="):
        diptych.run(frame)
