"""Assembling a version's files and metadata from the outputs of a pipeline run."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.records import SPLITS
from diptych.encoders.specs import FEATURES_FORMAT
from diptych.registry.data_archive import archive_dataset
from diptych.registry.licenses import write_licenses
from diptych.registry.mlflow_pages import annotate_version
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import INDEX_SNAPSHOT_PATH, ModelVersion
from diptych.registry.publishing import publish_version
from diptych.registry.pyfunc import write_mlmodel
from diptych.registry.resolution import get_version
from diptych.registry.run_metadata import capture_pipeline_run_metadata, capture_step_metadata
from diptych.registry.version_metadata import (
    VERSION_METADATA_FORMAT,
    ClassifierReference,
    DatasetMetadata,
    ParentReference,
    RetrievalMetadata,
    VersionMetadata,
)
from diptych.tracking.client import get_client, get_current_user, strip_credentials
from diptych.tracking.provenance import compute_training_code_digest, get_code_provenance
from diptych.utils.files import hash_directory, hash_json

# These sections affect no file of a version, so they are not part of its idempotency key.
_UNKEYED_SECTIONS = {"gate", "cluster"}
_MAX_NAME_LENGTH = 100
_CLASSIFIER_SUFFIX = "-classifier"


@dataclass(frozen=True)
class StepOutput:
    """One step's contribution to a version.

    Args:
        directory: The step's output files. The version records their hashes.
        run_id: The step's MLflow run.
        reused_from: The earlier run that computed the files, if they were reused.
        version_directory: Where the version keeps a copy of the files, if it keeps one.
    """

    directory: Path
    run_id: str
    reused_from: str | None = None
    version_directory: str | None = None


def register_version(
    name: str, *, config: Config, run_id: str, dataset: Dataset, outputs: Mapping[str, StepOutput]
) -> dict[str, Any]:
    """Register the model, index and evidence as one immutable version. Identical content gives the same version.

    Args:
        name: The model.
        config: The settings of the run.
        run_id: The parent MLflow run.
        dataset: The records that the model was trained and tested on.
        outputs: Each step's output, by step name.

    Returns:
        The result of `publish_version`.
    """
    output_hashes = {step: hash_directory(output.directory) for step, output in outputs.items()}
    classifier_reference = _find_registered_classifier(name, output_hashes["classifier"])
    key = hash_json(
        [
            # The validation report measures drift from the current champion, so it varies between identical runs.
            {step: hashes for step, hashes in output_hashes.items() if step != "validate"},
            classifier_reference.model_dump() if classifier_reference else None,
            dataset.digest,
            dataset.source,
            config.model_dump(exclude=_UNKEYED_SECTIONS),
        ]
    )

    def write_files(directory: Path) -> None:
        for output in outputs.values():
            if output.version_directory:
                shutil.copytree(output.directory, directory / output.version_directory)
        encoders = FEATURES_FORMAT.read(outputs["features"].directory)
        write_licenses(directory, encoders["encoders"])
        if config.lineage.bundle_encoders:
            from diptych.encoders.sources import bundle_encoders

            bundle_encoders(encoders["encoders"], directory / "encoders")
        steps = {
            step: capture_step_metadata(outputs[step].run_id, outputs[step].reused_from, hashes)
            for step, hashes in output_hashes.items()
        }
        data = _build_dataset_metadata(dataset, config)
        metadata = RetrievalMetadata(
            name=name,
            **_capture_creation_fields(run_id),
            kind=dataset.kind,
            config=config.model_dump(mode="json"),
            data=data,
            indexed_data=data,
            encoders=encoders,
            classifier=classifier_reference,
            steps=steps,
            metrics=steps["evaluate"].metrics,
            fitting_code=compute_training_code_digest(),
            derived_from=None,
            pipeline_run=capture_pipeline_run_metadata(get_client().get_run(run_id)),
        )
        _write_metadata(directory, metadata)

    return _publish_and_annotate(name, key, run_id, write_files)


def register_reindexed_version(
    parent: ModelVersion,
    *,
    run_id: str,
    dataset: Dataset,
    export: Path,
    config: Config | None = None,
    inherited_records: int | None = None,
) -> dict[str, Any]:
    """Register the parent's weights with another index.

    The version keeps the parent's training evidence, so the gate and `trace` know what the model was fitted on.

    Args:
        parent: The version that provides the weights.
        run_id: The MLflow run that built the index.
        dataset: The records in the new index.
        export: The new index's directory.
        config: The settings that `dataset` was read and is archived with. By default, the parent's.
        inherited_records: If given, `export` is appended to the parent's index, of which this many records remain,
            and none of the parent's files is copied.

    Returns:
        The result of `publish_version`.
    """
    from diptych.data.snapshot import Snapshot

    config = config or parent.config
    inherited_hashes = {
        path: digest
        for path, digest in parent.checksums.items()
        if path.startswith(("model/", "evidence/")) and path != INDEX_SNAPSHOT_PATH
    }
    is_appended = inherited_records is not None
    inherited = parent.digest if is_appended else inherited_hashes
    key = hash_json([inherited, hash_directory(export), dataset.digest, dataset.source, config.data.model_dump()])

    def write_files(directory: Path) -> None:
        if not is_appended:
            parent.download_and_verify()
            for subdirectory in {path.partition("/")[0] for path in parent.checksums} & {
                "model",
                "evidence",
                "encoders",
            }:
                shutil.copytree(parent.base.root / subdirectory, directory / subdirectory)
        shutil.copytree(export, directory / "export")
        Snapshot.from_dataset(dataset).save(directory / INDEX_SNAPSHOT_PATH)
        changes = {
            **_capture_creation_fields(run_id),
            "derived_from": ParentReference(version=parent.number, digest=parent.digest),
            "indexed_data": _build_dataset_metadata(dataset, config),
            "is_appended": is_appended,
            "inherited_records": inherited_records or 0,
            "pipeline_run": capture_pipeline_run_metadata(get_client().get_run(run_id)),
        }
        _write_metadata(directory, parent.retrieval_metadata.model_copy(update=changes))

    return _publish_and_annotate(parent.name, key, run_id, write_files, parent.number if is_appended else None)


def register_classifier(name: str, classifier: Path, run_id: str) -> int:
    """Register the directory `classifier` as the separate model NAME-classifier, and return its version number."""
    classifier_name = get_classifier_name(name)
    output_hashes = hash_directory(classifier)

    def write_files(directory: Path) -> None:
        shutil.copytree(classifier, directory / "model")
        step = capture_step_metadata(run_id, None, output_hashes)
        metadata = VersionMetadata(
            name=classifier_name,
            **_capture_creation_fields(run_id),
            kind="classifier",
            steps={"classifier": step},
            metrics=step.metrics,
        )
        _write_metadata(directory, metadata)

    return _publish_and_annotate(classifier_name, hash_json(output_hashes), run_id, write_files)["version"]


def get_classifier_name(name: str) -> str:
    """Return the name under which the classifier of the model `name` is registered, within 100 characters."""
    max_length = _MAX_NAME_LENGTH - len(_CLASSIFIER_SUFFIX)
    if len(name) > max_length:
        # Truncation alone would give two models with a common prefix the same classifier.
        hash_suffix = f"-{hash_json(name)[:12]}"
        name = name[: max_length - len(hash_suffix)] + hash_suffix
    return name + _CLASSIFIER_SUFFIX


def _publish_and_annotate(
    name: str, key: str, run_id: str, write_files: Callable[[Path], None], appended_to: int | None = None
) -> dict[str, Any]:
    registration = publish_version(name, key, run_id, write_files, appended_to)
    state = ModelState.read(name)
    if registration["version"] not in state.retired:
        annotate_version(state, get_version(state, registration["version"]))
    return registration


def _capture_creation_fields(run_id: str) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "by": get_current_user(),
        "run_id": run_id,
        "code": get_code_provenance(),
    }


def _write_metadata(directory: Path, metadata: VersionMetadata) -> None:
    VERSION_METADATA_FORMAT.write(directory, metadata.model_dump(mode="json"))
    write_mlmodel(directory, metadata)


def _build_dataset_metadata(dataset: Dataset, config: Config) -> DatasetMetadata:
    """Describe `dataset`, and archive it if `lineage.archive` is set."""
    return DatasetMetadata(
        source=strip_credentials(dataset.source),
        settings=config.data.model_dump(mode="json"),
        digest=dataset.digest,
        records=len(dataset.records),
        splits={split: len(dataset.get_split(split)) for split in SPLITS},
        archive=archive_dataset(dataset, config.lineage.archive) if config.lineage.archive else None,
    )


def _find_registered_classifier(name: str, output_hashes: dict[str, str]) -> ClassifierReference | None:
    state = ModelState.read(get_classifier_name(name))
    key = hash_json(output_hashes)
    for event in reversed(state.versions.values()):
        if event.key == key:
            return ClassifierReference(name=state.name, version=event.version, digest=event.digest)
    return None
