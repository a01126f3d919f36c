import json

import pandas as pd
from PIL import Image

import diptych
from diptych.registry.registration import register_reindexed_version
from diptych.registry.resolution import resolve_version
from diptych.tracking.provenance import get_code_provenance
from diptych.utils.files import hash_file


def test_audit_links_alias_to_training_image(registry, command, tmp_path):
    diptych.promote("scans", 1, override=True, reason="first")
    tree = command("audit", "scans@champion", "--snapshot", tmp_path / "snapshot.parquet").out
    audit = diptych.audit("scans@champion")
    assert audit["aliases"] == ["champion", "challenger"]
    assert audit["code"] == get_code_provenance()
    assert audit["steps"]["train"]["run_id"] in tree
    assert audit["data"]["digest"] in tree
    assert "scans-classifier/1" in tree
    assert "PROMOTE none -> 1" in tree

    snapshot = pd.read_parquet(tmp_path / "snapshot.parquet")
    record_id = snapshot[snapshot["split"] == "train"]["id"].iloc[0]
    image = json.loads(command("audit", "scans", "--record", record_id, "--json").out)["record"]["images"][0]
    image_path = registry.data / next(row for row in registry.rows if row["id"] == record_id)["images"][0]
    assert image["found_at"] == [str(image_path)]
    assert image["sha256"] == hash_file(image_path)
    image_path.write_bytes(b"overwritten")
    assert "NOT FOUND" in command("audit", "scans", "--record", record_id).out


def test_audit_tree_prints_user_text_literally_on_one_line(registry, command):
    long_text = "a long reason " * 30
    diptych.promote("scans", 1, override=True, reason=f"[bold]x[/bold] [/] :smile: 患者 {long_text}\x1b[2J\tand\nend")
    last_line = command("audit", "scans").out.splitlines()[-1]
    assert last_line.startswith("└── ")
    assert last_line.endswith(rf": [bold]x[/bold] [/] :smile: 患者 {long_text}\x1b[2J\tand\nend")


def test_audit_shows_gate_result_of_promotion_despite_later_results(registry, command, tmp_path):
    diptych.promote("scans", 1, override=True, reason="first")
    promotion_event_number = registry.register_and_gate(1, mislabeled_count=0, promote=True)["entry"]
    latest_event_number = [diptych.gate("scans", 2) for _ in range(2)][-1]["entry"]
    event_numbers = [gate_result["number"] for gate_result in diptych.audit("scans")["key_verdicts"]]
    assert event_numbers == [promotion_event_number, latest_event_number]
    tree = command("audit", "scans", "--html", tmp_path / "report.html").out
    assert f"gate result {promotion_event_number}, gate: version 2 passed (against champion 1)" in tree
    assert f"gate result {latest_event_number}, gate: version 2 passed (the champion already)" in tree
    assert "the champion (version 1)" in (tmp_path / "report.html").read_text()


def test_reindexed_version_keeps_training_lineage(registry):
    training_row = registry.get_first_row("train")
    parent = resolve_version("scans/1")
    # Its content is new too, or `trace` would match it as a copy of the record that it replaces.
    Image.effect_noise((48, 48), 60).save(registry.data / "added.png")
    added_row = training_row | {"id": "added", "images": ["added.png"], "text": "A new exam."}
    registry.write_rows([added_row if row == training_row else row for row in registry.rows])
    register_kwargs = registry.build_register_kwargs()
    reindex_kwargs = {key: register_kwargs[key] for key in ("run_id", "dataset")}
    reindex_kwargs["export"] = register_kwargs["outputs"]["export"].directory
    assert register_reindexed_version(parent, **reindex_kwargs) == {"version": 2, "created": True}
    assert register_reindexed_version(resolve_version("scans/2"), **reindex_kwargs) == {"version": 2, "created": False}
    assert diptych.trace(training_row["id"])["versions"][-1]["roles"] == ["trained"]
    assert diptych.trace("added")["versions"][-1]["roles"] == ["indexed"]
    assert diptych.audit("scans/2", against="1")["comparison"]["indexed"]["added"] == ["added"]

    diptych.withdraw("added")
    audit = diptych.audit("scans/2", record="added")
    assert audit["withdrawn"] == ["added"]
    assert audit["record"]["split"] is None
    assert audit["record"]["images"][0]["found_at"] == [str(registry.data / "added.png")]
