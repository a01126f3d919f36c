import json

import pytest
from PIL import Image

import diptych
from diptych.registry.evaluations import SNAPSHOT_DIRECTORY
from diptych.tracking.client import get_client


@pytest.fixture
def external_dataset(tmp_path):
    """Four records that no version has, from two patients."""
    rows = []
    for index in range(4):
        Image.effect_noise((48, 48), 60).save(tmp_path / f"{index}.png")
        text = f"Outside report {index}."
        rows.append({"id": f"out-{index}", "images": [f"{index}.png"], "text": text, "group": f"guest-{index // 2}"})
    (tmp_path / "outside.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "outside.jsonl"


def test_an_evaluation_is_audited_traced_and_withdrawn_even_after_its_run_is_deleted(
    registry, external_dataset, command
):
    result = diptych.evaluate("scans/1", external_dataset)
    run = get_client().get_run(result["run_id"])
    assert (run.info.status, run.data.metrics["mrr"]) == ("FINISHED", result["metrics"]["mrr"])
    get_client().delete_run(result["run_id"])

    (entry,) = diptych.audit("scans/1")["evaluations"]
    assert (entry["run_id"], entry["records"]) == (result["run_id"], 4)
    assert entry["value"] == result["metrics"][result["headline"]]
    (usage,) = diptych.trace("guest-1")["versions"]
    assert (usage["roles"], [record["id"] for record in usage["records"]]) == (["evaluated"], ["out-2", "out-3"])
    assert f"run {result['run_id']}" in command("trace", external_dataset.with_name("0.png")).out

    assert diptych.withdraw("guest-1")["kind"] == "group"
    assert diptych.evaluate("scans/1", external_dataset)["left_out"]["withdrawn"] == 2
    snapshot_paths = list(registry.home.rglob(f"{SNAPSHOT_DIRECTORY}/{entry['snapshot']}.parquet"))
    for path in snapshot_paths:
        assert b"guest" not in path.read_bytes()
        path.write_bytes(b"changed")
    assert "is missing or changed" in diptych.trace("guest-1")["unsearched"][0]


def test_a_user_who_cannot_sign_the_log_can_evaluate(
    registry, external_dataset, generate_key_pair, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setenv("DIPTYCH_SIGNING_KEY", generate_key_pair()[0])
        diptych.sign()
    result = diptych.evaluate("scans/1", external_dataset)
    assert (result["records"], result["run_id"]) == (4, None)
    assert "this evaluation is not recorded" in caplog.text
