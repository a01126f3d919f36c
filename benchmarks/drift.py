"""False-alarm rate and power of the drift test, and the rate of flagged queries, on resamples of real records.

    python benchmarks/drift.py MODEL UNSEEN_DATA OTHER_DATA

UNSEEN_DATA has records from the model's own source that it was neither trained nor tested on. OTHER_DATA is unrelated.
"""

import io
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from diptych.config.data import DataConfig
from diptych.data.images.decoding import load_image, reference_image_bytes
from diptych.data.readers.loader import read_dataset
from diptych.data.records import MODALITIES, ImageRef, Modality, Record
from diptych.data.snapshot import Snapshot
from diptych.data.validation.rules import RULES
from diptych.monitoring.drift import detect_drift
from diptych.monitoring.outliers import OutlierDetector
from diptych.monitoring.reference import Sample
from diptych.monitoring.sampling import sample_groups, select_baseline_rows
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import resolve_version
from diptych.retrieval.embedder import Embedder

NULL_TRIAL_COUNT = 100
POWER_TRIAL_COUNT = 20
SHIFTED_RECORD_COUNT = 150
SCANNER_CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "gamma 0.6": lambda image: image.point(lambda level: 255 * (level / 255) ** 0.6),
    "blur 0.5%": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 200)),
    "crop to 80%": lambda image: image.crop((*np.multiply(image.size, 0.1), *np.multiply(image.size, 0.9))),
}


def change_images(record: Record, change: Callable[[Image.Image], Image.Image]) -> Record:
    def change_image(image: ImageRef) -> ImageRef:
        file = io.BytesIO()
        change(load_image(image)).save(file, "JPEG", quality=92)
        return reference_image_bytes(file.getvalue())

    return replace(record, images=tuple(map(change_image, record.images)))


def measure_modality(version: ModelVersion, modality: Modality, unseen_data: str, other_data: str) -> None:
    embedder = Embedder.load(version.fetch_model_directory())
    index = version.open_index()[modality]
    dataset = read_dataset(unseen_data, DataConfig())
    rows = sample_groups(Snapshot.from_dataset(dataset, signatures={}).frame, len(dataset.records))
    records_by_id = {record.id: record for record in dataset.records}
    records = [records_by_id[record_id] for record_id in rows["id"]]
    baseline = [
        Sample.from_states(index.read_states(frame["id"].map(index.rows).tolist()).states, frame)
        for frame in select_baseline_rows(rows, version.snapshot.frame)
    ]
    detector = OutlierDetector.from_index(index.ids, lambda rows: index.read_states(rows).states, version.snapshot)
    rng = np.random.default_rng(0)

    def encode_records(name: str, records: list[Record]) -> np.ndarray:
        states = embedder.encode(modality, records).states
        flagged_fraction = np.mean([score["flagged"] for score in detector.score_queries(states)])
        print(f"{modality}, {name}: {flagged_fraction:.1%} of {len(records)} queries flagged")
        return Sample.from_states(states, rows.head(len(records))).descriptors

    def measure_alarm_rate(trial_count: int, *parts: tuple[np.ndarray, int]) -> float:
        alarm_count = 0
        for _ in range(trial_count):
            descriptors = np.concatenate([rng.choice(pool, count, replace=False) for pool, count in parts])
            result = detect_drift(*baseline, Sample(descriptors, list(map(str, range(len(descriptors))))))
            alarm_count += 1 - result.p_value > RULES["image_drift"].maximum
        return alarm_count / trial_count

    unchanged = encode_records("unchanged", records)
    for count in 20, 200:
        print(
            f"  false alarms with {count} new records: {measure_alarm_rate(NULL_TRIAL_COUNT, (unchanged, count)):.0%}"
        )
    shifts = {"unrelated": read_dataset(other_data, DataConfig()).records[:SHIFTED_RECORD_COUNT]}
    if modality == "images":
        for name, change in SCANNER_CHANGES.items():
            shifts[name] = [change_images(record, change) for record in records[:SHIFTED_RECORD_COUNT]]
    for name, shifted_records in shifts.items():
        shifted = encode_records(name, shifted_records)
        for count in 10, 25, 50:
            parts = (shifted, count), (unchanged[SHIFTED_RECORD_COUNT:], 100 - count)
            print(
                f"  alarms with {count} of 100 new records shifted: {measure_alarm_rate(POWER_TRIAL_COUNT, *parts):.0%}"
            )


if __name__ == "__main__":
    model, *data = sys.argv[1:]
    for modality in MODALITIES:
        measure_modality(resolve_version(model), modality, *data)
