"""The records of an index that has several segments, each with its own dataset and snapshot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from diptych.data.snapshot import Snapshot
from diptych.registry.version_metadata import DatasetMetadata
from diptych.utils.files import hash_json


class IndexedDataset(NamedTuple):
    """A dataset, and the snapshot of the records that an index has from it."""

    metadata: DatasetMetadata
    snapshot: Snapshot


def merge_snapshots(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Return the union of `snapshots`, in which a record replaces any earlier one with its id."""
    if len(snapshots) == 1:
        return snapshots[0]
    frame = pd.concat(snapshot.frame for snapshot in snapshots).drop_duplicates("id", keep="last")
    digest = hash_json([snapshot.digest for snapshot in snapshots])
    return replace(snapshots[0], frame=frame.sort_values("id", ignore_index=True), digest=digest)


def select_current_records(segments: Sequence[IndexedDataset]) -> list[IndexedDataset]:
    """Drop the records that a later segment replaces, and merge the segments that were read from one location.

    A manifest that grows daily is then read once, and not once per append.
    """
    later_ids: set[str] = set()
    datasets_by_location: dict[str, list[IndexedDataset]] = {}
    for metadata, snapshot in reversed(segments):
        frame = snapshot.frame[~snapshot.frame["id"].isin(later_ids)]
        later_ids.update(frame["id"])
        if len(frame):
            location = metadata.model_dump_json(include={"source", "settings", "archive"})
            datasets_by_location.setdefault(location, []).append(
                IndexedDataset(metadata, replace(snapshot, frame=frame))
            )
    return [
        IndexedDataset(datasets[-1].metadata, merge_snapshots([dataset.snapshot for dataset in datasets[::-1]]))
        for datasets in reversed(datasets_by_location.values())
    ]
