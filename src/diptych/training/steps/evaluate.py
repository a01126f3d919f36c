"""The evaluate step: score the exported embeddings on the test split."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.evaluation.evaluator import RetrievalEvaluator, score_records, summarize_evaluation
from diptych.evaluation.metrics import EFFECTS_PREFIX
from diptych.evaluation.report import write_report
from diptych.evaluation.summary import METRICS_FORMAT, REPORT_FILE, SCORES_FILE
from diptych.models.metadata import ModelMetadata
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.index import Index
from diptych.training.result import StepResult
from diptych.utils.files import write_atomically


def evaluate_export(dataset: Dataset, model: Path, export: Path, config: Config, output_directory: Path) -> StepResult:
    """Write metrics.json, report.html and, unless the test split is empty, scores.parquet.

    Args:
        dataset: The dataset whose test split is scored.
        model: The train step's output directory.
        export: The export step's output directory.
        config: Supplies the `evaluate` section.
    """
    embedder = Embedder.load(model)
    records = dataset.get_split("test")
    summary: dict[str, Any] = {"kind": embedder.kind, "baseline": embedder.baseline_name}
    evaluator = None
    if records:
        record_ids = [record.id for record in records]
        evaluator = score_records(embedder, records, Index(export, model, record_ids=set(record_ids)))
        summary.update(summarize_evaluation(evaluator, config.evaluate.resamples))
        _write_query_scores(output_directory / SCORES_FILE, record_ids, evaluator)
    else:
        summary.update(records=0, metrics={}, intervals={}, slices={})
    METRICS_FORMAT.write(output_directory, summary)
    write_report(output_directory / REPORT_FILE, summary, evaluator, ModelMetadata.load(model).curves)
    params: dict[str, Any] = {
        name: summary[name] for name in ("records", "headline", "baseline", "reranked") if name in summary
    }
    return StepResult(params=params, metrics=summary["metrics"])


def _write_query_scores(path: Path, record_ids: list[str], evaluator: RetrievalEvaluator) -> None:
    """Write each record's served and baseline scores, and its candidate effects on all queries."""
    columns = {}
    for prefix, scores in (("", evaluator.served_scores), ("baseline_", evaluator.baseline_scores)):
        for name, values in scores.items():
            columns[prefix + name] = values[:, 0] if name.startswith(EFFECTS_PREFIX) else values
    with write_atomically(path) as temporary_path:
        pq.write_table(pa.table({"id": record_ids, **columns}, metadata={"diptych.format": "1"}), temporary_path)
