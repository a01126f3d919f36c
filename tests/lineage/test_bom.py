import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

import diptych
from diptych.lineage.bom import build_ml_bom
from diptych.registry.resolution import resolve_version


def test_bom_conforms_to_cyclonedx_schema(registry, command, tmp_path):
    assert command("audit", "scans/1", "--bom", tmp_path / "bom.json").code == 0
    bom_text = (tmp_path / "bom.json").read_text()
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(bom_text) is None
    assert validator.validate_str(bom_text.replace('"modelCard"', '"card"')) is not None
    bom = json.loads(bom_text)
    component_refs = {component["bom-ref"] for component in bom["components"]}
    (model_dependencies,) = (entry["dependsOn"] for entry in bom["dependencies"] if entry["ref"] == "model")
    assert {"data", "classifier", "encoder:resnet"} <= set(model_dependencies) <= component_refs
    assert bom["metadata"]["component"]["hashes"][0]["content"] == resolve_version("scans/1").digest


def test_bom_has_licenses_considerations_and_the_kubeflow_run(registry):
    audit = diptych.audit("scans/1")
    audit["licenses"] |= {"resnet": "apache-2.0", "siglip": "research only"}
    audit["model_card"] |= {"intended_use": "Teaching", "limits": "Adults"}
    audit["code"]["kubeflow_run"] = "run-1"
    bom = build_ml_bom(audit)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(bom)) is None
    components = {component["bom-ref"]: component for component in bom["components"]}
    assert components["encoder:resnet"]["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    assert components["encoder:siglip"]["licenses"] == [{"license": {"name": "research only"}}]
    assert {"name": "diptych:kubeflow_run", "value": "run-1"} in components["diptych"]["properties"]
    considerations = bom["metadata"]["component"]["modelCard"]["considerations"]
    assert considerations == {"useCases": ["Teaching"], "technicalLimitations": ["Adults"]}


def test_model_card_references_dataset_and_lists_test_metrics(registry):
    audit = diptych.audit("scans/1")
    bom = build_ml_bom(audit)
    model_card = bom["metadata"]["component"]["modelCard"]
    assert model_card["modelParameters"]["datasets"] == [{"ref": "data"}]
    (dataset,) = (component for component in bom["components"] if component["bom-ref"] == "data")
    assert dataset["data"] == [{"type": "dataset"}]
    metrics = model_card["quantitativeAnalysis"]["performanceMetrics"]
    assert {metric["type"]: float(metric["value"]) for metric in metrics} == audit["evaluation"]["metrics"]
    for metric in metrics:
        bounds = [float(metric["confidenceInterval"][key]) for key in ("lowerBound", "upperBound")]
        assert bounds == audit["evaluation"]["intervals"][metric["type"]]
