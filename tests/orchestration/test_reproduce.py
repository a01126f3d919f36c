import json
import shutil

from support.pipeline_runs import CACHEABLE_STEPS, list_reused_steps

import diptych
from diptych.tracking.client import get_client


def test_reproduction_is_identical_and_clean_keeps_referenced_outputs(first_run, rerun_pipeline, home):
    result = diptych.reproduce("scans")
    assert (result["identical"], result["differences"], result["changed_metrics"]) == (True, [], {})
    assert len(get_client().search_model_versions("name = 'scans'")) == 1

    source_run_ids = {step["reused_from"] for step in rerun_pipeline()["steps"] if step["reused"]}
    assert source_run_ids == {step["run_id"] for step in first_run.summary["steps"] if step["name"] in CACHEABLE_STEPS}

    assert diptych.clean()["bytes"] == 0
    freed = diptych.clean(0)["freed"]
    assert freed["cache"] > 0 and freed["runs"] > 0
    remaining_run_ids = {path.parents[1].name for path in home.glob("artifacts/*/artifacts/output")}
    assert remaining_run_ids == {step["run_id"] for step in first_run.summary["steps"][:7]}
    assert diptych.verify("scans")["problems"] == []
    assert list_reused_steps(rerun_pipeline()) == CACHEABLE_STEPS


def test_reproduction_uses_the_versions_lexicon_and_encoders(home, procedure_data, tiny_config, tmp_path):
    rows = map(json.loads, (procedure_data / "manifest.jsonl").read_bytes().splitlines())
    lexicon = tmp_path / "names.txt"
    lexicon.write_text("\n".join(name for row in rows for name in row["ingredients"]))
    resnet = shutil.copytree(tiny_config.encoders.resnet, tmp_path / "resnet")
    overrides = {"vocabulary.lexicon": str(lexicon), "encoders.resnet": str(resnet), "lineage.bundle_encoders": True}
    diptych.run(procedure_data, name="recipes", config=tiny_config, overrides=overrides | {"train.epochs": 1})
    diptych.reindex("recipes/1", procedure_data)
    lexicon.unlink()
    shutil.rmtree(resnet)
    result = diptych.reproduce("recipes/2")
    assert (result["identical"], result["differences"]) == (True, [])
    assert "the training of version 1" in result["notes"][0]


def test_reproduction_lists_differences(first_run, rerun_pipeline):
    diptych.withdraw(first_run.records[0]["group"])
    result = diptych.reproduce("scans/1")
    assert not result["identical"]
    assert result["differences"][0].startswith("data: recorded 260 records, current 259. Withdrawn records")
    assert any(difference.startswith("train: ") for difference in result["differences"])
