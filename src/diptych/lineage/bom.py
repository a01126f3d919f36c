"""Export of an audit as a CycloneDX 1.6 machine-learning bill of materials (ML-BOM)."""

import json
import uuid
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.model_card import (
    ConfidenceInterval,
    Considerations,
    InputOutputMLParameters,
    ModelCard,
    ModelParameters,
    PerformanceMetric,
    QuantitativeAnalysis,
)
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from diptych.evaluation.summary import build_slice_tables
from diptych.lineage.diff import flatten_dict
from diptych.lineage.html_report import ARCHITECTURES

_TRAINING_DATA_REF = "data"
_INDEXED_DATA_REF = "indexed-data"


def build_ml_bom(audit: dict[str, Any]) -> dict[str, Any]:
    """Return the ML-BOM for a result of `diptych.audit`, as a JSON document. A version always gets the same one."""
    model = _build_model_component(audit)
    code = _build_code_component(audit["code"])
    model_inputs = [*_build_input_components(audit), code]
    package_versions = audit["code"]["packages"]
    packages = [
        _build_package_component(name, version) for name, version in package_versions.items() if name != "diptych"
    ]
    bom = Bom(
        serial_number=uuid.uuid5(uuid.NAMESPACE_OID, audit["digest"]),
        metadata=BomMetaData(component=model, timestamp=datetime.fromisoformat(audit["registered"]["at"])),
        components=model_inputs + packages,
    )
    bom.register_dependency(model, model_inputs)
    bom.register_dependency(code, packages)
    document = json.loads(JsonV1Dot6(bom).output_as_string())
    _add_dataset_fields(document)
    return document


def _add_dataset_fields(document: dict[str, Any]) -> None:
    """Add `component.data` and `modelParameters.datasets`, which cyclonedx-python-lib 11 does not implement."""
    document["metadata"]["component"]["modelCard"]["modelParameters"]["datasets"] = [{"ref": _TRAINING_DATA_REF}]
    for component in document["components"]:
        if component["bom-ref"].partition(":")[0] in (_TRAINING_DATA_REF, _INDEXED_DATA_REF):
            component["data"] = [{"type": "dataset"}]


def _build_model_component(audit: dict[str, Any]) -> Component:
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref="model",
        name=audit["name"],
        version=str(audit["version"]),
        hashes=_build_hashes(audit["digest"]),
        components=_build_file_components("file", audit["files"]),
        model_card=_build_model_card(audit),
        properties=_build_properties(audit, ("run_id", "indexed_records", "appended_to", "training_image", "config")),
    )


def _build_model_card(audit: dict[str, Any]) -> ModelCard:
    evaluation = audit["evaluation"]
    metrics = [
        _build_metric(name, "test", value, evaluation["intervals"][name])
        for name, value in evaluation["metrics"].items()
    ]
    metrics += [
        _build_metric(evaluation["headline"], f"test, {table.column}={row.label}", row.value, [row.low, row.high])
        for table in build_slice_tables(evaluation)
        for row in table.rows
    ]
    card = audit["model_card"]
    considerations = Considerations(
        use_cases=filter(None, [card["intended_use"]]), technical_limitations=filter(None, [card["limits"]])
    )
    parameters = ModelParameters(
        task="image-text retrieval",
        model_architecture=ARCHITECTURES[audit["kind"]],
        inputs=[InputOutputMLParameters(format="image"), InputOutputMLParameters(format="text")],
        outputs=[InputOutputMLParameters(format="ranked record ids")],
    )
    return ModelCard(
        model_parameters=parameters,
        quantitative_analysis=QuantitativeAnalysis(performance_metrics=metrics),
        considerations=considerations,
    )


def _build_metric(name: str, slice_name: str, value: float, bounds: list[float | None]) -> PerformanceMetric:
    interval = None if None in bounds else ConfidenceInterval(lower_bound=str(bounds[0]), upper_bound=str(bounds[1]))
    return PerformanceMetric(type=name, value=str(value), slice_=slice_name, confidence_interval=interval)


def _build_input_components(audit: dict[str, Any]) -> list[Component]:
    """Return the datasets, pretrained encoders, vocabulary and classifier that the model was built from."""
    components = [_build_dataset_component(_TRAINING_DATA_REF, audit["data"])]
    if audit["derived_from"]:
        for index, dataset in enumerate(audit["indexed_datasets"]):
            components.append(
                _build_dataset_component(f"{_INDEXED_DATA_REF}:{index}" if index else _INDEXED_DATA_REF, dataset)
            )
    components += [
        _build_encoder_component(role, pin, audit["licenses"][role]) for role, pin in audit["encoders"].items()
    ]
    vocabulary_hashes = _build_hashes(audit["vocabulary"]["digest"])
    components.append(
        Component(type=ComponentType.DATA, bom_ref="vocabulary", name="vocabulary", hashes=vocabulary_hashes)
    )
    if audit["classifier"]:
        components.append(_build_classifier_component(audit["classifier"]))
    return components


def _build_dataset_component(bom_ref: str, dataset: dict[str, Any]) -> Component:
    return Component(
        type=ComponentType.DATA,
        bom_ref=bom_ref,
        name=bom_ref,
        hashes=_build_hashes(dataset["digest"]),
        properties=_build_properties(dataset, ("source", "archive", "records", "splits")),
    )


def _build_encoder_component(role: str, pin: dict[str, Any], license_name: str | None) -> Component:
    component = Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref=f"encoder:{role}",
        name=pin["source"],
        components=_build_file_components(role, pin["files"]),
        licenses=[LicenseFactory().make_from_string(license_name)] if license_name else None,
    )
    if pin["revision"]:  # A local directory has none.
        namespace, _, name = pin["source"].rpartition("/")
        component.version = pin["revision"]
        component.purl = PackageURL(type="huggingface", namespace=namespace, name=name, version=pin["revision"])
    return component


def _build_classifier_component(classifier: dict[str, Any]) -> Component:
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        bom_ref="classifier",
        name=classifier["name"],
        version=str(classifier["version"]),
        hashes=_build_hashes(classifier["digest"]),
    )


def _build_code_component(provenance: dict[str, Any]) -> Component:
    return Component(
        type=ComponentType.APPLICATION,
        bom_ref="diptych",
        name="diptych",
        version=provenance["version"],
        hashes=_build_hashes(provenance["source_digest"]),
        properties=_build_properties(
            provenance, ("commit", "dirty", "image_digest", "kubeflow_run", "python", "machine")
        ),
    )


def _build_package_component(name: str, version: str) -> Component:
    purl = PackageURL(type="pypi", name=name, version=version)
    return Component(type=ComponentType.LIBRARY, bom_ref=str(purl), name=name, version=version, purl=purl)


def _build_file_components(ref_prefix: str, file_hashes: dict[str, str]) -> list[Component]:
    return [
        Component(type=ComponentType.FILE, bom_ref=f"{ref_prefix}:{path}", name=path, hashes=_build_hashes(digest))
        for path, digest in file_hashes.items()
    ]


def _build_hashes(sha256: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=sha256)]


def _build_properties(document: dict[str, Any], keys: Iterable[str]) -> list[Property]:
    """Return a property for each leaf under `keys` that is not None. Values other than strings are encoded as JSON."""
    return [
        Property(name=f"diptych:{name}", value=value if isinstance(value, str) else json.dumps(value))
        for name, value in flatten_dict({key: document.get(key) for key in keys})
        if value is not None
    ]
