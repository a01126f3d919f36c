"""How `withdraw` interprets its subject, and what a withdrawal excludes."""

import pytest
from support.withdrawal_queries import get_excluded_ids, get_group_ids, get_searchable_ids

import diptych
from diptych.errors import InputError
from diptych.registry.pseudonym_secret import claim_group_secret
from diptych.registry.withdrawals import WithdrawalLog


def test_withdrawn_group_is_excluded_from_runs_and_searches_and_blocks_rollback(registry, command, monkeypatch):
    diptych.promote("scans", 1, override=True, reason="first")
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    group = registry.get_first_row("train")["group"]
    group_ids = get_group_ids(registry, group)
    all_ids = get_searchable_ids()
    assert "Retrain" in command("withdraw", group).out
    assert get_excluded_ids(registry) == group_ids <= all_ids
    assert "withdrawn records" in command("rollback", "scans").err
    # A server need not know the group secret.
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "other-secret")
    assert get_searchable_ids() == all_ids - group_ids


def test_record_withdrawal_keeps_other_records_of_group(registry):
    row = next(row for row in registry.rows if len(get_group_ids(registry, row["group"])) > 1)
    assert diptych.withdraw(row["id"])["kind"] == "record"
    assert get_excluded_ids(registry) == {row["id"]}


def test_forced_withdrawal_excludes_future_record_and_group(registry):
    assert diptych.withdraw("future-id", force=True)["versions"] == []
    first_row, second_row, *other_rows = registry.rows
    registry.write_rows([first_row | {"id": "future-id"}, second_row | {"group": "future-id"}, *other_rows])
    assert get_excluded_ids(registry) == {"future-id", second_row["id"]}
    assert b"future-id" not in (registry.home / "mlflow.db").read_bytes()


def test_group_matches_across_unicode_normalization_forms(registry):
    first_row, *other_rows = registry.rows
    registry.write_rows([first_row | {"group": "caf\u00e9"}, *other_rows])
    diptych.withdraw(" cafe\u0301", force=True)
    assert get_excluded_ids(registry) == {first_row["id"]}


def test_group_matches_with_float_suffix(registry):
    first_row, *other_rows = registry.rows
    registry.write_rows([first_row | {"group": "1001.0"}, *other_rows])
    registry.register_and_gate(1)
    assert diptych.withdraw("1001.0")["kind"] == "group"
    assert get_excluded_ids(registry) == {first_row["id"]}


def test_subject_that_is_both_record_id_and_group_requires_kind(registry, command):
    first_row, *other_rows = registry.rows
    subject = next(row["group"] for row in other_rows if row["group"] != first_row["group"])
    registry.write_rows([first_row | {"id": subject}, *other_rows])
    registry.register_and_gate(1)
    assert command("withdraw", subject).code == 2
    assert command("withdraw", subject, "--record").code == 0
    assert get_excluded_ids(registry) == {subject}


def test_record_id_in_several_models_requires_model_name_unless_records_are_copies(registry, command):
    rows = registry.rows
    record = rows[0]
    unrelated_row = next(row for row in rows if row["text"] != record["text"] and row["group"] != record["group"])
    other_rows = [row for row in rows if row not in (record, unrelated_row)]
    registry.write_rows([unrelated_row | {"id": record["id"]}, *other_rows])
    registry.register_and_gate(1, name="other")
    result = command("withdraw", record["id"])
    assert result.code == 2
    assert "--name" in result.err
    assert command("withdraw", record["id"], "--name", "scans").code == 0
    assert record["id"] in get_searchable_ids("other/1") - get_searchable_ids("scans/1")
    assert get_excluded_ids(registry, "other") == get_excluded_ids(registry, "scans") == set()
    assert [usage["name"] for usage in diptych.withdraw(rows[-1]["id"])["versions"]] == ["other", "scans"]


def test_unknown_subject_requires_force(registry, command):
    result = command("withdraw", "mistyped")
    assert result.code == 2
    assert "--force" in result.err
    assert WithdrawalLog.read().log.events == []
    assert command("withdraw", "4455.0", "--force", "--reason", "4455 asked on 2027-03-17").code == 0
    assert diptych.trace("04455")["withdrawn"][0]["reason"] == "[withheld] asked on 2027-03-17"


def test_invalid_subject_is_rejected_and_not_logged(registry, command):
    row = registry.get_first_row("train")
    expected_messages = {
        ("withdraw", row["group"], "--record"): "is a group",
        ("withdraw", row["id"], "--group"): "is a record id",
        ("withdraw", registry.data / row["images"][0]): "is a file",
        ("trace", "images/mistyped.jpg"): "There is no file",
    }
    for arguments, expected_message in expected_messages.items():
        result = command(*arguments)
        assert result.code == 2
        assert expected_message in result.err
    assert not WithdrawalLog.read().log.events


def test_unknown_record_id_is_logged_only_as_keyed_hash(registry):
    diptych.withdraw("P-next", kind="record", force=True)
    assert b"P-next" not in (registry.home / "mlflow.db").read_bytes()
    first_row, second_row, *other_rows = registry.rows
    registry.write_rows([first_row | {"id": "P-next"}, second_row | {"group": "P-next"}, *other_rows])
    assert get_excluded_ids(registry) == {"P-next"}


def test_trace_and_withdraw_reject_empty_registry(empty_home):
    for function in (diptych.trace, diptych.withdraw):
        with pytest.raises(InputError, match="No model is registered"):
            function("patient-1")


def test_registry_accepts_only_one_group_secret(registry, monkeypatch, tiny_config_file):
    group = registry.get_first_row("train")["group"]
    with monkeypatch.context() as patch:
        patch.setenv("DIPTYCH_GROUP_SECRET", "other-secret")
        with pytest.raises(InputError, match="another secret"):
            diptych.run(registry.data, name="trial", config=tiny_config_file)
        assert "groups were not checked" in diptych.verify("scans/1")["notes"][0]["message"]
    # After a lost secret is replaced, earlier versions are matched by their record ids.
    registry.execute_sql("DELETE FROM experiment_tags WHERE key = 'diptych.group_secret'")
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "replacement-secret")
    claim_group_secret()
    registry.write_rows(registry.rows[:-1])
    registry.register_and_gate(1)
    assert [usage["version"] for usage in diptych.withdraw(group)["versions"]] == [1, 2]
    assert get_group_ids(registry, group).isdisjoint(get_searchable_ids("scans/1"))


def test_embed_does_not_read_images_of_withdrawn_record(registry, tmp_path):
    row = registry.get_first_row("test")
    diptych.withdraw(row["id"])
    (registry.data / row["images"][0]).unlink()
    result = diptych.embed("scans/1", registry.data, tmp_path / "vectors")
    assert result["withdrawn"] == 1
    assert result["images"] == len(registry.rows) - 1


def test_serial_group_number_with_unrelated_records_in_two_models_requires_model_name(registry, command):
    rows = registry.rows
    group = rows[0]["group"]
    other_rows = [row for row in rows if row["group"] != group]
    registry.write_rows([other_rows[0] | {"group": group}, *other_rows[2:]])
    registry.register_and_gate(1, name="other")
    result = command("withdraw", group)
    assert (result.code, "--name" in result.err) == (2, True)
    assert command("withdraw", group, "--name", "scans").code == 0
    assert other_rows[0]["id"] in get_searchable_ids("other/1")
