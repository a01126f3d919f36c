import json

import pytest
from support.event_logs import append_raw_entry
from support.registry_fixtures import get_alias_version

import diptych
from diptych.errors import InputError, RefusedError
from diptych.promotion import transitions
from diptych.promotion.approval import AwaitingApprovalError
from diptych.registry.actor import REQUESTER_VARIABLE, act_as
from diptych.registry.model_state import ModelState
from diptych.tracking.client import get_client, get_current_user


def approve_as(user, version):
    with act_as(user):
        return diptych.approve("scans", version, reason="reviewed")


def get_status_tags(version):
    tags = get_client().get_model_version("scans", str(version)).tags
    return {key: value for key, value in tags.items() if not key.startswith("diptych.")}


def test_a_promotion_requires_approval_by_another_user_and_a_rollback_requires_none(registry, command, monkeypatch):
    diptych.promote("scans", 1)
    assert "requires 1 approval." in command("policy", "scans", "--approvals", 1).out
    with monkeypatch.context() as patch:
        patch.setenv(REQUESTER_VARIABLE, "colleague,submitter")
        assert registry.register_and_gate(1, mislabeled_count=0)["passed"]
    assert get_status_tags(2) == {"status": "awaiting approval"}
    assert command("approve", "scans", 2, "--reason", "mine").code == 3
    with pytest.raises(RefusedError, match="is an author"):
        approve_as("Submitter", 2)
    assert "NOT IN FORCE: no approvals" in command("policy", "scans", "--approvals", 0).out
    refusal = command("promote", "scans", 2, "--override", "--reason", "urgent")
    assert (refusal.code, "awaiting approval" in refusal.err, get_alias_version()) == (3, True, 1)

    assert [approve_as("reviewer", 2)["changed"] for _ in range(2)] == [True, False]
    entry = diptych.history("scans")["entries"][-1]
    assert (entry["event"], entry["by"], entry["via"]) == ("approve", "reviewer", get_current_user())
    with pytest.raises(RefusedError, match="has changed from none to 1"):
        diptych.promote("scans", 2, expected_champion=0)
    assert diptych.promote("scans", 2, expected_champion=1)["changed"]
    assert get_status_tags(2) == {"status": "champion", "approved_by": "reviewer"}
    assert get_status_tags(1) == {"status": "former champion"}

    assert diptych.rollback("scans")["version"] == 1
    with pytest.raises(AwaitingApprovalError, match="0 of 1"):
        diptych.promote("scans", 2, override=True, reason="again")
    with act_as("reviewer"):
        result = json.loads(command("policy", "scans", "--approvals", 0, "--json").out)
    assert (result["approvals"], result["changed"], result["pending"]) == (0, True, [])


def test_a_policy_that_is_set_during_a_promotion_applies_to_it(registry, monkeypatch):
    append_transition = transitions.append_transition

    def append_after_concurrent_write(*arguments, **options):
        diptych.policy("scans", approvals=1)
        return append_transition(*arguments, **options)

    monkeypatch.setattr(transitions, "append_transition", append_after_concurrent_write)
    with pytest.raises(AwaitingApprovalError):
        diptych.promote("scans", 1, override=True, reason="first")
    assert get_alias_version() is None


def test_verify_reports_an_unapproved_promotion_and_a_rollback_skips_it(registry):
    diptych.policy("scans", approvals=1)
    registry.register_and_gate(1, mislabeled_count=0, retrained=True)
    transition = {"action": "promote", "from": None, "to": 1, "reason": "", "alias": None, "verdict": None}
    digest = ModelState.read("scans").versions[1].digest
    entry = append_raw_entry("scans", "move", **transition, digest=digest, override=True)
    append_raw_entry("scans", "mirror", move=entry["number"])
    get_client().set_registered_model_alias("scans", "champion", "1")
    skipped_parts = ("runs", "encoders", "data")
    (problem,) = diptych.verify("scans", skip=skipped_parts)["problems"]
    assert "made version 1 the champion, although it had 0 of 1 required approvals" in problem["message"]

    approve_as("reviewer", 2)
    diptych.promote("scans", 2, override=True, reason="replacement")
    result = diptych.verify("scans", skip=skipped_parts)
    assert (result["problems"], result["notes"]) == ([], [problem])
    with pytest.raises(RefusedError, match="in violation of the approval policy"):
        diptych.rollback("scans")


def test_invalid_policy_and_approval_arguments_are_rejected(registry):
    for options in {"approvals": -1}, {"approvals": 50}, {"approvals": True}, {"exempt_reindex": True}:
        with pytest.raises(InputError, match="approvals"):
            diptych.policy("scans", **options)
    with pytest.raises(InputError, match="is a classifier"):
        diptych.policy("scans-classifier", approvals=1)
    with pytest.raises(InputError, match="needs a reason"):
        diptych.approve("scans", 1, reason=" ")
    with pytest.raises(InputError, match="no version 9"):
        approve_as("reviewer", 9)
