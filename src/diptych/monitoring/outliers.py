"""Out-of-distribution scores of single queries: k-nearest-neighbor distances, calibrated on held-out records."""

from collections.abc import Callable, Sequence
from typing import Self, TypedDict

import numpy as np
import pandas as pd

from diptych.data.snapshot import Snapshot
from diptych.models.descriptors import get_descriptors
from diptych.models.ragged import FeatureBatch
from diptych.monitoring.reference import Reference, Sample
from diptych.monitoring.sampling import MAX_REFERENCE_RECORDS, sample_records

FLAG_THRESHOLD = 0.99

_MIN_RECORD_COUNT = 20
_MAX_CALIBRATION_RECORDS = 1_000


class OutlierScore(TypedDict):
    """The calibrated out-of-distribution score of one query."""

    score: float
    """The fraction of held-out records with a smaller k-NN distance. Uniform on [0, 1] for in-distribution queries."""
    flagged: bool
    """Whether `score` is at least 0.99."""


class OutlierDetector:
    """Scores queries of one modality. It is thread-safe, and it stores no query.

    Args:
        reference: A sample of the model's data.
        calibration: Other records of the same distribution, which the model was not trained on.
    """

    def __init__(self, reference: Sample, calibration: Sample) -> None:
        self._reference = Reference(reference)
        distances = self._reference.compute_neighbor_distances(calibration.descriptors, calibration.groups)
        self._calibration_distances = np.sort(distances)

    @classmethod
    def from_index(
        cls, ids: Sequence[str], read_states: Callable[[list[int]], FeatureBatch], snapshot: Snapshot
    ) -> Self | None:
        """Calibrate on one modality of an index. Returns None if it has too few records.

        Args:
            ids: The record id of each row of the index.
            read_states: Returns the index states at the given row indices.
            snapshot: The model's training data. Records that were indexed later are used only if the index has too
                few of these, so that appending drifted records does not lower their outlier scores.
        """
        index_rows = pd.DataFrame({"id": pd.Series(ids, dtype="str"), "row": range(len(ids))})
        frame = index_rows.merge(snapshot.frame[["id", "split", "group_key"]], how="left", on="id")
        reference = sample_records(frame[frame["split"] == "train"], MAX_REFERENCE_RECORDS)
        calibration = sample_records(frame[frame["split"].isin(["val", "test"])], _MAX_CALIBRATION_RECORDS)
        if min(len(reference), len(calibration)) < _MIN_RECORD_COUNT:
            unseen = sample_records(frame[frame["split"] != "train"], MAX_REFERENCE_RECORDS + _MAX_CALIBRATION_RECORDS)
            reference = unseen.iloc[0::2]
            calibration = unseen.iloc[1::2]
        if len(calibration) < _MIN_RECORD_COUNT:
            return None
        return cls(*(Sample.from_states(read_states(rows["row"].tolist()), rows) for rows in (reference, calibration)))

    def score_queries(self, states: FeatureBatch) -> list[OutlierScore]:
        """Score each query, given the index states that the model computed for them."""
        distances = self._reference.compute_neighbor_distances(get_descriptors(states).numpy())
        ranks = np.searchsorted(self._calibration_distances, distances)
        scores = (ranks / len(self._calibration_distances)).tolist()
        return [{"score": score, "flagged": score >= FLAG_THRESHOLD} for score in scores]
