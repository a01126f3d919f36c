"""Retrain a version from its metadata, and compare the outputs with the recorded hashes."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

from diptych.config import Config
from diptych.config.data import DataConfig
from diptych.config.loading import resolve_config
from diptych.data.dataset import Dataset, serialize_record
from diptych.encoders.sources import use_bundled_encoders
from diptych.orchestration.local import run_pipeline
from diptych.orchestration.run_summary import RunSummary
from diptych.registry.data_archive import recover_dataset
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import require_retrieval_version, resolve_version
from diptych.registry.run_metadata import find_differing_keys
from diptych.text.lexicon import Lexicon
from diptych.tracking.client import get_client
from diptych.tracking.pipeline_runs import PipelineRunContext
from diptych.tracking.provenance import get_code_provenance
from diptych.tracking.step_cache import OUTPUT_DIRECTORY
from diptych.utils.files import hash_directory


def reproduce(model: str) -> dict[str, Any]:
    """Rerun the training of the version `model`. No step is reused, and nothing is registered.

    Returns:
        `identical`, whether the data and every output file match; `differences`, if they do not; `changed_metrics`;
        `context`, the changes in code and environment since the original run; `notes`; `name`, `version` and `run_id`.
    """
    version = require_retrieval_version(resolve_version(model))
    metadata = version.retrieval_metadata
    dataset = recover_dataset(version)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        use_bundled_encoders(metadata.encoder_pins, version.fetch_model_directory().parent / "encoders"),
    ):
        config = _build_pinned_config(version, lexicon_path=Path(temporary_directory, "lexicon.txt"))
        run_context = PipelineRunContext(uuid.uuid4().hex, version.name, config)
        summary = run_pipeline(run_context, _convert_to_dataframe(dataset), reproduce_only=True)
    get_client().set_tag(summary["run_id"], "reproduces", str(version))

    differences = _list_differences(version, summary)
    environment_changes = _list_provenance_changes(metadata.code, get_code_provenance())
    changed_metrics = {
        name: {"recorded": metadata.metrics.get(name), "reproduced": value}
        for name, value in summary["metrics"].items()
        if value != metadata.metrics.get(name)
    }
    notes = []
    if metadata.derived_from:
        notes.append(
            f"This reproduces the training of version {metadata.derived_from.version}. "
            "The index that `reindex` built for it was not rebuilt."
        )
    return {
        "name": version.name,
        "version": version.number,
        "run_id": summary["run_id"],
        "identical": not differences,
        "differences": differences + environment_changes if differences else [],
        "changed_metrics": changed_metrics,
        "context": environment_changes,
        "notes": notes,
    }


def _build_pinned_config(version: ModelVersion, lexicon_path: Path) -> Config:
    """Return the version's config with its encoder revisions, and with its lexicon written to `lexicon_path`."""
    metadata = version.retrieval_metadata
    overrides = {
        f"encoders.{role}": f"{pin['source']}@{pin['revision']}"
        for role, pin in metadata.encoder_pins.items()
        if pin["revision"]
    }
    if metadata.config["vocabulary"]["lexicon"]:
        # The original file may have changed, and the version stores the names that were read from it.
        lexicon_path.write_text("\n".join(Lexicon.load(version.fetch_model_directory()).names), encoding="utf-8")
        overrides["vocabulary.lexicon"] = str(lexicon_path)
    config = resolve_config(file=metadata.config, overrides=overrides)
    # The recovered records are already mapped, filtered and split.
    return config.model_copy(
        update={"data": DataConfig.for_stored_records(metadata.kind, metadata.data.config.metadata)}
    )


def _list_differences(version: ModelVersion, summary: RunSummary) -> list[str]:
    metadata = version.retrieval_metadata
    differences = []
    if summary["data"]["digest"] != metadata.data.digest:
        differences.append(
            f"data: recorded {metadata.data.records} records, current {summary['data']['records']}. "
            "Withdrawn records are excluded, so the weights cannot be reproduced"
        )
    for step in summary["steps"]:
        name = step["name"]
        # The validation report includes drift from the current champion, so it is expected to change.
        if name in metadata.steps and name != "validate":
            changed_paths = find_differing_keys(metadata.steps[name].outputs, _hash_step_output(step["run_id"]))
            differences += [f"{name}: {path} differs" for path in changed_paths]
    return differences


def _hash_step_output(run_id: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        return hash_directory(Path(get_client().download_artifacts(run_id, OUTPUT_DIRECTORY, directory)))


def _list_provenance_changes(recorded: dict[str, Any], current: dict[str, Any]) -> list[str]:
    # Each package's version becomes a top-level key.
    recorded = {**recorded["packages"], **recorded, "packages": None, "kubeflow_run": None}
    current = {**current["packages"], **current, "packages": None}
    return [
        f"{key}: recorded {recorded.get(key)}, current {current.get(key)}"
        for key in find_differing_keys(recorded, current)
    ]


def _convert_to_dataframe(dataset: Dataset) -> Any:
    """Return one row per record. Rows reference the images' existing locations, so no image is copied."""
    import pandas as pd

    rows = [serialize_record(record, [image.location for image in record.images]) for record in dataset.records]
    return pd.DataFrame(rows)
