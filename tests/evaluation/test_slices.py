import numpy as np
import pytest
from scipy.spatial.distance import cdist

from diptych.cli.formatting.search import describe_evaluation
from diptych.data.records import Record
from diptych.evaluation.evaluator import RetrievalEvaluator, summarize_evaluation
from diptych.evaluation.metrics import get_candidate_effects
from diptych.evaluation.relevance import Relevance
from diptych.evaluation.report import write_report
from diptych.evaluation.slices import MAX_SLICES_PER_COLUMN, encode_slices

SITES = ["A"] * 30 + ["<b>\x1b"] * 27 + [None] * 3


@pytest.fixture(scope="module")
def evaluator():
    records = [Record(str(row), labels=(str(row % 3),), metadata={"site": site}) for row, site in enumerate(SITES)]
    rng = np.random.default_rng(0)
    images = rng.normal(size=(60, 8))
    texts = images + rng.normal(size=(60, 8)) * np.repeat([0.5, 2], 30)[:, None]
    return RetrievalEvaluator(Relevance.from_records(records), (images, texts), None, None, "map")


@pytest.fixture(scope="module")
def summary(evaluator):
    return {"kind": "report", "baseline": "chance", **summarize_evaluation(evaluator, 100)}


def test_a_slices_queries_are_ranked_against_all_candidates(evaluator, summary):
    distances = cdist(*evaluator.vectors)
    ranks = (distances <= distances.diagonal()[:, None]).sum(axis=1)
    slices = summary["slices"]["site"]
    for value, rows in ("A", slice(30)), (SITES[30], slice(30, 57)), ("(missing)", slice(57, 60)):
        assert slices[value]["records"] == len(ranks[rows])
        assert slices[value]["metrics"]["mrr_i2t"] == pytest.approx(np.mean(1 / ranks[rows]))
        assert slices[value]["metrics"]["median_rank_i2t"] == np.median(ranks[rows])
    weighted_sum = sum(scores["records"] * scores["metrics"]["map"] for scores in slices.values())
    assert weighted_sum / 60 == pytest.approx(summary["metrics"]["map"])
    low, high = slices["A"]["intervals"]["map"]
    assert low < slices["A"]["metrics"]["map"] < high
    assert slices["(missing)"]["intervals"] == {}


def test_candidate_effects_of_a_columns_slices_sum_to_the_total(evaluator):
    columns = map(evaluator.relevance.get_slice_column, range(3))
    effects = [get_candidate_effects(evaluator.served_scores, "map", column) for column in columns]
    np.testing.assert_allclose(sum(effects), get_candidate_effects(evaluator.served_scores, "map"), atol=1e-5)
    assert evaluator.relevance.slices.sum(axis=0).tolist() == [3, 27, 30]
    assert 0 < np.abs(effects[0]).sum() < np.abs(effects[2]).sum()


def test_a_high_cardinality_column_keeps_its_most_frequent_values():
    metadata = [{"accession": f"A{row}", "ward": f"W{min(row // 2, 70)}"} for row in range(200)]
    names, membership = encode_slices(metadata)
    assert [column for column, _ in names] == ["ward"] * MAX_SLICES_PER_COLUMN
    assert membership[:, names.index(("ward", "W70"))].sum() == 60


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(1, 61), None], {"(missing)": 1, "1 to 15": 15, "16 to 30": 15, "31 to 45": 15, "46 to 60": 15}),
        ([0] * 200 + list(range(1, 61)), {"0 to 0": 200, "1 to 60": 60}),
        ([f"2024-0{row % 2 + 1}-01T10:{row:02}:00" for row in range(60)], {"2024-01": 30, "2024-02": 30}),
        ([f"202{row // 12}-{row % 12 + 1:02}-01" for row in range(60)], {f"202{year}": 12 for year in range(5)}),
    ],
)
def test_high_cardinality_numbers_and_dates_are_binned(values, expected):
    names, membership = encode_slices([{"column": value} for value in values])
    assert {value: count for (_, value), count in zip(names, membership.sum(axis=0), strict=True)} == expected


def test_slice_values_are_escaped_in_the_report_and_the_terminal(evaluator, summary, tmp_path):
    write_report(tmp_path / "report.html", summary, evaluator, {"val_score": [0.5], "loss_total": [1.0]})
    page = (tmp_path / "report.html").read_text()
    assert "mAP by site" in page and "&lt;b&gt;" in page and "<b>" not in page
    output = describe_evaluation({"name": "scans", "version": 1, "split": None, "left_out": {}, **summary})
    assert r"<b>\x1b" in output
    assert f"{summary['slices']['site']['A']['metrics']['map']:.3f} (" in output.partition("By site")[2]
