import numpy as np
import pytest

from diptych.evaluation.bootstrap import Bootstrap


def test_interval_width_matches_the_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    value, low, high = Bootstrap(np.arange(400)).estimate_interval(values)
    assert value == values.mean()
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.08)


def test_duplicates_within_a_group_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=50)
    duplicated = Bootstrap(np.repeat(np.arange(50), 9)).estimate_interval(np.repeat(values, 9))
    assert duplicated == pytest.approx(Bootstrap(np.arange(50)).estimate_interval(values), abs=1e-6)


def test_statistics_share_resamples_so_that_differences_are_paired():
    first, second = np.random.default_rng(0).random((2, 80))
    bootstrap = Bootstrap(np.arange(80) // 2)
    assert bootstrap.resample_means(first) - bootstrap.resample_means(second) == pytest.approx(
        bootstrap.resample_means(first - second), abs=1e-6
    )


def test_medians_of_two_groups_take_the_three_possible_values():
    medians = Bootstrap(np.array([0, 0, 0, 1])).resample_medians(np.array([1.0, 2, 4, 9]))
    assert set(medians) == {2, 3, 9}


def test_subset_interval_ignores_resamples_without_its_rows():
    assert Bootstrap(np.arange(30)).estimate_interval(np.array([0.25]), np.array([7])) == (0.25, 0.25, 0.25)


def test_nan_propagates_to_the_interval():
    assert np.isnan(Bootstrap(np.arange(3)).estimate_interval(np.array([1, np.nan, 0]))).all()


def test_interval_stays_within_the_range_of_the_values():
    assert Bootstrap(np.arange(60)).estimate_interval((np.arange(60) < 2).astype(float)).low == 0
