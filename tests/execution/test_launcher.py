import diptych
from diptych.tracking.client import get_client


def test_pipeline_completes_with_two_processes_and_two_shards(home, procedure_data, tiny_config_file, monkeypatch):
    monkeypatch.delenv("DIPTYCH_CACHE")
    overrides = ["cluster.processes=2", "cluster.feature_shards=2", "classifier.folds=1", "train.epochs=2"]
    summary = diptych.run(procedure_data, name="distributed", config=tiny_config_file, overrides=overrides)
    steps = {step["name"]: get_client().get_run(step["run_id"]) for step in summary["steps"]}
    assert {"features-shard-0", "features-shard-1"} < steps.keys()
    features = steps["features"].data.metrics
    assert features["encoded"] == 0 < features["cache_hits"]
    assert (steps["train"].data.params["ranks"], steps["train"].data.metrics["epochs"]) == ("2", 2)
    assert len(diptych.load("distributed/1").search(text=["Chop the onion."], k=3)["results"]) == 3
