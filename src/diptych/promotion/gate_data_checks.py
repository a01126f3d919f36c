"""The gate's checks of the challenger's data against the champion's: missing records, and corrupted records."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from diptych.config.registry import GateConfig
from diptych.evaluation.bootstrap import Bootstrap, compute_percentile_interval
from diptych.evaluation.metrics import DIRECTIONS, Scores, compute_random_baseline
from diptych.evaluation.relevance import Relevance
from diptych.registry.check_result import CheckResult

_MIN_QUERIES = 10
# The champion has collapsed if its skill score on new records is below this fraction of its stored skill score.
_MIN_RETAINED_SKILL = 0.5


def check_index_loss(
    config: GateConfig, champion_rows: pd.DataFrame, challenger_rows: pd.DataFrame, withdrawn_ids: Collection[str]
) -> CheckResult:
    """Count the champion's indexed records that the challenger's index lacks, from the rows of their snapshots.

    A record is matched by one of its images, or by its id together with its text. It must keep its modalities, and
    must not lose all of its labels.
    """
    rows_by_key: dict[object, list[Any]] = {}
    for row in challenger_rows.itertuples():
        for key in _get_identity_keys(row):
            rows_by_key.setdefault(key, []).append(row)
    expected_rows = [row for row in champion_rows.itertuples() if row.id not in withdrawn_ids]
    lost_count = 0
    for row in expected_rows:
        # Each challenger row is used once, so that a shared image cannot match many records.
        candidates = (rows_by_key[key] for key in _get_identity_keys(row) if rows_by_key.get(key))
        challenger_row = min(candidates, key=len, default=[None]).pop()
        lost_count += challenger_row is None or not _has_all_fields(row, challenger_row)
    passed = lost_count <= config.max_index_loss * len(expected_rows)
    text = f"The index lacks {lost_count:,} of the {len(expected_rows):,} records that the champion serves."
    if not passed:
        text += f" gate.max_index_loss is {config.max_index_loss}: give all of the data, with its labels."
    return CheckResult.from_condition("index", passed, text)


def check_collapse(
    evaluation: dict[str, Any], relevance: Relevance, scores: Scores, is_new: np.ndarray
) -> Iterator[CheckResult]:
    """Fail if new or changed records are retrieved far worse than the champion's own test records were.

    Test sets differ in size and label balance, so both are compared as skill scores: 0 at chance and 1 at best.

    Args:
        evaluation: The champion's stored test metrics.
        relevance: The scored records.
        scores: Their per-query scores.
        is_new: (N,) booleans, true for the queries whose content or labels the champion's data did not have.
    """
    stored_metrics = evaluation["metrics"]
    if is_new.sum() < _MIN_QUERIES or not stored_metrics:
        return
    is_map = evaluation["headline"] == "map"
    bootstrap = Bootstrap(relevance.groups)
    chance_scores = compute_random_baseline(relevance)
    for direction in DIRECTIONS:
        metric = f"map_{direction}" if is_map else f"median_rank_{direction}"
        expected_skill = min(
            _compute_skill(bound, stored_metrics[f"chance_{metric}"]) for bound in evaluation["intervals"][metric]
        )
        values = scores[metric][is_new]
        aggregate = np.mean if is_map else np.median
        resampled = bootstrap.resample_means(values, is_new) if is_map else bootstrap.resample_medians(values, is_new)
        interval = compute_percentile_interval(aggregate(values), resampled)
        chance_value = float(aggregate(chance_scores[metric][is_new]))
        skill = max(_compute_skill(bound, chance_value) for bound in (interval.low, interval.high))
        if skill < _MIN_RETAINED_SKILL * expected_skill and expected_skill > 0:
            text = (
                f"The champion collapses on the {is_new.sum():,} new or changed records: {metric} is "
                f"{interval.value:.3f} where chance gives {chance_value:.3f}, against {stored_metrics[metric]:.3f} and "
                f"{stored_metrics[f'chance_{metric}']:.3f} on its own test records. The new data is likely corrupt: "
                "check that each record's images, text and labels belong together."
            )
            yield CheckResult("collapse", "failed", text)
            return
    yield CheckResult(
        "collapse", "passed", f"The champion does not collapse on the {is_new.sum():,} new or changed records."
    )


def _compute_skill(value: float, chance_value: float) -> float:
    """The best mAP and the best rank are both 1. Return 0 if chance is 1 too, as with a single label."""
    return (value - chance_value) / (1 - chance_value) if abs(1 - chance_value) > 1e-6 else 0.0


def _get_identity_keys(row: Any) -> list[object]:
    return [(row.id, row.text_sha256), *row.image_sha256s] if row.text_length else row.image_sha256s


def _has_all_fields(row: Any, challenger_row: Any) -> bool:
    return all(getattr(challenger_row, name) for name in ("image_count", "text_length", "labels") if getattr(row, name))
