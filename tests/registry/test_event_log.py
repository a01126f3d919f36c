import json

import pytest
from pydantic import ValidationError
from support.event_logs import append_raw_entry

import diptych
from diptych.errors import InputError, IntegrityError
from diptych.registry.event_log import EventLog, append_event
from diptych.registry.event_migrations import EVENT_FORMAT_VERSION
from diptych.registry.events import WITHDRAWAL_LOG, RetireEvent
from diptych.registry.model_state import ModelState
from diptych.tracking.client import get_client


@pytest.mark.parametrize("reason", ["x" * 2001, "\udcff"], ids=["long", "not Unicode"])
def test_an_overlong_or_undecodable_reason_is_refused(registry, reason):
    with pytest.raises(InputError, match="The reason"):
        diptych.promote("scans", 1, reason=reason)


def test_a_missing_log_is_not_recreated(registry, tiny_config_file):
    get_client().rename_experiment(get_client().get_experiment_by_name("diptych logs").experiment_id, "renamed")
    with pytest.raises(IntegrityError, match="its log is missing"):
        diptych.run(registry.data, name="scans", config=tiny_config_file)


def test_entries_are_stored_under_the_documented_json_keys(registry):
    diptych.promote("scans", 1, override=True, reason="first")
    envelope_keys = {"format", "log", "number", "previous", "id", "at", "by", "event", "hash"}
    keys = {entry["event"]: entry.keys() - envelope_keys for entry in diptych.history("scans")["entries"]}
    content = {"key", "digest", "kind", "classifier", "hashes", "weights", "appended_to"}
    assert keys == {
        "upload": content | {"model_id", "run_id"},
        "register": content | {"version"},
        "verdict": {"version", "champion", "since", "passed", "outcome", "metric", "checks", "figures"}
        | {"data", "reference", "settings", "config_format"},
        "move": {"action", "from", "to", "reason", "alias", "digest", "verdict", "override", "withdrawn_count"},
        "mirror": {"move"},
    }


def test_an_append_to_a_stale_log_is_a_conflict(registry):
    first = EventLog.read("scans")
    second = EventLog.read("scans")
    appended = first.append(RetireEvent(version=1, reason="first"))
    assert second.append(RetireEvent(version=1, reason="second")) is None
    assert EventLog.read("scans").filter_events(RetireEvent) == [appended]


def test_a_format_1_gate_result_is_printed_as_stored_and_supports_no_promotion(registry, command):
    checks = [{"name": "margin", "passed": True, "text": "within the margin"}]
    fields = {"champion": None, "since": 0, "metric": "map", "figures": {}, "data": "digest"}
    current_number = registry.register_and_gate(1, mislabeled_count=0)["entry"]
    entry = append_raw_entry(
        "scans", "verdict", version=2, passed=True, checks=checks, settings={"margin": 0.03}, **fields
    )
    state = ModelState.read("scans")
    result = state.get_gate_results(2)[-1]
    assert (result.outcome, result.checks[0].outcome, result.config.margin) == ("passed", "passed", 0.03)
    assert state.get_current_gate_result(2).number == current_number
    assert json.loads(command("history", "scans", "--json").out)["entries"][-1] == entry


def test_versions_without_a_weights_hash_are_not_duplicates_of_each_other(registry):
    fields = {"key": "key", "digest": "digest", "kind": "report", "classifier": None, "hashes": {}}
    for version in 2, 3:
        append_raw_entry("scans", "register", version=version, **fields)
    assert ModelState.read("scans").find_versions_with_same_weights(2) == set()


def test_an_entry_of_a_later_format_requires_an_upgrade(registry):
    append_raw_entry("scans", "future", entry_format=EVENT_FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="Upgrade Diptych"):
        EventLog.read("scans")


@pytest.mark.parametrize("event", ["retire", "verdict", "unknown"])
def test_an_entry_that_violates_the_schema_is_an_integrity_error(registry, event):
    entry = append_raw_entry("scans", event)
    with pytest.raises(IntegrityError, match=f"entry {entry['number']} is not a valid event"):
        EventLog.read("scans")


def test_an_event_of_the_wrong_log_is_not_written(registry):
    with pytest.raises(ValidationError):
        append_event(WITHDRAWAL_LOG, RetireEvent(version=1, reason=""))
    assert EventLog.read(WITHDRAWAL_LOG).events == []
