"""Ranking test records with a registered version, as it would serve them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow.parquet as pq

from diptych.data.dataset import hash_record
from diptych.data.records import MODALITIES, Record
from diptych.evaluation.evaluator import RetrievalEvaluator, score_records
from diptych.evaluation.metrics import EFFECTS_PREFIX, Scores, score_queries
from diptych.evaluation.relevance import Relevance
from diptych.registry.model_version import SCORES_PATH, ModelVersion
from diptych.retrieval.index import Index
from diptych.tracking.provenance import compute_training_code_digest

if TYPE_CHECKING:
    from diptych.retrieval.embedder import Embedder

_BASELINE_PREFIX = "baseline_"


class VersionScorer:
    """Scores sets of records with one version. Its network is loaded only if the indexed embeddings do not suffice."""

    def __init__(self, version: ModelVersion) -> None:
        self.version = version
        self._evaluators: dict[tuple[tuple[Record, ...], str], RetrievalEvaluator] = {}

    def score(self, records: Sequence[Record], metric: str) -> Scores:
        """Return per-query scores of the served ranking, with candidate effects by label for `metric`."""
        return self._get_evaluator(records, metric).served_scores if records else {}

    def score_baseline(self, records: Sequence[Record], metric: str) -> Scores:
        """Return per-query scores of the untrained baseline."""
        if not records:
            return {}
        if stored_scores := self._read_stored_baseline(records):
            return stored_scores
        return score_records(self._embedder, records, self._open_index(records), metric).baseline_scores

    def score_indexed_rows(self, rows: pd.DataFrame) -> Scores:
        """Return first-stage scores from the index alone, for snapshot rows that it contains in both modalities."""
        index = self.version.open_index(set(rows["id"]))
        images, texts = (
            index[modality].vectors[[index[modality].rows[record_id] for record_id in rows["id"]]]
            for modality in MODALITIES
        )
        return score_queries(images, texts, Relevance.from_snapshot_rows(rows))

    @cached_property
    def _embedder(self) -> "Embedder":
        from diptych.retrieval.embedder import Embedder

        return Embedder.load(self.version.fetch_model_directory(), encoders=self.version.encoders_directory)

    def _get_evaluator(self, records: Sequence[Record], metric: str) -> RetrievalEvaluator:
        key = (tuple(records), metric)
        if key not in self._evaluators:
            index = self._open_index(records)
            if index and not self.version.evaluation.get("reranked", True):
                images, texts = (index[modality].get_vectors(records) for modality in MODALITIES)
                self._evaluators[key] = RetrievalEvaluator(
                    Relevance.from_records(records), (images, texts), None, None, metric
                )
            else:
                self._evaluators[key] = score_records(self._embedder, records, index, metric)
        return self._evaluators[key]

    def _read_stored_baseline(self, records: Sequence[Record]) -> Scores | None:
        """Return the baseline scores of the version's evaluation, if its records and its code are the current ones."""
        version = self.version
        is_same_code = version.retrieval_metadata.fitting_code == compute_training_code_digest()
        if not is_same_code or SCORES_PATH not in version.checksums:
            return None
        table = pq.ParquetFile(version.fetch_file(SCORES_PATH)).read()
        frame = version.snapshot.frame
        hashes_by_id = dict(zip(frame["id"], frame["record_sha256"], strict=True))
        if list(map(hashes_by_id.get, table["id"].to_pylist())) != list(map(hash_record, records)):
            return None
        columns = (name for name in table.column_names if name.startswith(_BASELINE_PREFIX))
        scores = {name.removeprefix(_BASELINE_PREFIX): table[name].to_numpy() for name in columns}
        return {name: values[:, None] if EFFECTS_PREFIX in name else values for name, values in scores.items()}

    def _open_index(self, records: Sequence[Record]) -> Index | None:
        """Return the index if it contains every record unchanged."""
        index = self.version.open_index({record.id for record in records})
        is_complete = all(index[modality].contains_record(record) for modality in MODALITIES for record in records)
        return index if is_complete else None
