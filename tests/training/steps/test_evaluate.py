import base64
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from diptych.data.dataset import Dataset
from diptych.training.steps.evaluate import evaluate_export
from diptych.training.steps.export import export_index
from diptych.utils.files import hash_directory

MARKUP = "<script>alert(1)</script>$x^{$"


def export_and_evaluate(trained, directory, dataset=None):
    dataset = dataset or trained.dataset
    export_result = export_index(dataset, trained.model, trained.config, directory / "export")
    result = evaluate_export(dataset, trained.model, directory / "export", trained.config, directory / "evaluate")
    return SimpleNamespace(directory=directory, export_result=export_result, result=result)


def read_vectors(path, records):
    embeddings = pq.read_table(path).to_pandas().set_index("id")["embedding"]
    return np.stack(embeddings[[record.id for record in records]])


def read_report(directory):
    return (directory / "evaluate" / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def evaluation(report_model, tmp_path_factory):
    return export_and_evaluate(report_model, tmp_path_factory.mktemp("evaluation"))


def test_logged_map_matches_the_exported_vectors(report_model, evaluation):
    records = report_model.dataset.get_split("test")
    images = read_vectors(evaluation.directory / "export" / "images.parquet", records)
    texts = read_vectors(evaluation.directory / "export" / "texts.parquet", records)
    distances = np.linalg.norm(texts[:, None].astype(np.float64) - images, axis=2)
    is_relevant = np.array([[bool({*query.labels} & {*other.labels}) for other in records] for query in records])
    # Distances that are equal within float32 precision may be ranked in either order.
    lower_bounds, upper_bounds = (
        np.array(list(map(average_precision_score, is_relevant, epsilon * is_relevant - distances)))
        for epsilon in (-1e-6, 1e-6)
    )
    stored_scores = pq.read_table(evaluation.directory / "evaluate" / "scores.parquet")["map_t2i"].to_numpy()
    assert (lower_bounds - 1e-6 <= stored_scores).all()
    assert (stored_scores <= upper_bounds + 1e-6).all()
    assert (upper_bounds - lower_bounds).mean() < 1e-3
    assert evaluation.result.metrics["map_t2i"] == pytest.approx(stored_scores.mean())
    export_metrics = evaluation.export_result.metrics
    assert export_metrics["images_indexed"] == export_metrics["texts_indexed"] == len(report_model.dataset.records)


def test_every_metric_has_an_interval_and_both_baselines(evaluation):
    summary = json.loads((evaluation.directory / "evaluate" / "metrics.json").read_bytes())
    assert summary["intervals"].keys() == summary["metrics"].keys()
    for name in ("map", "map_i2t", "recall_at_10_t2i", "mrr_i2t", "median_rank_t2i"):
        low, high = summary["intervals"][name]
        assert low <= summary["metrics"][name] <= high
        assert low < high
        assert {f"baseline_{name}", f"chance_{name}"} < summary["metrics"].keys()


def test_outputs_are_reproducible_and_contain_no_text_path_or_group(report_model, evaluation, tmp_path):
    export_and_evaluate(report_model, tmp_path)
    assert hash_directory(tmp_path) == hash_directory(evaluation.directory)
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    for record in report_model.dataset.records[:20]:
        for sensitive_value in (record.text, record.images[0].location, record.group):
            assert sensitive_value.encode() not in stored_bytes


def test_report_is_self_contained_and_escapes_labels(report_model, tmp_path):
    records = [replace(record, labels=(*record.labels, MARKUP)) for record in report_model.dataset.get_split("test")]
    export_and_evaluate(report_model, tmp_path, Dataset(records, "report"))
    page = read_report(tmp_path)
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)") == 2
    plots = [url.removeprefix("data:image/svg+xml;base64,") for url in re.findall('(?:src|href)="(.*?)"', page)]
    assert len(plots) == 5
    assert all(b"<svg" in base64.b64decode(plot, validate=True) for plot in plots)


@pytest.mark.parametrize("record_count", [0, 1])
def test_empty_or_single_record_test_split_is_reported(procedure_model, tmp_path, record_count):
    dataset = procedure_model.dataset
    records = dataset.get_split("val") + dataset.get_split("test")[:record_count]
    result = export_and_evaluate(procedure_model, tmp_path, Dataset(records, "procedure")).result
    assert result.params["records"] == record_count
    assert result.metrics.get("mrr") == result.metrics.get("chance_mrr") == (1 if record_count else None)
    assert ("nothing was scored" in read_report(tmp_path)) == (record_count == 0)
