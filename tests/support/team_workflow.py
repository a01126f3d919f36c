"""An end-to-end scenario of three months on one model, with the default gate. It runs on any registry."""

import json

import pytest
import yaml
from PIL import Image, ImageOps
from starlette.testclient import TestClient

import diptych
from diptych.data.sample import write_report_sample
from diptych.errors import RefusedError
from diptych.promotion.approval import AwaitingApprovalError
from diptych.server.app import create_app
from diptych.server.model_watcher import ModelWatcher
from diptych.server.settings import ServerSettings
from diptych.tracking.client import get_client, get_current_user
from support.waiting import wait_until

NAME = "clinic"
INITIAL_COUNT = 280
BATCH_SIZE = 40
DAY_COUNT = 2


def write_rows(directory):
    """Return the rows of the initial data, of each day, and of the new scanner. Site south reports in Chinese."""
    write_report_sample(directory, records=INITIAL_COUNT + (DAY_COUNT + 1) * BATCH_SIZE, size=64)
    rows = [json.loads(line) for line in (directory / "manifest.jsonl").read_bytes().splitlines()]
    for row in rows:
        row |= {"site": "north" if row["text"].isascii() else "south", "scanner": "old"}
    for row in rows[-BATCH_SIZE:]:
        row["scanner"] = "new"
        path = directory / row["images"][0]
        ImageOps.equalize(Image.open(path)).save(path)
    batches = [rows[start : start + BATCH_SIZE] for start in range(INITIAL_COUNT, len(rows), BATCH_SIZE)]
    return rows[:INITIAL_COUNT], batches[:-1], batches[-1]


def compare_in_shadow(version, texts):
    """Search the champion with `version` as its shadow, and return the report."""
    app = create_app(ModelWatcher(NAME), ServerSettings(shadow_model=f"{NAME}/{version}"))
    with TestClient(app, base_url="http://localhost") as client:
        for text in texts:
            assert client.post("/search", json={"text": text}).json()["version"] != version
        wait_until(lambda: client.get("/shadow").json()["compared"] == len(texts))
        return client.get("/shadow").json()


def check_team_workflow(directory, config_file, act_as_reviewer):
    """Operate the model `NAME`. `act_as_reviewer()` is a context in which the current user is "reviewer"."""
    initial_rows, daily_batches, scanner_rows = write_rows(directory)
    config = yaml.safe_load(config_file.read_text())
    config["encoders"]["siglip"] = None
    config["evaluate"] = {"resamples": 200}
    config["data"] = {"metadata": ["site", "scanner"]}
    config["model_card"] = {"owner": "Imaging informatics"}

    def write_manifest(stem, rows):
        (directory / f"{stem}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return directory / f"{stem}.jsonl"

    def retrain(stem, rows):
        return diptych.run(write_manifest(stem, rows), name=NAME, config=config, promote=True)

    def has_image_drift(manifest):
        problems = diptych.validate(manifest, name=NAME, config=config)["problems"]
        return "image_drift" in {problem["check"] for problem in problems}

    # Month 1: the first release, a policy, and daily appends that need no approval.
    assert retrain("initial", initial_rows)["promoted"]
    diptych.policy(NAME, approvals=1, exempt_reindex=True)
    for day, rows in enumerate(daily_batches):
        daily_manifest = write_manifest(f"day-{day}", rows)
        champion = diptych.reindex(NAME, daily_manifest, append=True)["version"]
        assert not diptych.promote(NAME, champion, unattended=True)["override"]
    hits = diptych.load(NAME).search(id=daily_batches[-1][0]["id"], where={"site": "south"})["results"]
    assert {hit["metadata"]["site"] for hit in hits} == {"south"}

    # Month 2: a new scanner drifts, and the team evaluates the champion on it.
    scanner_manifest = write_manifest("scanner", [row | {"split": "test"} for row in scanner_rows])
    assert (has_image_drift(daily_manifest), has_image_drift(scanner_manifest)) == (False, True)
    evaluation = diptych.evaluate(NAME, scanner_manifest)
    assert evaluation["slices"]["scanner"]["new"]["records"] == BATCH_SIZE

    # Month 3: an export loses one site's training reports, and the gate names that site.
    all_rows = [*initial_rows, *(row for rows in daily_batches for row in rows), *scanner_rows]
    corrupt_rows = [
        row | {"text": "See the addendum."} if row["site"] == "south" and row["split"] != "test" else row
        for row in all_rows
    ]
    corrupt_run = retrain("broken", corrupt_rows)
    (slice_check,) = (check for check in corrupt_run["gate"]["checks"] if check["name"] == "slices")
    assert (slice_check["outcome"], corrupt_run["promoted"], corrupt_run["awaiting_approval"]) == (
        "failed",
        False,
        False,
    )
    assert "site='south'" in slice_check["text"]
    assert "site='north'" not in slice_check["text"]

    # The repaired retrain passes the gate. Its author can neither approve it nor bypass the approval.
    repaired_run = retrain("repaired", all_rows)
    version = repaired_run["version"]
    assert repaired_run["awaiting_approval"], repaired_run["refusal"]
    with pytest.raises(RefusedError, match="is an author"):
        diptych.approve(NAME, version, reason="my own")
    assert diptych.policy(NAME, approvals=0)["approvals"] == 1
    with pytest.raises(AwaitingApprovalError):
        diptych.promote(NAME, version, override=True, reason="urgent")

    # A second user compares it on live queries, and approves it.
    with act_as_reviewer():
        report = compare_in_shadow(version, [row["text"] for row in scanner_rows[:4]])
        assert (report["version"], report["shadow"]["version"]) == (champion, version)
        assert 0 < report["overlap"] < 1
        diptych.approve(NAME, version, reason="compared in shadow")
    assert diptych.promote(NAME, version)["previous"] == champion

    # The audit, `trace` and MLflow's tags record all of it, and a rollback needs no approval.
    audit = diptych.audit(NAME, verify=True)
    assert audit["verification"]["problems"] == []
    assert (audit["authors"], [entry["by"] for entry in audit["approvals"]]) == ([get_current_user()], ["reviewer"])
    assert audit["model_card"]["owner"] == "Imaging informatics"
    assert audit["evaluation"]["slices"]["site"].keys() == {"north", "south"}
    usages = [usage for usage in diptych.trace(scanner_rows[0]["id"])["versions"] if usage["name"] == NAME]
    assert [run["run_id"] for usage in usages for run in usage["evaluations"]] == [evaluation["run_id"]]
    assert diptych.rollback(NAME)["version"] == champion
    assert diptych.verify(NAME)["problems"] == []
    entities = get_client().search_model_versions(f"name = '{NAME}'")
    statuses = {int(entity.version): entity.tags["status"] for entity in entities}
    assert [statuses[number] for number in (champion, corrupt_run["version"], version)] == [
        "champion",
        "failed",
        "former champion",
    ]
