"""Error analysis of a registered model, by record id."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from diptych.data.leakage import filter_held_out_records
from diptych.data.records import MODALITIES, Record
from diptych.errors import InputError
from diptych.evaluation.error_analysis import count_label_confusions, count_wins_and_losses, find_worst_queries
from diptych.evaluation.evaluator import RetrievalEvaluator, score_indexed_records, score_records
from diptych.evaluation.label_errors import SuspectLabel, find_suspect_labels
from diptych.evaluation.relevance import Relevance
from diptych.orchestration.batch_inference import select_held_out_records
from diptych.registry.datasets import DataOverrides, read_external_dataset
from diptych.registry.loading import load_embedder
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version, require_retrieval_version, resolve_version_number
from diptych.registry.withdrawals import WithdrawalLog
from diptych.retrieval.index import filter_paired_records, iter_chunks

if TYPE_CHECKING:
    from diptych.retrieval.embedder import Embedder


def inspect(model: str, data: Any = None, *, count: int = 20, reading: DataOverrides = None) -> dict[str, Any]:
    """Find where `model` fails, and which labels are probably wrong.

    Args:
        data: Its queries are the records that `evaluate` scores, and the labels of all its pairs are checked. By
            default, the version's own data is read from its index, so no dataset is needed and no encoder runs.
        count: The number of worst queries, and of largest wins and losses.
        reading: Overrides of the `data` config with which the version was trained.

    Returns:
        `worst_queries`, `confusion`, `suspect_labels`, and in `against_champion` the wins and losses on `data` if
        another version is the champion.

    Raises:
        InputError: Fewer than two held-out records remain.
    """
    if count < 1:
        raise InputError(f"count is {count}. Request at least one query.")
    state, number = resolve_version_number(model)
    version = require_retrieval_version(get_version(state, number))
    embedder = load_embedder(version)
    comparison = None
    if data is None:
        query_ids, evaluator, suspects = _inspect_index(version, embedder)
    else:
        dataset, _ = read_external_dataset(version, data, reading)
        records = select_held_out_records(version, dataset).records
        query_ids = [record.id for record in records]
        evaluator = score_records(embedder, records)
        suspects = _check_labels(embedder, filter_paired_records(dataset.records))
        if state.champion is not None and state.champion != number:
            comparison = _compare_with_champion(get_version(state, state.champion), evaluator, records, count)
    return {
        "name": version.name,
        "version": number,
        "records": len(query_ids),
        "metric": evaluator.metric,
        "worst_queries": find_worst_queries(evaluator, query_ids, count),
        "confusion": count_label_confusions(evaluator),
        "against_champion": comparison,
        "suspect_labels": suspects,
    }


def _inspect_index(
    version: ModelVersion, embedder: "Embedder"
) -> tuple[list[str], RetrievalEvaluator, list[SuspectLabel]]:
    """Return the ids and the evaluator of the test records that are indexed unchanged, and the suspect labels."""
    frame = version.index_snapshot.frame
    is_withdrawn = frame["id"].isin(WithdrawalLog.read().find_withdrawn_ids(version.name, version.index_snapshot))
    frame = frame[~is_withdrawn & (frame["image_count"] > 0) & (frame["text_length"] > 0)]
    training_frame = version.snapshot.frame
    test_rows = frame[frame["record_sha256"].isin(training_frame["record_sha256"][training_frame["split"] == "test"])]
    if len(test_rows) < 2:
        raise InputError(f"The index of {version} has fewer than two of its test records. Pass a dataset to inspect.")
    index = version.open_index()
    ids = list(frame["id"])
    vectors = [index[modality].vectors[index[modality].get_rows(ids)] for modality in MODALITIES]
    suspects = find_suspect_labels(ids, vectors, Relevance.from_snapshot_rows(frame))
    return list(test_rows["id"]), score_indexed_records(embedder, index, test_rows), suspects


def _check_labels(embedder: "Embedder", records: Sequence[Record]) -> list[SuspectLabel]:
    records = [record for record in records if record.labels]
    features = [
        np.concatenate([embedder.encode(modality, chunk).vectors for _, chunk in iter_chunks(records)])
        for modality in MODALITIES
    ]
    return find_suspect_labels([record.id for record in records], features, Relevance.from_records(records))


def _compare_with_champion(
    champion: ModelVersion, evaluator: RetrievalEvaluator, records: Sequence[Record], count: int
) -> dict[str, Any] | None:
    """Compare on those of the evaluator's `records` that the champion was not fitted on either, if there are two."""
    shared_records = filter_held_out_records(records, champion.snapshot)
    if len(shared_records) < 2:
        return None
    ids = [record.id for record in shared_records]
    rows = np.flatnonzero(np.isin([record.id for record in records], ids))
    champion_scores = score_records(load_embedder(champion), shared_records, metric=evaluator.metric).served_scores
    scores = evaluator.select_rows(rows).served_scores
    return {"champion": champion.number, **count_wins_and_losses(scores, champion_scores, evaluator.metric, ids, count)}
