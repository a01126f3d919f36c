import pytest

import diptych
from diptych.errors import InputError, IntegrityError
from diptych.tracking.client import get_client


def test_the_error_for_a_missing_champion_suggests_commands(registry, command):
    result = command("search", "scans", "--text", "nodule")
    assert result.code == 2
    assert "scans@challenger" in result.err
    assert "diptych promote scans 1" in result.err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("scan", "Registered models: scans, scans-classifier"),
        ("scans/9", "no version 9"),
        ("scans@best", "It has: challenger"),
        ("scans/1/2", "NAME/VERSION"),
        ("", "NAME/VERSION"),
        ("x' or name != '", "cannot name a model"),
        ("scans-classifier/1", "is a classifier"),
    ],
)
def test_an_invalid_model_reference_raises_input_error(registry, model, message):
    with pytest.raises(InputError, match=message):
        diptych.load(model)


def test_a_version_that_diptych_did_not_register_does_not_load(registry):
    registered = get_client().get_model_version("scans", "1")
    get_client().create_model_version("scans", registered.source, registered.run_id, registered.tags)
    with pytest.raises(IntegrityError, match="not in the log"):
        diptych.load("scans/2")


def test_clean_keeps_the_runs_of_a_model_whose_version_was_deleted(registry, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    get_client().delete_model_version("scans", "1")
    assert diptych.clean(0)["freed"]["runs"] == 0
    assert "the runs of scans are kept" in capsys.readouterr().err
