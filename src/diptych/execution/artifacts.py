"""KFP artifacts: a local directory, and the metadata that one step passes to the next."""

import functools
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from diptych.errors import DiptychError
from diptych.execution.pod import is_kubeflow_pod
from diptych.execution.staging import copy_directory, get_staging_location

if TYPE_CHECKING:
    from diptych.data.dataset import Dataset


class Artifact(Protocol):
    """The part of `kfp.dsl.Artifact` that steps use.

    `metadata` holds only strings and booleans: KFP converts ints to floats, and rejects NaN. Its keys are:

    - `digest`: the hash of the content. The validation report has none.
    - `kind`: the model kind, on the dataset only.
    - `staged_at`: where the files are, on the dataset of a Kubeflow run only.
    - `run_id`: the MLflow run of the step that produced the artifact. The dataset has none.
    - `reused_from`: the earlier run that computed the content, only if it was reused.
    - each of the producing step's `StepSpec.metadata_params`.
    """

    path: str
    metadata: dict[str, Any]


@dataclass
class LocalArtifact:
    """An artifact that passes between steps of one task, unknown to KFP."""

    path: str
    metadata: dict[str, Any] = field(default_factory=dict)


def create_artifact_directory(artifact: Artifact) -> Path:
    """Create the artifact's directory, and return it."""
    directory = Path(artifact.path)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def save_dataset(dataset: "Dataset", artifact: Artifact, job_id: str) -> None:
    """Write `dataset` to `artifact`. On Kubeflow, stage the files instead, and record their location in `artifact`."""
    directory = create_artifact_directory(artifact)
    if not (is_kubeflow_pod() and os.environ.get("DIPTYCH_CACHE")):
        dataset.save(directory)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset.save(Path(temporary_directory))
        artifact.metadata["staged_at"] = copy_directory(temporary_directory, f"{get_staging_location(job_id)}/dataset")


def fetch_dataset(artifact: Artifact) -> str:
    """Return the local directory of a dataset artifact, after downloading its files if they are staged."""
    directory = create_artifact_directory(artifact)
    if "staged_at" in artifact.metadata and not any(directory.iterdir()):
        copy_directory(artifact.metadata["staged_at"], artifact.path)
        if not any(directory.iterdir()):
            raise DiptychError(
                "The staged records were deleted when this run ended. Submit a new run, which reuses finished steps."
            )
    return artifact.path


@functools.lru_cache(maxsize=1)
def load_dataset(path: str) -> "Dataset":
    """Load a dataset directory. The result is cached, so steps that share a process read it once."""
    from diptych.data.dataset import Dataset

    return Dataset.load(Path(path))
