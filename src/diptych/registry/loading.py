"""Loading a registered version for search."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_serving_version, require_retrieval_version, resolve_version_number
from diptych.registry.withdrawals import WithdrawalCache

if TYPE_CHECKING:
    from diptych.retrieval.embedder import Embedder
    from diptych.retrieval.retriever import Retriever


def load(model: str) -> "Retriever":
    """Load a registered retrieval model.

    Args:
        model: NAME for the champion, NAME@alias or NAME/VERSION.

    Raises:
        InputError: `model` names no retrieval version.
        IntegrityError: The log or a file differs from what was registered.
    """
    return build_retriever(get_serving_version(*resolve_version_number(model)))


def build_retriever(version: ModelVersion, get_excluded_ids: Callable[[], set[str]] | None = None) -> "Retriever":
    """Verify and load `version`. Searches omit the result of `get_excluded_ids`: by default, the withdrawn records."""
    from diptych.retrieval.retriever import IndexSegment, Retriever

    directories = require_retrieval_version(version).index_directories
    datasets = [segment.retrieval_metadata.indexed_data for segment in (*version.parents, version)]
    first_segment, *appended_segments = (
        IndexSegment(directory, dataset.source, dataset.config)
        for directory, dataset in zip(directories, datasets, strict=True)
    )
    return Retriever(
        version.base.root / "model",
        first_segment.directory,
        name=version.name,
        version=version.number,
        dataset_source=first_segment.dataset_source,
        data_config=first_segment.data_config,
        encoders=version.encoders_directory,
        get_excluded_ids=get_excluded_ids or WithdrawalCache(version.name, lambda: version.index_snapshot),
        get_snapshot=lambda: version.snapshot,
        appended_segments=appended_segments,
    )


def load_embedder(version: ModelVersion) -> "Embedder":
    """Verify and load a version's model without its index. It uses the feature cache."""
    from diptych.retrieval.embedder import Embedder

    return Embedder.load(version.fetch_model_directory(), encoders=version.encoders_directory)
