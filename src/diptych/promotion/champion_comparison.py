"""Comparing a challenger with the champion: choosing the records, scoring both models, and running the checks."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from diptych.config.registry import GateConfig
from diptych.data.dataset import Dataset, hash_record
from diptych.data.leakage import filter_held_out_records
from diptych.data.records import Record
from diptych.evaluation.paired_scores import PairedScores
from diptych.evaluation.relevance import Relevance
from diptych.promotion.gate_checks import CumulativeRegression, check_against_champion
from diptych.promotion.gate_data_checks import check_collapse, check_index_loss
from diptych.promotion.reference_set import pool_test_records, recover_test_records
from diptych.promotion.version_scorer import VersionScorer
from diptych.registry.check_result import CheckResult
from diptych.registry.events import GateResult
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version
from diptych.registry.withdrawals import WithdrawalLog

_MAX_COLLAPSE_QUERIES = 1000


@dataclass(frozen=True)
class ChampionComparison:
    checks: list[CheckResult]
    scores: dict[str, PairedScores]
    """`reference` is on the reference set alone, and `champion` on that together with any new test records."""


def compare_with_champion(
    state: ModelState,
    challenger: VersionScorer,
    dataset: Dataset,
    config: GateConfig,
    pinned_records: Sequence[Record] | None,
    metric: str,
) -> ChampionComparison:
    """Compare the challenger with the model's champion.

    Args:
        state: The model's state, which must have a champion.
        challenger: The version under test.
        dataset: The challenger's data.
        config: The gate's settings.
        pinned_records: The records of `gate.reference`, or None to use the champion's own test records.
        metric: The metric of the challenger's own checks.

    Raises:
        IntegrityError: The champion's files are missing or changed.
    """
    assert state.champion
    champion = VersionScorer(get_version(state, state.champion))
    kind = champion.version.metadata.kind
    if kind != dataset.kind:
        text = f"{champion.version} is a {kind} model, and the challenger is a {dataset.kind} model."
        return ChampionComparison([CheckResult("champion", "failed", text)], {})
    if config.metric == "auto" and pinned_records is None:
        metric = champion.version.evaluation.get("headline", metric)

    def score_paired(records: Sequence[Record]) -> PairedScores:
        return PairedScores(
            f"the champion (version {state.champion})",
            metric,
            Relevance.from_records(records),
            challenger.score(records, metric),
            champion.score(records, metric),
        )

    snapshots = (challenger.version.snapshot, champion.version.snapshot)
    test_records = filter_held_out_records(dataset.get_split("test"), *snapshots)
    if pinned_records is None:
        reference = recover_test_records(champion.version, challenger.version, dataset)
        pooled = pool_test_records(reference, test_records)
    else:
        reference = filter_held_out_records(pinned_records, *snapshots)
        pooled = reference
    scores = {"champion": score_paired(pooled), "reference": score_paired(reference)}

    checks = [
        _check_index(config, champion.version, challenger.version),
        *_check_new_records(champion, dataset, test_records, metric),
        *_check_reindexed_records(champion.version, challenger),
    ]
    if pinned_records is None and (failure := _check_reference_size(config, champion.version, len(reference))):
        return ChampionComparison([*checks, failure], {})
    regression = _compute_cumulative_regression(state, metric)
    checks += check_against_champion(config, scores["champion"], scores["reference"], regression)
    return ChampionComparison(checks, scores)


def _check_index(config: GateConfig, champion: ModelVersion, challenger: ModelVersion) -> CheckResult:
    withdrawn_ids = WithdrawalLog.read().find_withdrawn_ids(champion.name, champion.index_snapshot)
    return check_index_loss(config, champion.index_snapshot.frame, challenger.index_snapshot.frame, withdrawn_ids)


def _check_reference_size(config: GateConfig, champion: ModelVersion, record_count: int) -> CheckResult | None:
    """Return an inconclusive result if `record_count`, the number of usable champion test records, is too low."""
    test_count = champion.retrieval_metadata.data.splits["test"]
    required_count = min(config.min_records, test_count) // 2
    if record_count >= required_count:
        return None
    text = (
        f"Only {record_count:,} of the champion's {test_count:,} test records can be used, and the gate needs "
        f"{required_count}. The others are changed or missing, or the challenger was fitted on them. Restore them "
        "to the test split, or pin a reference set with gate.reference. lineage.archive keeps a copy for later "
        "versions."
    )
    return CheckResult("reference", "inconclusive", text, required_count)


def _check_new_records(
    champion: VersionScorer, dataset: Dataset, test_records: Sequence[Record], metric: str
) -> Iterator[CheckResult]:
    """Score the champion on the new and changed records of every split, under the new data's own labels.

    It is not expected to predict a new class, nor the class of an added record that has no label. The unchanged
    `test_records` serve as further candidates.
    """
    frame = champion.version.snapshot.frame
    record_hashes = set(frame["record_sha256"])
    image_hashes = set().union(*frame["image_sha256s"])
    labels = set().union(*frame["labels"])

    def has_unknown_class(record: Record) -> bool:
        is_added = image_hashes.isdisjoint(image.sha256 for image in record.images)
        return bool(labels) and is_added and not (record.labels and labels.issuperset(record.labels))

    new_records = [
        record
        for record, record_hash in zip(dataset.records, dataset.record_hashes, strict=True)
        if record_hash not in record_hashes and not has_unknown_class(record)
    ]
    queries = filter_held_out_records(new_records, champion.version.snapshot) if new_records else []
    queries = random.Random(0).sample(queries, min(len(queries), _MAX_COLLAPSE_QUERIES))
    if queries:
        candidates = [record for record in test_records if hash_record(record) in record_hashes]
        records = queries + candidates[:_MAX_COLLAPSE_QUERIES]
        is_new = np.arange(len(records)) < len(queries)
        scores = champion.score(records, metric)
        yield from check_collapse(champion.version.evaluation, Relevance.from_records(records), scores, is_new)


def _check_reindexed_records(champion: ModelVersion, challenger: VersionScorer) -> Iterator[CheckResult]:
    """A reindexed version's test split is its parent's, so the records that it adds are scored from its index."""
    if not challenger.version.retrieval_metadata.derived_from:
        return
    snapshot = challenger.version.index_snapshot
    # A purge removes a withdrawn record from the index, and leaves it in the snapshot.
    withdrawn_ids = WithdrawalLog.read().find_withdrawn_ids(champion.name, snapshot)
    frame = snapshot.frame[~snapshot.frame["id"].isin(withdrawn_ids)]
    frame = frame[(frame["image_count"] > 0) & (frame["text_length"] > 0)]
    # Records need no label to be indexed.
    is_labeled = frame["labels"].map(bool).astype(bool)
    is_map = champion.evaluation.get("headline") == "map" and is_labeled.any()
    frame = frame[is_labeled] if is_map else frame
    is_known = frame["record_sha256"].isin(champion.index_snapshot.frame["record_sha256"])
    rows = frame.sample(frac=1, random_state=0).groupby(is_known).head(_MAX_COLLAPSE_QUERIES)
    is_new = ~is_known[rows.index].to_numpy()
    if is_new.any():
        evaluation = {**champion.evaluation, "headline": "map" if is_map else "mrr"}
        yield from check_collapse(
            evaluation, Relevance.from_snapshot_rows(rows), challenger.score_indexed_rows(rows), is_new
        )


def _compute_cumulative_regression(state: ModelState, metric: str) -> CumulativeRegression | None:
    """Sum the losses of the promotions since the best champion. An override accepts the sum, and resets it.

    The losses come from the log, so the sum needs neither that version nor its records.
    """
    results: dict[int | None, GateResult] = {result.number: result for result in state.log.filter_events(GateResult)}
    best_version = 0
    loss = 0.0
    for promotion in state.active_promotions:
        result = None if promotion.override else results.get(promotion.gate_result_number)
        if result and result.metric == metric and "champion" in result.comparisons:
            loss = max(0.0, loss - result.comparisons["champion"]["gain"])
        else:
            loss = 0.0
        if not loss:
            best_version = promotion.to_version or 0
    return CumulativeRegression(best_version, loss) if loss else None
