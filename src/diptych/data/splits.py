"""Hash-based split assignment, which keeps related records together and is stable as a dataset grows."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from diptych.config.data import DataConfig
from diptych.data.records import SPLITS, Record, Split

MIN_SPLIT_SIZE = 2

# A split is depleted if clustering leaves it under a third of the records that were hashed to it.
_DEPLETION_FACTOR = 3


@dataclass
class _RecordCluster:
    record_indices: list[int]
    hash_values: list[float]
    """The distinct hash values of its records, in ascending order."""
    split: Split
    is_derived: bool
    """Whether `split` comes from the hash, not from the manifest."""


def assign_splits(records: Sequence[Record], config: DataConfig, cluster_labels: Sequence[int]) -> list[Split]:
    """Return each record's split: the declared one, or else one derived from a hash of its group or id.

    The hash value lies in [0, 1), which is partitioned as

        0 ... test ... | ......... train ......... | ... val ... 1

    If records with the same value in `cluster_labels` conflict, train takes precedence over val, and val over test.
    New data can therefore move a record towards train, but not into test, unless that rule would deplete a split.
    """
    declared_splits = [None if config.resplit else record.split for record in records]
    derives_val = "val" not in declared_splits

    def get_split(hash_value: float) -> Split:
        if hash_value < config.test_fraction:
            return "test"
        return "val" if hash_value >= 1 - config.val_fraction else "train"

    hash_values = [_hash_to_unit_interval(record) for record in records]
    hashed_splits = list(map(get_split, hash_values))
    clusters = []
    for indices in _group_indices(cluster_labels):
        declared: set[Split] = {name for index in indices if (name := declared_splits[index])}
        hashed = {hashed_splits[index] for index in indices}
        may_move_to_val = derives_val and declared == {"train"}
        if may_move_to_val:
            split: Split = "val" if hashed == {"val"} else "train"
        else:
            split = min(declared or hashed, key=SPLITS.index)
        cluster_hash_values = sorted({hash_values[index] for index in indices})
        clusters.append(_RecordCluster(indices, cluster_hash_values, split, may_move_to_val or not declared))

    # Hashing can leave a split of a tiny dataset empty. It then takes the clusters nearest to its interval.
    if not any(declared_splits):
        _refill_depleted_split("test", clusters, records, hashed_splits)
        _fill_small_split("test", sorted(clusters, key=lambda cluster: cluster.hash_values[-1]))
    if derives_val:
        _refill_depleted_split("val", clusters, records, hashed_splits)
        _fill_small_split("val", sorted(clusters, key=lambda cluster: -cluster.hash_values[0]))
    splits: dict[int, Split] = {}
    for cluster in clusters:
        for index in cluster.record_indices:
            splits[index] = cluster.split if cluster.is_derived else declared_splits[index] or cluster.split
    return [splits[index] for index in range(len(records))]


def find_leak_sources(records: Sequence[Record], cluster_labels: Sequence[int]) -> dict[int, int]:
    """Map each leaked record's index to that of a record in its cluster whose split takes precedence (train first)."""
    sources = {}
    for indices in _group_indices(cluster_labels):
        source = min(indices, key=lambda index: SPLITS.index(records[index].split or "train"))
        sources.update({index: source for index in indices if records[index].split != records[source].split})
    return sources


def _hash_to_unit_interval(record: Record) -> float:
    return int.from_bytes(hashlib.sha256((record.group or record.id).encode()).digest()[:6]) / 2**48


def _group_indices(cluster_labels: Sequence[int]) -> list[list[int]]:
    indices_by_label = defaultdict(list)
    for index, label in enumerate(cluster_labels):
        indices_by_label[label].append(index)
    return list(indices_by_label.values())


def _refill_depleted_split(
    split: Split, clusters: list[_RecordCluster], records: Sequence[Record], hashed_splits: list[Split]
) -> None:
    """If `split` is depleted, assign it each small cluster whose first record by id was hashed to it.

    With four copies of every image, only one cluster in 625 has all of its records hashed to test.
    """
    derived = [cluster for cluster in clusters if cluster.is_derived]
    expected_count = sum(hashed_splits[index] == split for cluster in derived for index in cluster.record_indices)
    if _count_records(derived, split) * _DEPLETION_FACTOR >= expected_count:
        return
    for cluster in derived:
        first_index = min(cluster.record_indices, key=lambda index: records[index].id)
        is_small = 2 * len(cluster.record_indices) <= expected_count
        if hashed_splits[first_index] == split and cluster.split != "test" and is_small:
            cluster.split = split


def _fill_small_split(split: Split, clusters: list[_RecordCluster]) -> None:
    """Move derived train clusters to `split`, in the order of `clusters`, until it has `MIN_SPLIT_SIZE` records."""
    split_size = _count_records(clusters, split)
    train_size = _count_records(clusters, "train")
    for cluster in clusters:
        if split_size >= MIN_SPLIT_SIZE:
            return
        size = len(cluster.record_indices)
        if cluster.is_derived and cluster.split == "train" and train_size - size >= max(size, MIN_SPLIT_SIZE):
            cluster.split = split
            split_size += size
            train_size -= size


def _count_records(clusters: list[_RecordCluster], split: Split) -> int:
    return sum(len(cluster.record_indices) for cluster in clusters if cluster.split == split)
