import numpy as np
import pytest

from diptych.config.registry import GateConfig
from diptych.data.records import Record
from diptych.evaluation.metrics import compute_random_baseline, score_queries
from diptych.evaluation.paired_scores import PairedScores
from diptych.evaluation.relevance import Relevance
from diptych.promotion.gate_checks import CumulativeRegression, check_against_champion, check_challenger


def build_scores(values):
    return {"map_i2t": values, "map_t2i": values}


def build_paired_scores(challenger, comparator, labels=None, groups=None, metadata=None):
    records = [
        Record(
            str(row),
            labels=(labels[row],) if labels else (),
            group=groups and str(groups[row]),
            metadata=metadata[row] if metadata else {},
        )
        for row in range(len(challenger))
    ]
    return PairedScores(
        "the champion", "map", Relevance.from_records(records), build_scores(challenger), build_scores(comparator)
    )


def run_checks(challenger, champion=None, *, baseline=None, regression=None, reference_count=None, **options):
    """Return the checks that do not pass, by name: against the champion if there is one, or else the baseline."""
    labels = options.pop("labels", None)
    groups = options.pop("groups", None)
    metadata = options.pop("metadata", None)
    config = GateConfig(**options)
    if champion is None:
        baseline = np.zeros(len(challenger)) if baseline is None else baseline
        checks = check_challenger(config, build_paired_scores(challenger, baseline, labels, groups))
    else:
        pooled = build_paired_scores(challenger, champion, labels, groups, metadata)
        reference = build_paired_scores(challenger[:reference_count], champion[:reference_count])
        checks = check_against_champion(config, pooled, reference, regression)
    return {check.name: check for check in checks if not check.passed}


def draw_noise(count, std, seed=0):
    values = np.random.default_rng(seed).normal(size=count)
    return std * (values - values.mean()) / values.std()


@pytest.mark.parametrize(
    ("loss", "std", "outcome"),
    [
        (0, 0.1, "passed"),
        (0.024, 0.1, "passed"),
        (0.026, 0.1, "failed"),
        (0.014, 0.4, "passed"),
        (0.020, 0.4, "inconclusive"),
        (0.030, 0.4, "inconclusive"),
        (0.050, 0.4, "failed"),
    ],
)
def test_both_the_bound_and_the_estimate_must_hold(loss, std, outcome):
    # The one-sided 95% bound lies 1.645 * std / sqrt(400) below the estimate: 0.008 or 0.033.
    champion = np.full(400, 0.7)
    checks = run_checks(champion - loss + draw_noise(400, std), champion)
    assert {name: check.outcome for name, check in checks.items()} == (
        {} if outcome == "passed" else {"margin": outcome}
    )


def test_an_inconclusive_result_reports_the_required_sample_size():
    def run_equal_models(count):
        return run_checks(0.7 + draw_noise(count, 0.3), np.full(count, 0.7))

    check = run_equal_models(60)["margin"]
    # (1.960 + 0.842) ** 2 * (0.3 / 0.05) ** 2 is 283.
    assert 260 <= check.required_records <= 310
    assert f"About {check.required_records} test records would decide" in check.text
    assert not run_equal_models(check.required_records)


@pytest.mark.parametrize(("count", "expected"), [(199, {"margin"}), (200, set())])
def test_a_small_sample_needs_a_tighter_bound(count, expected):
    # The margin is 1.8 standard errors: more than the 95% bound's 1.645, and less than the 97.5% bound's 1.960.
    gains = draw_noise(count, 0.05 / 1.8 * count**0.5)
    assert set(run_checks(0.7 + gains, np.full(count, 0.7))) == expected


@pytest.mark.parametrize(("loss", "min_rate", "max_rate"), [(0, 0.9, 1), (0.05, 0, 0.05)])
def test_pass_rates_of_equal_and_worse_models(loss, min_rate, max_rate):
    rng = np.random.default_rng(0)
    champion = np.full(150, 0.7)
    passes = [not run_checks(champion - loss + rng.normal(0, 0.15, 150), champion) for _ in range(60)]
    assert min_rate <= np.mean(passes) <= max_rate


def test_a_gain_on_new_records_does_not_mask_a_loss_on_the_reference_set():
    champion = np.full(400, 0.7)
    challenger = champion + np.where(np.arange(400) < 60, -0.06, 0.05) + draw_noise(400, 0.05)
    assert not run_checks(challenger, champion)
    assert set(run_checks(challenger, champion, reference_count=60)) == {"reference"}


def test_each_direction_must_exceed_the_random_baseline():
    """The images cluster by label and the texts are unrelated to them, as after a shuffle."""
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 4
    relevance = Relevance.from_records([Record(str(row), labels=(str(label),)) for row, label in enumerate(labels)])
    images = np.eye(4)[labels] + 0.05 * rng.normal(size=(400, 4))

    def check_chance(text_labels):
        texts = np.eye(4)[text_labels] + 0.05 * rng.normal(size=(400, 4))
        scores = PairedScores(
            "chance",
            "map",
            relevance,
            score_queries(images, texts, relevance, effects="map"),
            compute_random_baseline(relevance),
        )
        assert scores.estimate_gain().low > 0
        return next(check.outcome for check in check_challenger(GateConfig(), scores) if check.name == "chance")

    assert check_chance(labels) == "passed"
    assert check_chance(rng.permutation(labels)) != "passed"


def test_pairing_removes_the_variance_between_queries():
    champion = 0.5 + draw_noise(100, 0.15)
    assert not run_checks(champion - 0.02, champion)


def test_the_bootstrap_resamples_groups_instead_of_records():
    champion = np.full(400, 0.7)
    gains = np.repeat(draw_noise(20, 0.2), 20)
    assert not run_checks(champion + gains, champion)
    refusal = run_checks(champion + gains, champion, groups=[row // 20 for row in range(400)])
    assert refusal["margin"].outcome == "inconclusive"


@pytest.mark.parametrize(("count", "expected_failures"), [(0, {"records"}), (49, {"records"}), (50, set())])
def test_fewer_than_fifty_records_is_a_refusal(count, expected_failures):
    assert set(run_checks(np.full(count, 0.9))) == expected_failures


def test_too_few_groups_is_a_refusal():
    assert set(run_checks(np.full(90, 0.9), groups=[row % 3 for row in range(90)])) == {"groups"}


def test_a_wide_interval_is_a_refusal_even_without_a_champion():
    checks = run_checks(np.repeat([0.0, 1.0] * 6, 5), groups=[row // 5 for row in range(60)])
    assert "too wide" in checks["interval"].text


@pytest.mark.parametrize("role", ["challenger", "champion", "baseline"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_never_passes(role, value):
    scores = {"challenger": np.full(60, 0.9), "champion": np.full(60, 0.5), "baseline": np.full(60, 0.1)}
    scores[role][7] = value
    challenger_checks = run_checks(scores["challenger"], baseline=scores["baseline"])
    assert set(challenger_checks | run_checks(scores["challenger"], scores["champion"])) == {"finite"}


def test_metric_minimums_apply_to_one_direction_or_to_both():
    assert not run_checks(np.full(60, 0.6), floors={"map": 0.59, "map_t2i": 0.5})
    assert "map_i2t is 0.600, which is below" in run_checks(np.full(60, 0.6), floors={"map_i2t": 0.61})["floor"].text


def test_a_minimum_for_an_unknown_metric_fails_config_validation():
    with pytest.raises(ValueError, match="pattern"):
        GateConfig(floors={"mAP": 0.5})


def test_the_baseline_check_fails_only_on_a_significant_loss():
    baseline = np.full(100, 0.5)
    assert not run_checks(baseline - 0.01 + draw_noise(100, 0.1), baseline=baseline)
    assert set(run_checks(baseline - 0.03 + draw_noise(100, 0.1), baseline=baseline)) == {"baseline"}


@pytest.mark.parametrize(("label_count", "expected_failures"), [(19, set()), (20, {"labels"})])
def test_a_regression_of_one_label_fails_despite_a_mean_gain(label_count, expected_failures):
    champion = np.full(500, 0.7)
    labels = ["rare"] * label_count + ["common"] * (500 - label_count)
    challenger = champion + np.where(np.arange(500) < label_count, -0.4, 0.03) + draw_noise(500, 0.02)
    assert set(run_checks(challenger, champion, labels=labels)) == expected_failures


def test_a_small_but_significant_drop_of_one_label_fails_only_without_a_margin():
    champion = np.full(400, 0.7)
    labels = ["a", "b"] * 200
    challenger = champion + np.tile([-0.02, 0.02], 200) + draw_noise(400, 0.02)
    assert set(run_checks(challenger, champion, labels=labels, label_margin=0)) == {"labels"}
    assert not run_checks(challenger, champion, labels=labels)


def test_multiple_testing_correction_limits_false_positives():
    champion = np.full(1000, 0.7)
    labels = [str(row % 40) for row in range(1000)]
    trials = [
        run_checks(champion + draw_noise(1000, 0.1, seed), champion, labels=labels, label_margin=0)
        for seed in range(20)
    ]
    # Without the correction, 1 - 0.95 ** 40 of them, about 17, would fail.
    assert sum(map(bool, trials)) <= 3


@pytest.mark.parametrize(("site_count", "expected_failures"), [(19, set()), (20, {"slices"})])
def test_a_regression_of_one_slice_fails_despite_a_mean_gain(site_count, expected_failures):
    champion = np.full(500, 0.7)
    metadata = [{"site": "rural" if row < site_count else "city", "shift": row % 3} for row in range(500)]
    challenger = champion + np.where(np.arange(500) < site_count, -0.4, 0.03) + draw_noise(500, 0.02)
    checks = run_checks(challenger, champion, labels=["a", "b"] * 250, metadata=metadata)
    assert set(checks) == expected_failures
    assert all("for the slice site='rural' by 0.40" in check.text for check in checks.values())


@pytest.mark.parametrize(
    ("loss", "std", "expected_failures"), [(0.04, 0.02, set()), (0.06, 0.1, {"slices"}), (0.06, 0.4, set())]
)
def test_a_slice_fails_if_its_loss_is_both_significant_and_beyond_the_margin(loss, std, expected_failures):
    champion = np.full(400, 0.7)
    gains = np.concatenate([draw_noise(100, std) - loss, draw_noise(300, 0.02) + 0.03])
    metadata = [{"site": "rural" if row < 100 else "city"} for row in range(400)]
    assert set(run_checks(champion + gains, champion, metadata=metadata)) == expected_failures


def test_many_overlapping_slices_cause_few_false_positives():
    champion = np.full(500, 0.7)
    rng = np.random.default_rng(0)
    metadata = [dict(zip("abcdef", values, strict=True)) for values in rng.integers(10, size=(500, 6)).tolist()]
    trials = [
        run_checks(champion + draw_noise(500, 0.1, seed), champion, metadata=metadata, slice_margin=0)
        for seed in range(12)
    ]
    # Without the correction, 1 - 0.95 ** 60 of them, about 11, would fail.
    assert sum(map(bool, trials)) <= 2


def test_small_losses_fail_once_their_sum_exceeds_the_limit():
    champion = np.full(200, 0.7)
    assert not run_checks(champion - 0.015, champion, regression=CumulativeRegression(1, 0.009))
    assert set(run_checks(champion - 0.015, champion, regression=CumulativeRegression(1, 0.011))) == {"creep"}


@pytest.mark.parametrize("metric", ["map", "mrr"])
def test_the_lower_bound_has_95_percent_coverage_with_shared_candidates(metric):
    """Two models of one population, scored on fresh samples of it. Reports are written from a few templates."""
    rng = np.random.default_rng(0)
    count = 120
    centers = rng.normal(size=(12, 6))

    def sample_scores():
        template_ids = rng.integers(12, size=count)
        records = [
            Record(str(row), text=str(template), labels=(str(template % 3),))
            for row, template in enumerate(template_ids)
        ]
        texts = centers[template_ids]
        relevance = Relevance.from_records(records)
        images = texts + 0.8 * rng.normal(size=texts.shape)
        noisier_images = images + 0.6 * rng.normal(size=texts.shape)
        scored = (score_queries(vectors, texts, relevance, effects=metric) for vectors in (noisier_images, images))
        return PairedScores("the champion", metric, relevance, *scored)

    gains = np.array([sample_scores().estimate_gain() for _ in range(150)])
    assert (gains[:, 1] > gains[:, 0].mean()).mean() <= 0.07
