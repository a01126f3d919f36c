import json
import shutil

import pytest
from support.withdrawal_queries import get_group_ids, get_searchable_ids

import diptych
from diptych.errors import InputError
from diptych.registry.event_log import EventLog
from diptych.registry.resolution import resolve_version


def test_trace_finds_versions_and_production_periods_by_id_group_or_image(registry, command, tmp_path):
    traced_row = registry.get_first_row("train")
    diptych.promote("scans", 1, override=True, reason="first")
    registry.register_and_gate(1, name="other")
    registry.write_rows([row for row in registry.rows if row["group"] != traced_row["group"]])
    registry.register_and_gate(1)
    diptych.promote("scans", 2, override=True, reason="second")
    start_time, end_time = (promotion["at"] for promotion in diptych.history("scans")["promotions"])
    image_copy = shutil.copy(registry.data / traced_row["images"][0], tmp_path / "renamed.png")
    for subject in (traced_row["id"], traced_row["group"], image_copy):
        other_usage, scans_usage = json.loads(command("trace", subject, "--json").out)["versions"]
        assert (other_usage["name"], other_usage["production"]) == ("other", [])
        assert scans_usage["version"] == 1
        assert scans_usage["roles"] == ["trained", "indexed"]
        assert scans_usage["classifier"] == "scans-classifier/1"
        assert scans_usage["production"] == [{"from": start_time, "until": end_time}]
    assert "scans/2 (champion): tested, indexed" in command("trace", registry.get_first_row("test")["id"]).out
    assert diptych.trace("x" * 500)["versions"] == []


def test_trace_reports_unsearchable_versions(registry, monkeypatch):
    registry.write_rows(registry.rows[:-1])
    registry.register_and_gate(1)
    shutil.rmtree(resolve_version("scans/1").download_and_verify())
    result = diptych.trace(registry.rows[0]["id"])
    assert [usage["version"] for usage in result["versions"]] == [2]
    assert "scans/1" in result["unsearched"][0]
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "another")
    for function in (diptych.trace, diptych.withdraw):
        with pytest.raises(InputError, match="another secret"):
            function(registry.rows[0]["group"])


def test_trace_finds_group_in_versions_without_group_column(registry, command):
    group = registry.get_first_row("train")["group"]
    group_ids = get_group_ids(registry, group)
    reused_id = min(group_ids)
    rows = [row | {"group": None} for row in registry.rows]
    registry.write_rows(rows)
    registry.register_and_gate(1)
    registry.register_and_gate(1, name="copy")
    # The model "unrelated" uses one of the group's ids for a different record.
    other_rows = [row for row in rows if row["id"] not in group_ids]
    unrelated_row = next(row for row in other_rows if row["split"] == "train")
    registry.write_rows([unrelated_row | {"id": reused_id}, *(row for row in other_rows if row != unrelated_row)])
    registry.register_and_gate(1, name="unrelated")

    result = diptych.trace(group)
    traced_versions = [(usage["name"], usage["version"]) for usage in result["versions"]]
    assert traced_versions == [("copy", 1), ("scans", 1), ("scans", 2)]
    assert "scans has versions with records that have no group" in result["unsearched"][0]

    diptych.withdraw(group, reason=f"{group} asked")
    assert group_ids.isdisjoint(get_searchable_ids("copy/1"))
    assert reused_id in get_searchable_ids("unrelated/1")
    assert "[withheld] asked" in command("trace", reused_id).out.partition("WITHDRAWN")[2]
    assert diptych.trace(unrelated_row["id"])["withdrawn"] == []


@pytest.mark.parametrize("table", ["logged_models", "logged_model_tags"])
def test_trace_does_not_omit_model_with_corrupted_log(registry, table):
    registry.execute_sql(f"DELETE FROM {table} WHERE model_id = ?", EventLog.read("scans").logged_model_id)
    result = diptych.trace(registry.rows[0]["id"])
    assert "scans" in " ".join([*result["unsearched"], *(usage["name"] for usage in result["versions"])])
