import pytest

import diptych
from diptych.config import Config
from diptych.config.loading import resolve_config
from diptych.data.sample import write_report_sample
from diptych.errors import InputError
from diptych.orchestration import tuning
from diptych.tracking.client import get_client
from diptych.training.search_space import build_search_space


def test_trials_are_nested_runs_without_the_test_split_or_a_version(home, tiny_config_file, tmp_path, monkeypatch):
    calls = []
    run_step = tuning._run_step

    def record_step(name, dataset, *arguments):
        calls.append((name, {record.split for record in dataset.records}))
        return run_step(name, dataset, *arguments)

    monkeypatch.setattr(tuning, "_run_step", record_step)
    data = write_report_sample(tmp_path / "scans", records=60, size=48)
    result = diptych.tune(data, trials=3, config=tiny_config_file, overrides=["train.epochs=2"])

    assert calls == [(name, {"train", "val"}) for name in ("vocabulary", "features", "classifier", *["train"] * 3)]
    varied_keys = {"report.centre_weight", "report.alpha"}
    assert [set(trial["params"]) for trial in result["trials"]] == [set(), varied_keys, varied_keys]
    assert result["best_score"] == max(trial["score"] for trial in result["trials"])
    best_params = result["trials"][result["best_trial"]]["params"]
    expected_config = resolve_config(file=tiny_config_file, overrides={"train.epochs": 2, **best_params})
    assert resolve_config(file=result["best_config"]) == expected_config
    for trial in result["trials"]:
        run = get_client().get_run(trial["run_id"])
        assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", result["run_id"])
        assert run.data.metrics["val_model"] == trial["score"]
        assert float(run.data.params["alpha"]) == trial["params"].get("report.alpha", 1)
    assert get_client().search_registered_models() == []


def test_search_space_has_only_the_unset_keys_of_the_trained_model():
    fixed_config = resolve_config(overrides=["train.dropout=0", "procedure.width=8"])
    expected_keys = {"train.learning_rate", "train.batch_size", "procedure.layers", "procedure.sigma"}
    assert build_search_space(Config(), "procedure", fixed_config).keys() == expected_keys
    tuned_keys = build_search_space(resolve_config("tuned"), "procedure", fixed_config).keys()
    assert tuned_keys == expected_keys | {"tuning.learning_rate"}


def test_fewer_than_two_trials_are_rejected():
    with pytest.raises(InputError, match="trials must be at least 2"):
        diptych.tune("scans", trials=1)
