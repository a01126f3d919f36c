"""Validation of a dataset for a registered model: without its withdrawn records, and against its champion's data."""

import logging
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.dataset import Dataset
from diptych.data.records import MODALITIES, Modality
from diptych.data.snapshot import Snapshot
from diptych.data.validation.rules import Measurement
from diptych.data.validation.validator import ValidationResult, validate_dataset
from diptych.errors import DiptychError
from diptych.monitoring.sampling import MIN_GROUP_COUNT, select_baseline_rows, select_new_rows
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import load_champion_snapshot, resolve_version
from diptych.registry.withdrawals import build_withdrawal_filter

logger = logging.getLogger(__name__)

_RULE_NAMES: dict[Modality, str] = {"images": "image_drift", "texts": "text_drift"}


def validate_against_champion(source: Any, config: DataConfig, name: str) -> ValidationResult:
    """Run `validate_dataset` with the withdrawals of the model `name`, and with drift checks if it has a champion."""

    def measure_embedding_drift(dataset: Dataset, snapshot: Snapshot) -> dict[str, Measurement]:
        try:
            return _measure_drift(resolve_version(name), dataset, snapshot)
        except DiptychError as error:  # A champion that cannot run must not stop the run that would replace it.
            logger.warning("Image and text drift were not measured. %s", error)
            return {}

    return validate_dataset(
        source,
        config,
        previous=load_champion_snapshot(name),
        exclude=build_withdrawal_filter(name),
        measure_embedding_drift=measure_embedding_drift,
    )


def _measure_drift(champion: ModelVersion, dataset: Dataset, snapshot: Snapshot) -> dict[str, Measurement]:
    """Encode a sample of the new records with `champion`, and test each modality against the states in its index."""
    previous_frame = champion.snapshot.frame
    new_rows = {modality: select_new_rows(modality, snapshot.frame, previous_frame) for modality in MODALITIES}
    modalities = [modality for modality in MODALITIES if len(new_rows[modality]) >= MIN_GROUP_COUNT]
    if not modalities or dataset.kind != champion.metadata.kind:
        return {}
    from diptych.monitoring.drift import detect_drift
    from diptych.monitoring.reference import Sample
    from diptych.retrieval.embedder import Embedder

    embedder = Embedder.load(champion.fetch_model_directory(), encoders=champion.encoders_directory)
    indexed_frame = previous_frame[previous_frame["id"].isin(champion.index_snapshot.frame["id"])]
    records_by_id = {record.id: record for record in dataset.records}
    measurements = {}
    for modality in modalities:
        rows = new_rows[modality]
        baseline_rows = select_baseline_rows(rows, indexed_frame)
        if baseline_rows is None:
            logger.warning(
                "Drift of the %s was not measured: %s indexes too few of its own records.", modality, champion
            )
            continue
        index = champion.open_index({record_id for frame in baseline_rows for record_id in frame["id"]})[modality]
        # A purge removes records from the index, but not from its snapshot.
        frames = [frame[frame["id"].isin(index.ids)] for frame in baseline_rows]
        if any(frame.empty for frame in frames):
            continue
        reference, held_out = (
            Sample.from_states(index.read_states(frame["id"].map(index.rows).tolist()).states, frame)
            for frame in frames
        )
        encoded = embedder.encode(modality, [records_by_id[record_id] for record_id in rows["id"]])
        result = detect_drift(reference, held_out, Sample.from_states(encoded.states, rows))
        description = (
            f"p = {result.p_value:.3f} for {len(rows):,} new records against {len(held_out):,} held-out ones; "
            f"{result.outlier_fraction:.0%} are outliers, where 5% are expected"
        )
        measurements[_RULE_NAMES[modality]] = Measurement(1 - result.p_value, description)
    return measurements
