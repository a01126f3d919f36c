"""The reference set: the records on which the two models are compared, independent of the challenger's data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from diptych.data.dataset import Dataset, hash_text
from diptych.data.leakage import filter_held_out_records
from diptych.data.records import ImageRef, Record
from diptych.registry.data_verification import verify_data_sources
from diptych.registry.datasets import read_external_dataset
from diptych.registry.model_version import ModelVersion
from diptych.registry.withdrawals import WithdrawalLog


def read_pinned_reference(version: ModelVersion, source: str) -> Dataset:
    """Read `gate.reference` with the version's data settings: its test split if it names one, or else all of it."""
    dataset, _ = read_external_dataset(version, source, {"resplit": False})
    test_records = dataset.get_split("test") if dataset.declares_splits else []
    records = test_records or dataset.records
    return Dataset([record for record in records if record.images and record.passages], dataset.kind)


def recover_test_records(champion: ModelVersion, challenger: ModelVersion, dataset: Dataset) -> list[Record]:
    """Rebuild the champion's test records with the pairing, labels and metadata of its snapshot.

    A version stores hashes and no content. Each text and image is therefore looked up by its hash: in `dataset`, where
    it may belong to another record by now, and then in the champion's archive and source.

    Returns:
        The records that were recovered, except withdrawn ones and the groups that the challenger was fitted on.
    """
    frame = champion.snapshot.frame
    withdrawn_ids = WithdrawalLog.read().find_withdrawn_ids(champion.name, champion.snapshot)
    rows = [row for row in frame[frame["split"] == "test"].itertuples() if row.id not in withdrawn_ids]
    texts: dict[str, Record] = {}
    images: dict[str, tuple[ImageRef, Record]] = {}
    for records in _iter_content_sources(champion, dataset, withdrawn_ids):
        for record in records:
            texts.setdefault(hash_text(record), record)
            for image in record.images:
                images.setdefault(image.sha256, (image, record))
        available_rows = [row for row in rows if row.text_sha256 in texts and images.keys() >= set(row.image_sha256s)]
        if len(available_rows) == len(rows):
            break
    recovered = [
        replace(
            texts[row.text_sha256],
            id=row.id,
            images=tuple(images[digest][0] for digest in row.image_sha256s),
            labels=tuple(row.labels),
            group=images[row.image_sha256s[0]][1].group,
            # The current data only adds columns, so that dropping or renaming a value cannot hide a slice.
            metadata=images[row.image_sha256s[0]][1].metadata | row.metadata,
            split="test",
        )
        for row in available_rows
    ]
    # The challenger's data may have lost its group column, so the champion's groups decide what is excluded.
    group_keys = {row.id: row.group_key or row.id for row in available_rows}
    held_out_ids = {record.id for record in filter_held_out_records(recovered, challenger.snapshot, champion.snapshot)}
    fitted_groups = {key for record_id, key in group_keys.items() if record_id not in held_out_ids}
    return [
        replace(record, group=record.group or group_keys[record.id])
        for record in recovered
        if group_keys[record.id] not in fitted_groups
    ]


def pool_test_records(reference: Sequence[Record], test_records: Sequence[Record]) -> list[Record]:
    """Add to the champion's test records those of `test_records` that are new and use the same labels."""
    image_hashes = {image.sha256 for record in reference for image in record.images}
    reference_ids = {record.id for record in reference}
    labels = {label for record in reference for label in record.labels}
    new_records = [
        record
        for record in test_records
        if record.id not in reference_ids
        and not image_hashes.issuperset(image.sha256 for image in record.images)
        and (not labels or (record.labels and labels.issuperset(record.labels)))
    ]
    return sorted([*reference, *new_records], key=lambda record: record.id)


def _iter_content_sources(champion: ModelVersion, dataset: Dataset, withdrawn_ids: set[str]) -> Iterator[list[Record]]:
    yield dataset.records
    metadata = champion.retrieval_metadata
    for source in verify_data_sources(metadata.data, metadata.kind, champion.snapshot, withdrawn_ids):
        yield source.dataset.records
