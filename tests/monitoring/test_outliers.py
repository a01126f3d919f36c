from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from diptych.models.ragged import Ragged
from diptych.monitoring.outliers import OutlierDetector


def build_states(vectors):
    return {"vector": Ragged.from_single_rows(torch.tensor(vectors, dtype=torch.float32))}


def build_detector(vectors, splits, groups=None):
    """Index `vectors`. The first of them are the training data, with `splits` and `groups`."""
    ids = [f"record-{row}" for row in range(len(vectors))]
    frame = pd.DataFrame({"id": pd.Series(ids[: len(splits)], dtype="str"), "split": splits, "group_key": groups})
    return OutlierDetector.from_index(ids, lambda rows: build_states(vectors[rows]), SimpleNamespace(frame=frame))


def summarize_scores(detector, vectors):
    return pd.DataFrame(detector.score_queries(build_states(vectors))).mean()


@pytest.mark.parametrize("splits", [["train"] * 600 + ["test"] * 600, []], ids=["training data", "other data"])
def test_scores_are_uniform_in_distribution_and_flag_outliers(splits):
    rng = np.random.default_rng(0)
    patients = rng.standard_normal((400, 300))
    vectors = patients.repeat(3, axis=0) if splits else rng.standard_normal((1200, 300))
    detector = build_detector(vectors, splits, [str(row // 3) for row in range(len(splits))])
    inlier_means = summarize_scores(detector, rng.standard_normal((1000, 300)))
    assert inlier_means["score"] == pytest.approx(0.5, abs=0.06)
    assert inlier_means["flagged"] < 0.03
    assert summarize_scores(detector, rng.standard_normal((100, 300)) + 1)["flagged"] == 1


def test_appended_outliers_are_still_flagged():
    vectors = np.random.default_rng(0).standard_normal((400, 8))
    vectors[200:] += 10
    assert summarize_scores(build_detector(vectors, ["train", "test"] * 100), vectors[200:])["flagged"] == 1


def test_too_few_records_give_no_detector():
    assert build_detector(np.eye(40), ["train"] * 30 + ["test"] * 10) is None
