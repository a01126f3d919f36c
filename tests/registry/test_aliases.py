import pytest
from mlflow import MlflowClient
from sqlalchemy import Engine, event
from support.registry_fixtures import get_alias_version

import diptych
from diptych.registry import aliases
from diptych.registry.registration import register_version
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import get_client


def test_a_concurrent_promotion_before_the_alias_update_leaves_the_alias_consistent(registry, monkeypatch):
    registry.register_and_gate(1, mislabeled_count=0)
    set_alias = MlflowClient.set_registered_model_alias

    def inject_concurrent_promotion(*args):
        monkeypatch.setattr(MlflowClient, "set_registered_model_alias", set_alias)
        diptych.promote("scans", 1, override=True, reason="concurrent")
        set_alias(*args)

    monkeypatch.setattr(aliases, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", inject_concurrent_promotion)
    diptych.promote("scans", 2)
    assert get_alias_version() == diptych.history("scans")["champion"] == 1


def test_a_crash_before_the_alias_update_is_reconciled_later(registry, monkeypatch, capsys):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    registry.register_and_gate(2, mislabeled_count=0)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(MlflowClient, "set_registered_model_alias", None)
        diptych.promote("scans", 3)
    assert (resolve_version("scans").number, get_alias_version()) == (3, 2)
    assert "outside Diptych" not in capsys.readouterr().err
    monkeypatch.setattr(aliases, "_GRACE_SECONDS", 0)
    registry.register_and_gate(3)
    assert get_alias_version() == 3


def test_alias_drift_is_reported_and_repaired_only_on_request(registry, command, capsys):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    get_client().set_registered_model_alias("scans", "champion", "1")
    assert resolve_version("scans").number == resolve_version("scans@champion").number == 2
    assert "moved to version 1 outside Diptych" in capsys.readouterr().err
    registry.register_and_gate(2, mislabeled_count=0)
    assert [command(*args).code for args in (("promote", "scans", 3), ("rollback", "scans"))] == [3, 3]
    assert get_alias_version() == 1
    repaired = command("promote", "scans", 2, "--repair-alias")
    assert (repaired.code, get_alias_version()) == (0, 2) and "the alias was moved back" in repaired.out
    assert "the alias agrees" in command("promote", "scans", 2).out
    assert "moved the alias from 1 back to 2" in command("history", "scans").out


def test_retiring_preserves_alias_drift(registry, command):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    get_client().set_registered_model_alias("scans", "champion", "1")
    assert "outside Diptych" in command("retire", "scans", 1).err
    assert (command("retire", "scans", 2, "--vacate").code, get_alias_version()) == (3, 1)


def test_a_conflicting_alias_insert_is_retried(registry):
    concurrent_versions = [1]

    def inject_concurrent_write(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO registered_model_aliases") and concurrent_versions:
            get_client().set_registered_model_alias("scans", "challenger", concurrent_versions.pop())

    get_client().delete_registered_model_alias("scans", "challenger")
    event.listen(Engine, "before_cursor_execute", inject_concurrent_write)
    try:
        register_version("scans", **registry.build_register_kwargs(seed=1))
    finally:
        event.remove(Engine, "before_cursor_execute", inject_concurrent_write)
    assert not concurrent_versions
    assert resolve_version("scans@challenger").number == 2
