"""Embed or evaluate a dataset with a registered model."""

from collections.abc import Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from diptych.data.dataset import Dataset
from diptych.data.leakage import filter_held_out_records
from diptych.data.records import MODALITIES, Modality, Record
from diptych.errors import InputError
from diptych.evaluation.evaluator import score_records, summarize_evaluation
from diptych.registry.datasets import DataOverrides, read_external_dataset
from diptych.registry.evaluations import record_evaluation
from diptych.registry.loading import load_embedder
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import (
    get_serving_version,
    require_retrieval_version,
    resolve_version,
    resolve_version_number,
)
from diptych.retrieval.index import filter_by_modality, filter_paired_records, iter_chunks
from diptych.retrieval.index_writer import build_embedding_table, write_tables
from diptych.utils.files import write_atomically

if TYPE_CHECKING:
    from diptych.retrieval.embedder import Embedder


class HeldOutRecords(NamedTuple):
    """The scorable records of `split`, or of the whole dataset if that is None, and the counts of the others."""

    records: list[Record]
    split: str | None
    fitted_count: int
    unpaired_count: int


def embed(model: str, data: Any, out: str | PathLike[str], *, reading: DataOverrides = None) -> dict[str, Any]:
    """Write images.parquet and texts.parquet to the directory `out`, with one row per record that has the modality.

    The columns are `id`, `embedding` and, if `data.metadata` lists any, the struct `metadata`. The files' key-value
    metadata names the version: `diptych.name`, `diptych.version` and `diptych.digest`.

    Args:
        reading: Overrides of the `data` config with which the version was trained.

    Returns:
        The row counts `images` and `texts`, the embedding `dimensions`, and the count of `withdrawn` records excluded.
    """
    version = require_retrieval_version(get_serving_version(*resolve_version_number(model)))
    output_directory = Path(out).expanduser().resolve()
    dataset, withdrawn_count = read_external_dataset(version, data, reading)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the output directory {output_directory}: {error.strerror}. Choose another path."
        ) from None
    embedder = load_embedder(version)
    metadata_type = pa.infer_type([record.metadata for record in dataset.records])
    row_counts: dict[str, int] = {}
    # Both files are renamed into place at the end, so that a failure cannot leave one new and one old.
    with ExitStack() as stack:
        for modality in MODALITIES:
            records = filter_by_modality(modality, dataset.records)
            row_counts[modality] = len(records)
            tables = _iter_embedding_tables(version, embedder, modality, records, metadata_type)
            write_tables(stack.enter_context(write_atomically(output_directory / f"{modality}.parquet")), tables)
    return {
        "name": version.name,
        "version": version.number,
        "digest": version.digest,
        **row_counts,
        "out": str(output_directory),
        "dimensions": embedder.dimensions,
        "withdrawn": withdrawn_count,
    }


def evaluate(model: str, data: Any, *, reading: DataOverrides = None) -> dict[str, Any]:
    """Evaluate `model` on the test split of `data`, or on all of `data` if it declares no test split.

    Records that the model was fitted on, that lack a modality or that are withdrawn are excluded.

    Args:
        reading: Overrides of the `data` config with which the version was trained.

    Returns:
        The `metrics` with their confidence `intervals`, the same for each metadata value in `slices[COLUMN][VALUE]`,
        and in `left_out` the counts of excluded records. `run_id` is the MLflow run that records the evaluation.

    Raises:
        InputError: Fewer than two records remain.
    """
    version = require_retrieval_version(resolve_version(model))
    dataset, withdrawn_count = read_external_dataset(version, data, reading)
    records, split, fitted_count, unpaired_count = select_held_out_records(version, dataset)
    embedder = load_embedder(version)
    summary = {
        "name": version.name,
        "version": version.number,
        "kind": embedder.kind,
        "baseline": embedder.baseline_name,
        "split": split,
        "left_out": {"fitted_on": fitted_count, "one_sided": unpaired_count, "withdrawn": withdrawn_count},
        **summarize_evaluation(score_records(embedder, records), version.config.evaluate.resamples),
    }
    return summary | {"run_id": record_evaluation(version, Dataset(records, dataset.kind, dataset.source), summary)}


def select_held_out_records(version: ModelVersion, dataset: Dataset) -> HeldOutRecords:
    """Return the pairs of `dataset` on which `version` can be scored. Raises InputError if there are fewer than two."""
    split = "test" if dataset.declares_splits and dataset.get_split("test") else None
    split_records = dataset.get_split(split) if split else dataset.records
    paired_records = filter_paired_records(split_records)
    records = filter_held_out_records(paired_records, version.snapshot)
    fitted_count = len(paired_records) - len(records)
    unpaired_count = len(split_records) - len(paired_records)
    if len(records) < 2:
        raise InputError(
            f"Too few records to evaluate: of {len(split_records):,} records, {version} was fitted on "
            f"{fitted_count:,} (by group or content), and {unpaired_count:,} lack text or images. "
            "Pass at least two held-out pairs."
        )
    return HeldOutRecords(records, split, fitted_count, unpaired_count)


def _iter_embedding_tables(
    version: ModelVersion, embedder: "Embedder", modality: Modality, records: list[Record], metadata_type: pa.DataType
) -> Iterator[pa.Table]:
    """Yield one table per chunk of `records`. All have `metadata_type`, which a chunk's values need not determine."""
    provenance = {
        "diptych.name": version.name,
        "diptych.version": str(version.number),
        "diptych.digest": version.digest,
    }
    for _, chunk in iter_chunks(records):
        table = build_embedding_table(chunk, embedder.encode(modality, chunk).vectors)
        if metadata_type.num_fields:
            table = table.append_column("metadata", pa.array([record.metadata for record in chunk], metadata_type))
        yield table.replace_schema_metadata(table.schema.metadata | provenance)
