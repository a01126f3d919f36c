"""Direct access to the files that MLflow stores for runs and model versions."""

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from diptych.tracking.client import get_client


def open_artifact_repository(artifact_uri: str) -> ArtifactRepository:
    """Return the repository at `artifact_uri`, resolving `mlflow-artifacts:` URIs against the tracking server."""
    return get_artifact_repository(artifact_uri, get_client().tracking_uri)


def list_file_sizes(repository: ArtifactRepository, directory: str | None = None) -> dict[str, int]:
    """Return the size in bytes of every file below `directory`, by its path in the repository."""
    sizes: dict[str, int] = {}
    for item in repository.list_artifacts(directory):
        sizes.update(list_file_sizes(repository, item.path) if item.is_dir else {item.path: item.file_size})
    return sizes
