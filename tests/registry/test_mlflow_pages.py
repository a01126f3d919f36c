import json

import mlflow.pyfunc

import diptych
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import get_client


def test_versions_have_a_description_and_distinct_status_tags(registry):
    card = {"model_card.intended_use": "Triage of ![scans](x) <b>only</b>"}
    assert registry.register_and_gate(1, mislabeled_count=0, **card)["passed"]
    for seed in 2, 3:
        registry.register_and_gate(seed, mislabeled_count=0, **{"gate.min_records": 1000})
    registry.register_and_gate(4, mislabeled_count=9, **{"gate.floors": {"map": 1}})
    diptych.promote("scans", 3, override=True, reason="needed")
    diptych.retire("scans", 1)
    versions = [get_client().get_model_version("scans", str(number)) for number in range(1, 6)]
    assert [version.tags["status"] for version in versions] == [
        "retired",
        "passed",
        "champion",
        "inconclusive",
        "failed",
    ]
    assert [int(version.version) for version in versions if "override" in version.tags] == [3]
    assert r"Intended use: Triage of \!\[scans\](x) &lt;b&gt;only&lt;/b&gt;" in versions[1].description
    assert f"map {resolve_version('scans/1').served_metrics['map']:.3f} on" in versions[0].description


def test_a_logged_model_has_its_metrics_params_run_and_a_valid_input_example(registry):
    client = get_client()
    for model, metric_step in ("scans/1", "evaluate"), ("scans-classifier/1", "classifier"):
        version = resolve_version(model)
        entries = diptych.history(version.name)["entries"]
        logged_model = client.get_logged_model(entries[0]["model_id"])
        metrics = {metric.key: metric.value for metric in logged_model.metrics}
        assert metrics
        assert metrics.items() <= version.metadata.steps[metric_step].metrics.items()
        assert logged_model.params["version"] == "1"
        assert json.loads(logged_model.tags["mlflow.modelVersions"]) == [{"name": version.name, "version": 1}]
        (output,) = client.get_run(logged_model.source_run_id).outputs.model_outputs
        assert output.model_id == logged_model.model_id

        pyfunc_model = mlflow.pyfunc.load_model(str(version.root))
        assert len(pyfunc_model.predict(pyfunc_model.input_example)) == 1
        serving_input = json.loads(pyfunc_model.metadata.get_serving_input(str(version.root)))
        assert serving_input == {"dataframe_records": pyfunc_model.input_example}
