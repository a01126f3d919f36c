"""Data drift between a dataset and the champion's training data."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from diptych.data.dataset import Dataset
from diptych.data.snapshot import Snapshot
from diptych.data.validation.rules import Measurement
from diptych.data.validation.vocabulary_sketch import compute_oov_rate

_MIN_NEW_TEXT_COUNT = 10
# The mean of the Kolmogorov distribution, sqrt(pi / 2) ln 2.
_KOLMOGOROV_MEAN = 0.87


def measure_drift(dataset: Dataset, snapshot: Snapshot, previous: Snapshot) -> dict[str, Measurement]:
    """Compare `dataset` and its `snapshot` with `previous`, and return a measurement for each drift rule.

    Each distance is reduced by its expected value without drift, so that small datasets give no false positives.
    """
    old_frame = previous.frame
    new_frame = snapshot.frame
    if old_frame.empty or new_frame.empty:
        return {}
    growth = len(new_frame) / len(old_frame) - 1
    count_description = f"{len(new_frame):,}, from {len(old_frame):,}"
    measurements = {
        "records_lost": Measurement(max(-growth, 0), count_description),
        "records_gained": Measurement(max(growth, 0), count_description),
        "label_drift": _measure_total_variation(old_frame["labels"], new_frame["labels"]),
        "length_drift": _measure_ks_distance(old_frame["text_length"], new_frame["text_length"]),
        "image_count_drift": _measure_ks_distance(old_frame["image_count"], new_frame["image_count"]),
    }
    # Only new texts are measured, because the unchanged ones would dilute the vocabulary of a new source.
    old_text_hashes = set(old_frame["text_sha256"])
    new_records = [
        record
        for record, text_hash in zip(dataset.records, new_frame["text_sha256"], strict=True)
        if text_hash not in old_text_hashes
    ]
    if len(new_records) >= _MIN_NEW_TEXT_COUNT:
        oov_rate = compute_oov_rate(previous.vocabulary_sketch.word_hashes, new_records)
        baseline = previous.vocabulary_sketch.oov_rate
        description = f"{oov_rate:.0%} of the words in {len(new_records):,} new texts, against {baseline:.0%} in val"
        measurements["word_drift"] = Measurement(max(oov_rate - baseline, 0), description)
    return measurements


def _measure_total_variation(old_labels: pd.Series, new_labels: pd.Series) -> Measurement:
    """Measure the total variation distance between two label distributions. Each element is a record's labels."""
    counters = [
        Counter(label for labels in column for label in labels or ["(none)"]) for column in (old_labels, new_labels)
    ]
    names = sorted(counters[0] | counters[1])
    old_frequencies, new_frequencies = (
        np.array([counter[name] for name in names]) / counter.total() for counter in counters
    )
    pooled = (old_frequencies + new_frequencies) / 2
    variances = pooled * (1 - pooled) * (1 / len(old_labels) + 1 / len(new_labels))
    sampling_noise = np.sqrt(2 / math.pi * variances).sum() / 2
    differences = np.abs(new_frequencies - old_frequencies)
    index = int(differences.argmax())
    description = f'"{names[index]}" changed most, to {new_frequencies[index]:.0%} from {old_frequencies[index]:.0%}'
    return Measurement(max(float(differences.sum() / 2 - sampling_noise), 0), description)


def _measure_ks_distance(old_values: pd.Series, new_values: pd.Series) -> Measurement:
    """Measure the two-sample Kolmogorov-Smirnov statistic."""
    # scipy.stats is slow to import, and drift is not measured on unchanged data.
    from scipy.stats import ks_2samp

    statistic = float(ks_2samp(old_values, new_values, method="asymp").statistic)
    sampling_noise = _KOLMOGOROV_MEAN * math.sqrt(1 / len(old_values) + 1 / len(new_values))
    description = f"the mean is {new_values.mean():,.1f}, from {old_values.mean():,.1f}"
    return Measurement(max(statistic - sampling_noise, 0), description)
