"""Relevance judgments: which candidates are correct results for a query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from diptych.data.pseudonyms import normalize_group
from diptych.data.records import Record
from diptych.evaluation.slices import SliceName, encode_slices
from diptych.utils.arrays import factorize

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Relevance:
    """Relevance among N paired records. Relevance is symmetric, so one object serves both directions."""

    label_names: tuple[str, ...]
    labels: np.ndarray
    """(N, C) multi-hot booleans."""
    texts: np.ndarray
    """(N,) integer codes, equal for identical texts."""
    images: np.ndarray
    """(N,) integer codes, equal for identical image sequences."""
    groups: np.ndarray
    """(N,) integer codes, equal within a group. A record without a group has a code of its own."""
    slice_names: tuple[SliceName, ...]
    slices: np.ndarray
    """(N, S) booleans: the metadata slices of each record. They select queries, and do not affect relevance."""

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> "Relevance":
        """Build the relevance of paired records from their content."""
        slice_names, slices = encode_slices([record.metadata for record in records])
        return cls(
            *_encode_labels([record.labels for record in records]),
            texts=factorize((record.title, record.passages) if record.passages else record.id for record in records),
            images=factorize(tuple(image.sha256 for image in record.images) or record.id for record in records),
            groups=factorize((normalize_group(record.group),) if record.group else record.id for record in records),
            slice_names=slice_names,
            slices=slices,
        )

    @classmethod
    def from_snapshot_rows(cls, rows: "pd.DataFrame") -> "Relevance":
        """Build the relevance of paired records from their hashes in a snapshot."""
        slice_names, slices = encode_slices(list(rows["metadata"]))
        return cls(
            *_encode_labels(list(rows["labels"])),
            texts=factorize(rows["text_sha256"]),
            images=factorize(map(tuple, rows["image_sha256s"])),
            groups=factorize((row.group_key,) if row.group_key else row.id for row in rows.itertuples()),
            slice_names=slice_names,
            slices=slices,
        )

    def __len__(self) -> int:
        return len(self.groups)

    def select_rows(self, rows: np.ndarray) -> "Relevance":
        """Return the relevance among the records at `rows`."""
        arrays = ("labels", "texts", "images", "groups", "slices")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    @property
    def query_subsets(self) -> np.ndarray:
        """(N, C + S) booleans: the subsets of queries that are scored separately, by label and then by slice."""
        return np.hstack([self.labels, self.slices])

    def get_label_names(self, row: int) -> list[str]:
        """Return one record's labels."""
        return [self.label_names[column] for column in np.flatnonzero(self.labels[row])]

    def get_slice_column(self, slice_index: int) -> int:
        """Return the column of `query_subsets` for a column of `slices`."""
        return len(self.label_names) + slice_index

    def get_pair_mask(self, queries: np.ndarray) -> np.ndarray:
        """Return a (Q, N) mask of the records with the same text or the same images as each query index."""
        return (self.texts[queries, None] == self.texts) | (self.images[queries, None] == self.images)

    def get_label_mask(self, queries: np.ndarray) -> np.ndarray:
        """Return a (Q, N) mask of the records that share a label with each query index.

        A query without labels falls back to `get_pair_mask`.
        """
        is_relevant = np.zeros((len(queries), len(self)), dtype=bool)
        rows, columns = np.nonzero(self.labels[queries])
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            is_relevant[row] |= self._labels_by_class[column]
        is_unlabeled = ~self.labels[queries].any(axis=1)
        is_relevant[is_unlabeled] = self.get_pair_mask(queries[is_unlabeled])
        return is_relevant

    @cached_property
    def has_duplicate(self) -> np.ndarray:
        """(N,) booleans: whether another record has the same text or the same images."""
        return (np.bincount(self.texts)[self.texts] > 1) | (np.bincount(self.images)[self.images] > 1)

    @cached_property
    def _labels_by_class(self) -> np.ndarray:
        return np.ascontiguousarray(self.labels.T)


def _encode_labels(label_lists: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted label names, and an (N, C) multi-hot matrix."""
    names = tuple(sorted({label for labels in label_lists for label in labels}))
    columns = {name: column for column, name in enumerate(names)}
    matrix = np.zeros((len(label_lists), len(names)), dtype=bool)
    for row, labels in enumerate(label_lists):
        matrix[row, [columns[label] for label in labels]] = True
    return names, matrix
