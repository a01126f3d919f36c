"""The gate's statistical checks: pure functions of per-query scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from diptych.config.registry import GateConfig
from diptych.evaluation.bootstrap import Interval
from diptych.evaluation.metrics import DIRECTIONS, Scores, compute_random_baseline, get_query_scores
from diptych.evaluation.paired_scores import PairedScores
from diptych.registry.check_result import CheckResult

_ALPHA = 0.05
# With few candidates, an mAP loss is underestimated by up to 1/6, so the non-inferiority test uses a lower alpha.
_SMALL_SAMPLE_ALPHA = 0.025
_SMALL_SAMPLE_SIZE = 200
_CHANCE_ALPHA = 0.01
_POWER = 0.8
# A bootstrap over fewer groups has too few distinct resamples for a reliable interval.
_MIN_GROUPS = 10
_MAX_LISTED_SUBSETS = 10


@dataclass(frozen=True)
class CumulativeRegression:
    """The champion's estimated loss relative to the best champion before it."""

    best_version: int
    loss: float


def check_challenger(config: GateConfig, baseline: PairedScores) -> list[CheckResult]:
    """Run the checks that need no champion, on the paired scores of the challenger and its untrained baseline."""
    if failure := _check_preconditions(config, baseline):
        return [failure]
    return [
        *_check_interval_width(config, baseline),
        *_check_metric_minimums(config, baseline.challenger),
        _check_chance(baseline),
        _check_baseline(baseline),
    ]


def check_against_champion(
    config: GateConfig, pooled: PairedScores, reference: PairedScores, regression: CumulativeRegression | None = None
) -> list[CheckResult]:
    """Test that the challenger is not inferior to the champion.

    Args:
        config: The gate's thresholds.
        pooled: Both models on the reference set together with any new test records.
        reference: Both models on the reference set alone.
        regression: The cumulative loss of earlier promotions, if there is one.
    """
    if failure := _check_preconditions(config, pooled):
        return [failure]
    checks = [*_check_interval_width(config, pooled), _check_margin(config, pooled)]
    checks += [*_check_labels(config, pooled), *check_slices(config, pooled)]
    if 0 < len(reference) < len(pooled):
        checks.append(_check_reference(config, reference))
    if regression:
        checks.append(_check_cumulative_regression(config, pooled, regression))
    return checks


def _check_preconditions(config: GateConfig, scores: PairedScores) -> CheckResult | None:
    if len(scores) < config.min_records:
        text = (
            f"Too few test records: {len(scores)} can be used against {scores.comparator_name}, and the gate needs "
            f"{config.min_records} that no model under test was fitted on."
        )
        return CheckResult("records", "inconclusive", text, config.min_records)
    if not all(np.isfinite(values).all() for values in (*scores.challenger.values(), scores.compute_gains())):
        text = f"The challenger or {scores.comparator_name} has scores that are NaN or infinite."
        return CheckResult("finite", "failed", text)
    group_count = len(np.unique(scores.relevance.groups))
    min_groups = min(_MIN_GROUPS, config.min_records)
    if group_count < min_groups:
        text = f"Too few groups: the test records come from {group_count}, and an interval needs {min_groups}."
        return CheckResult.from_required_records("groups", text, len(scores) * min_groups / group_count)
    return None


def _check_interval_width(config: GateConfig, scores: PairedScores) -> Iterator[CheckResult]:
    gain = scores.estimate_gain()
    width = gain.high - gain.low
    if width > config.max_interval:
        text = (
            f"The interval is too wide: {scores.describe()}, a difference anywhere from {gain.low:+.3f} to "
            f"{gain.high:+.3f}. gate.max_interval is {config.max_interval}."
        )
        yield CheckResult.from_required_records("interval", text, len(scores) * (width / config.max_interval) ** 2)


def _check_metric_minimums(config: GateConfig, scores: Scores) -> Iterator[CheckResult]:
    for metric, floor in config.floors.items():
        value = float(get_query_scores(scores, metric).mean())
        relation = "clears" if value >= floor else "is below"
        text = f"{metric} is {value:.3f}, which {relation} its floor of {floor}."
        yield CheckResult.from_condition("floor", value >= floor, text)


def _check_chance(baseline: PairedScores) -> CheckResult:
    """Test each retrieval direction separately against the random baseline.

    With one modality shuffled, the other still clusters by label. Ranking those clusters in random order has a higher
    expected AP than ranking records in random order, so the mean of both directions beats chance. One direction cannot.
    """
    scores = replace(baseline, comparator_name="chance", comparator=compute_random_baseline(baseline.relevance))
    metrics = [f"{scores.metric}_{direction}" for direction in DIRECTIONS]
    gains = {metric: scores.estimate_gain(metric, _CHANCE_ALPHA) for metric in metrics}
    weakest = min(metrics, key=lambda metric: gains[metric].low)
    gain = gains[weakest]
    if gain.low > 0:
        return CheckResult("chance", "passed", f"{scores.describe()}: significantly better in both directions.")
    if gain.value > _estimate_standard_error(gain, _CHANCE_ALPHA):
        text = f"{scores.describe(weakest)}: not significantly better."
        return CheckResult.from_required_records(
            "chance", text, _estimate_sample_size(len(scores), gain, 0, _CHANCE_ALPHA)
        )
    text = f"{scores.describe(weakest)}: no better. Check that each record's images, text and labels belong together."
    return CheckResult("chance", "failed", text)


def _check_baseline(baseline: PairedScores) -> CheckResult:
    passed = baseline.estimate_gain().high >= 0
    relation = "not significantly worse" if passed else "significantly worse"
    return CheckResult.from_condition("baseline", passed, f"{baseline.describe()}: {relation}.")


def _check_margin(config: GateConfig, scores: PairedScores) -> CheckResult:
    """Test non-inferiority. `max_estimated_loss` rejects a loss near the margin even on a large test set."""
    alpha = _SMALL_SAMPLE_ALPHA if len(scores) < _SMALL_SAMPLE_SIZE else _ALPHA
    gain = scores.estimate_gain(alpha=alpha)
    text = f"{scores.describe()}. At {100 * (1 - alpha):g}% confidence the difference may be as low as {gain.low:+.3f}"
    if gain.value < -config.max_estimated_loss and gain.high < 0:
        text = (
            f"{scores.describe()}: significantly worse, and by more than {config.max_estimated_loss:g}, which is half "
            f"of the margin of {config.margin}."
        )
        return CheckResult("margin", "failed", text)
    if gain.value >= -config.max_estimated_loss and gain.low >= -config.margin:
        return CheckResult("margin", "passed", f"{text}, which is within the margin of {config.margin}.")
    threshold = -config.margin if gain.value > -config.max_estimated_loss else 0
    text = f"{text} or as high as {gain.high:+.3f}, and the margin is {config.margin}."
    return CheckResult.from_required_records("margin", text, _estimate_sample_size(len(scores), gain, threshold, alpha))


def _check_reference(config: GateConfig, scores: PairedScores) -> CheckResult:
    """Detect a reference set loss that a gain on new records masks. The set may be too small for a tight bound."""
    gain = scores.estimate_gain()
    text = f"On the champion's own test records alone, {scores.describe()}"
    if gain.value < -config.max_estimated_loss and gain.high < 0:
        return CheckResult("reference", "failed", f"{text}: significantly worse.")
    if not gain.value >= -config.margin:
        text = f"{text}: a loss beyond the margin of {config.margin}, but not a significant one."
        return CheckResult.from_required_records("reference", text, _estimate_sample_size(len(scores), gain, 0, _ALPHA))
    return CheckResult("reference", "passed", f"{text}: within the margin of {config.margin}.")


def _check_labels(config: GateConfig, scores: PairedScores) -> Iterator[CheckResult]:
    titles = {column: repr(name) for column, name in enumerate(scores.relevance.label_names)}
    return _check_query_subsets("label", titles, scores, config.label_min_records, bound_margin=config.label_margin)


def check_slices(config: GateConfig, scores: PairedScores) -> Iterator[CheckResult]:
    """Fail if the queries of any metadata slice score significantly lower, and by more than `config.slice_margin`."""
    relevance = scores.relevance
    titles = {
        relevance.get_slice_column(index): f"{column}={value!r}"
        for index, (column, value) in enumerate(relevance.slice_names)
    }
    return _check_query_subsets("slice", titles, scores, config.slice_min_records, estimate_margin=config.slice_margin)


def _check_query_subsets(
    noun: str,
    titles: dict[int, str],
    scores: PairedScores,
    min_records: int,
    *,
    bound_margin: float = 0,
    estimate_margin: float = 0,
) -> Iterator[CheckResult]:
    """Test the columns of `Relevance.query_subsets` that `titles` names: one-sided, with Bonferroni's correction.

    A subset fails if the upper bound of its gain is below -`bound_margin`, and its mean gain below -`estimate_margin`.
    Student's t covers tails that the bootstrap cannot resolve.
    """
    relevance = scores.relevance
    gains = scores.compute_gains()
    tested_subsets = {
        column: (rows, group_count)
        for column, rows in enumerate(relevance.query_subsets.T)
        if column in titles
        and rows.sum() >= min_records
        and (group_count := len(np.unique(relevance.groups[rows]))) > 1
    }
    if not tested_subsets:
        return
    from scipy.special import stdtrit

    regressions = []
    for column, (rows, group_count) in tested_subsets.items():
        standard_error = np.nanstd(
            scores.bootstrap.resample_means(gains[rows], rows, scores.compute_effects(label=column))
        )
        critical_value = stdtrit(group_count - 1, 1 - _ALPHA / len(tested_subsets))
        mean_gain = gains[rows].mean()
        if mean_gain + critical_value * standard_error < -bound_margin and mean_gain < -estimate_margin:
            regressions.append(f"{titles[column]} by {-mean_gain:.3f} on {rows.sum()} records")
    name = f"{noun}s"
    if not regressions:
        text = f"None of the {len(tested_subsets)} {name} with enough test records drops significantly."
        yield CheckResult(name, "passed", text)
        return
    if len(regressions) > _MAX_LISTED_SUBSETS:
        regressions[_MAX_LISTED_SUBSETS:] = [f"and {len(regressions) - _MAX_LISTED_SUBSETS} more"]
    yield CheckResult(name, "failed", f"{scores.metric} drops significantly for the {noun} {', '.join(regressions)}.")


def _check_cumulative_regression(
    config: GateConfig, scores: PairedScores, regression: CumulativeRegression
) -> CheckResult:
    """Test the point estimate, not its bound: the maximum over many champions is already biased upward."""
    change = float(scores.compute_gains().mean()) - regression.loss
    passed = change >= -config.max_estimated_loss
    relation = "which is within" if passed else "so the cumulative loss exceeds"
    text = (
        f"Since version {regression.best_version}, the best champion so far, {scores.metric} would have changed by "
        f"{change:+.3f}, {relation} half of the margin of {config.margin}."
    )
    return CheckResult.from_condition("creep", passed, text)


def _estimate_standard_error(gain: Interval, alpha: float) -> float:
    return (gain.high - gain.low) / (2 * NormalDist().inv_cdf(1 - alpha))


def _estimate_sample_size(record_count: int, gain: Interval, threshold: float, alpha: float) -> float:
    """Return the record count at which a one-sided test separates the estimated gain from `threshold` at 80% power."""
    z_score = NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(_POWER)
    distance = max(abs(gain.value - threshold), 1e-3)
    return max(record_count + 1, record_count * (z_score * _estimate_standard_error(gain, alpha) / distance) ** 2)
