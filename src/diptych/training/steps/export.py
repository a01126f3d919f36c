"""The export step: embed every record and build the index."""

from pathlib import Path

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.index import Index
from diptych.retrieval.index_writer import build_index
from diptych.training.result import StepResult


def export_index(
    dataset: Dataset,
    model: Path,
    config: Config,
    output_directory: Path,
    *,
    encoders: Path | None = None,
    previous: Index | None = None,
) -> StepResult:
    """Write the index of all records of `dataset`.

    Args:
        dataset: The records to index.
        model: The train step's output directory.
        config: Supplies the `index` section.
        encoders: A directory of bundled encoders.
        previous: An earlier index of the same model. Embeddings of unchanged records are copied from it.
    """
    embedder = Embedder.load(model, encoders=encoders)
    index_metadata = build_index(output_directory, model, embedder, dataset.records, config.index, previous)
    result = StepResult(params={"dimensions": embedder.dimensions})
    for modality, metadata in index_metadata.items():
        result.params[f"{modality}_method"] = metadata["method"]
        result.metrics[f"{modality}_indexed"] = metadata["records"]
        result.metrics[f"{modality}_index_recall"] = metadata["recall"]
    return result
