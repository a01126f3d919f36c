import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support.registry_fixtures import get_alias_version

import diptych
from diptych.errors import InputError, IntegrityError, RefusedError
from diptych.registry import aliases
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import resolve_version
from diptych.server.model_watcher import ModelWatcher
from diptych.tracking.client import get_client, get_current_user


@pytest.fixture
def champions(registry):
    """Versions 2, 3 and 4, each with its own weights, promoted in turn."""
    for seed in 1, 2, 3:
        registry.register_and_gate(seed, mislabeled_count=0, retrained=True, promote=True)


def test_a_promotion_logs_its_user_versions_reason_and_gate_result(registry, command):
    gate_result = registry.register_and_gate(1, mislabeled_count=0)
    assert get_alias_version() is None
    assert command("promote", "scans", 2, "--reason", "release\n\x1b[2Kforged").code == 0
    history = json.loads(command("history", "scans", "--json").out)
    (transition,) = history["promotions"]
    expected = {"by": get_current_user(), "from": None, "to": 2, "verdict": gate_result["entry"], "override": False}
    assert transition == {**transition, **expected, "digest": resolve_version("scans").digest}
    assert history["champion"] == get_alias_version() == 2
    assert r"release\n\x1b[2Kforged" in command("history", "scans").out
    assert not diptych.promote("scans", 2)["changed"]


def test_a_failed_gate_requires_an_override_with_a_reason(registry, command):
    registry.register_and_gate(1, mislabeled_count=3, promote=True)
    registry.register_and_gate(2, mislabeled_count=6)
    refusal = command("promote", "scans", 3, "--json")
    assert (refusal.code, json.loads(refusal.out)["promoted"], get_alias_version()) == (3, False, 2)
    assert command("promote", "scans", 3, "--override", "--reason", " ").code == 2
    assert command("promote", "scans", 3, "--override", "--reason", "needed").code == 0
    assert "PROMOTE 2 -> 3, OVERRIDE: needed" in command("history", "scans").out


def test_a_champion_change_invalidates_earlier_gate_results(registry):
    assert registry.register_and_gate(1, mislabeled_count=6)["passed"]
    assert registry.register_and_gate(2, mislabeled_count=0)["passed"]
    registry.register_and_gate(3, mislabeled_count=3, promote=True)
    with pytest.raises(RefusedError, match="version 4"):
        diptych.promote("scans", 2)
    assert diptych.promote("scans", 3)["previous"] == 4


def test_an_invalidated_gate_result_is_refused_if_the_gate_cannot_rerun(registry):
    registry.register_and_gate(1, mislabeled_count=0)
    registry.register_and_gate(2, mislabeled_count=3, promote=True)
    (registry.data / "manifest.jsonl").unlink()
    with pytest.raises(RefusedError, match="gate result is invalid") as attended:
        diptych.promote("scans", 2)
    with pytest.raises(RefusedError, match="Cannot load the training data") as unattended:
        diptych.promote("scans", 2, unattended=True)
    assert str(registry.data) in str(attended.value)
    assert str(registry.data) not in str(unattended.value)


def test_an_override_does_not_promote_changed_files(registry):
    (resolve_version("scans/1").download_and_verify() / "model" / "model.json").write_text("{}")
    with pytest.raises(IntegrityError):
        diptych.promote("scans", 1, override=True, reason="urgent")
    assert get_alias_version() is None


def test_successive_rollbacks_restore_successively_earlier_champions(champions):
    assert [diptych.rollback("scans")["version"] for _ in range(2)] == [3, 2]
    assert get_alias_version() == diptych.load("scans").version == 2
    with pytest.raises(RefusedError, match="no earlier champion"):
        diptych.rollback("scans")
    with pytest.raises(RefusedError, match="rolled back"):
        diptych.promote("scans", 4, unattended=True)
    assert diptych.promote("scans", 4)["changed"]
    assert diptych.rollback("scans")["version"] == 2


def test_a_retired_version_cannot_be_promoted_or_restored(champions):
    with pytest.raises(RefusedError, match="in production"):
        diptych.retire("scans", 4)
    diptych.retire("scans", 3, reason="consent")
    with pytest.raises(RefusedError, match="retired"):
        diptych.promote("scans", 3, override=True, reason="urgent")
    with pytest.raises(RefusedError, match="not to 3"):
        diptych.rollback("scans", to=3)
    assert diptych.retire("scans", 4, vacate=True)["champion"] is get_alias_version() is None
    assert diptych.rollback("scans")["version"] == 2


def test_history_returns_the_champion_at_a_timestamp(registry):
    timestamps = [datetime.now(UTC)]
    for seed in 1, 2:
        registry.register_and_gate(seed, mislabeled_count=0, promote=True)
        timestamps.append(datetime.now(UTC))
    assert [diptych.history("scans", timestamp.isoformat())["champion"] for timestamp in timestamps] == [None, 2, 3]
    with pytest.raises(InputError, match="not a valid time"):
        diptych.history("scans", "01/02/2027")


def test_concurrent_promotions_are_serialized_and_the_alias_matches_the_log(registry):
    for seed in 1, 2, 3, 4:
        registry.register_and_gate(seed, mislabeled_count=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: diptych.promote("scans", version), range(2, 6)))
    history = diptych.history("scans")
    transitions = history["promotions"]
    assert sorted(transition["to"] for transition in transitions) == [2, 3, 4, 5]
    assert [transition["from"] for transition in transitions] == [None] + [
        transition["to"] for transition in transitions[:-1]
    ]
    assert all(
        history["entries"][transition["verdict"] - 1]["champion"] == transition["from"] for transition in transitions
    )
    assert get_alias_version() == history["champion"]


def test_the_gate_reruns_on_the_remaining_test_records(registry):
    registry.register_and_gate(1, mislabeled_count=0)
    diptych.promote("scans", 1)
    removed_row = registry.get_first_row("test")
    test_count = sum(row["split"] == "test" for row in registry.rows)
    registry.write_rows([row for row in registry.rows if row != removed_row])
    transition = diptych.promote("scans", 2)
    gate_result = [entry for entry in diptych.history("scans")["entries"] if entry["event"] == "verdict"][-1]
    assert (transition["override"], gate_result["figures"]["champion"]["records"]) == (False, test_count - 1)


def test_retired_or_rolled_back_weights_are_refused_under_another_version_number(registry, command):
    registry.register_and_gate(1, mislabeled_count=0, retrained=True, promote=True)
    registry.register_and_gate(2, mislabeled_count=0, promote=True)
    diptych.rollback("scans")
    duplicate = registry.register_and_gate(3, mislabeled_count=0)["version"]
    with pytest.raises(RefusedError, match="weights of version 3, which was rolled back"):
        diptych.promote("scans", duplicate, unattended=True)
    assert "the same weights, and are not retired: 1, 4." in command("retire", "scans", 3).out
    with pytest.raises(RefusedError, match="weights of version 3, which is retired"):
        diptych.promote("scans", duplicate)
    with pytest.raises(InputError, match="retired"):
        diptych.reindex("scans/3", registry.data)
    assert diptych.promote("scans", duplicate, override=True, reason="its index was at fault")["override"]


def test_a_retired_version_gets_no_alias_is_not_suggested_and_warns_on_use(registry, command, tmp_path):
    registry.register_and_gate(1, mislabeled_count=0)
    diptych.retire("scans", 2)
    get_client().set_registered_model_alias("scans", "challenger", "1")
    assert registry.register_and_gate(1, mislabeled_count=0)["reasons"] == ["scans/2 is retired."]
    assert aliases.get_aliases("scans")["challenger"] == 1
    assert "`diptych promote scans 1`" in command("search", "scans", "--text", "cyst").err
    assert "is retired" in command("embed", "scans/2", registry.data, "--out", tmp_path / "vectors").err


def test_withdrawn_training_records_require_an_override_except_in_a_rollback(registry, command):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    assert registry.register_and_gate(2, mislabeled_count=0)["passed"]
    diptych.withdraw(registry.get_first_row("train")["id"])
    refusal = command("promote", "scans", 3)
    assert (refusal.code, "1 withdrawn records" in refusal.err, get_alias_version()) == (3, True, 2)
    with pytest.raises(RefusedError, match="withdrawn"):
        diptych.promote("scans", 3, unattended=True)
    assert diptych.promote("scans", 3, override=True, reason="needed")["override"]
    assert diptych.rollback("scans")["version"] == 2
    history = command("history", "scans").out
    assert "OVERRIDE, fitted on 1 withdrawn records: needed" in history
    assert "ROLLBACK 3 -> 2, fitted on 1 withdrawn records" in history


def test_a_rollback_skips_weights_that_were_retired_under_another_version_number(registry):
    registry.register_and_gate(1, mislabeled_count=0, retrained=True, promote=True)
    registry.register_and_gate(2, mislabeled_count=0, promote=True)
    registry.register_and_gate(3, mislabeled_count=0, retrained=True, promote=True)
    assert diptych.retire("scans", 1)["same_weights"] == [3]
    with pytest.raises(RefusedError, match="weights of version 1, which is retired"):
        diptych.rollback("scans", to=3)
    assert diptych.rollback("scans")["version"] == 2


def test_retiring_removes_aliases_and_retires_the_classifier_with_its_last_version(registry, command):
    registry.register_and_gate(1, mislabeled_count=0)
    watcher = ModelWatcher("scans@challenger")
    result = diptych.retire("scans", 2)
    assert (result["removed_aliases"], result["classifier"]["used_by"]) == (["scans@challenger"], [1])
    assert (aliases.get_aliases("scans"), aliases.get_aliases("scans-classifier")) == ({}, {"challenger": 1})
    watcher.refresh()
    assert watcher.version is None
    assert "scans-classifier/1 is retired too" in command("retire", "scans", 1).out
    assert aliases.get_aliases("scans-classifier") == {}
    assert ModelState.read("scans-classifier").get_status(1) == "retired"
    assert registry.register_and_gate(2, mislabeled_count=0, retrained=True)["passed"]
    watcher.refresh()
    assert watcher.version == 3
    with pytest.raises(RefusedError, match="classifier scans-classifier/1, which is retired"):
        diptych.promote("scans", 3)


def test_a_retired_batch_blocks_later_appends_and_one_call_retires_all_versions_with_its_weights(registry, command):
    diptych.promote("scans", 1)
    for parent, row in enumerate(registry.rows[:2], 1):
        (registry.data / "batch.jsonl").write_text(json.dumps(row | {"text": f"{row['text']} Amended."}))
        diptych.reindex(f"scans/{parent}", registry.data / "batch.jsonl", append=True)
    diptych.retire("scans", 2)
    with pytest.raises(RefusedError, match="includes the records of version 2, which is retired"):
        diptych.promote("scans", 3)
    with pytest.raises(RefusedError, match="nothing was retired"):
        diptych.retire("scans", 3, same_weights=True)
    assert "with the same weights: 1." in command("retire", "scans", 3, "--same-weights", "--vacate").out
    assert (ModelState.read("scans").retired.keys(), get_alias_version()) == ({1, 2, 3}, None)
