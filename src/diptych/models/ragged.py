"""Batches of variable-length records, stored flat as in PyTorch Geometric's mini-batches."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor


class Ragged:
    """A ragged tensor of N records: record i has `counts[i]` consecutive rows of `values`.

    Shapes: values (R, ...), counts (N,), where R = counts.sum().
    """

    def __init__(self, values: Tensor, counts: Tensor | Sequence[int]) -> None:
        self.values = values
        self.counts = torch.as_tensor(counts).to(values.device, torch.long)

    @classmethod
    def from_single_rows(cls, values: Tensor) -> "Ragged":
        """Make each row of `values` a record."""
        return cls(values, torch.ones(len(values)))

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def offsets(self) -> Tensor:
        """The index of each record's first row, (N,)."""
        return self.counts.cumsum(0) - self.counts

    @cached_property
    def batch_index(self) -> Tensor:
        """The index of each row's record, (R,)."""
        return torch.repeat_interleave(self.counts)

    @cached_property
    def positions(self) -> Tensor:
        """The index of each row within its record, (R,)."""
        return torch.arange(len(self.batch_index), device=self.counts.device) - self.offsets[self.batch_index]

    def with_values(self, values: Tensor) -> "Ragged":
        """Return a ragged tensor with the same counts and other `values`."""
        return Ragged(values, self.counts)

    def index_select(self, indices: Tensor) -> "Ragged":
        """Return the records at `indices`. Floating-point values, stored as float16, are converted to float32."""
        indices = indices.to(self.counts.device)
        counts = self.counts[indices]
        shifts = torch.repeat_interleave(self.offsets[indices] - (counts.cumsum(0) - counts), counts)
        values = self.values.index_select(0, torch.arange(len(shifts), device=shifts.device) + shifts)
        return Ragged(values.float() if values.is_floating_point() else values, counts)

    def filter_rows(self, keep_mask: Tensor) -> "Ragged":
        """Keep the rows where the (R,) `keep_mask` is true. The number of records is unchanged."""
        return Ragged(self.values[keep_mask], torch.bincount(self.batch_index[keep_mask], minlength=len(self)))

    def sum(self) -> Tensor:
        """Sum each record's rows in float32: (N, ...)."""
        values = self.values.float()
        return values.new_zeros(len(self), *values.shape[1:]).index_add(0, self.batch_index, values)

    def mean(self) -> Tensor:
        """Average each record's rows: (N, D). A record without rows gives zeros."""
        return self.sum() / self.counts.clamp(min=1)[:, None]

    def to_padded(self) -> Tensor:
        """Return a zero-padded tensor of shape (N, counts.max(), ...)."""
        shape = (len(self), int(self.counts.max()), *self.values.shape[1:])
        return self.values.new_zeros(shape).index_put((self.batch_index, self.positions), self.values)


TensorDict = dict[str, Tensor]
FeatureBatch = dict[str, Ragged]
"""The features of one modality of N records, by feature name."""


def split_into_chunks(batch: FeatureBatch, max_records: int = 128, max_rows: int = 30_000) -> tuple[Tensor, ...]:
    """Return consecutive ranges of record indices. A range exceeds `max_rows` by at most its last record."""
    row_counts = torch.stack([feature.counts for feature in batch.values()]).amax(0).clamp(min=max_rows // max_records)
    chunk_ids = (row_counts.cumsum(0) - row_counts) // max_rows
    _, chunk_sizes = chunk_ids.unique_consecutive(return_counts=True)
    return torch.arange(len(row_counts)).split(chunk_sizes.tolist())


def select_records(batch: FeatureBatch, indices: Tensor, device: torch.device | None = None) -> FeatureBatch:
    """Apply `Ragged.index_select` to every feature, and move the result to `device` if one is given."""
    selected = {name: feature.index_select(indices) for name, feature in batch.items()}
    if device is None:
        return selected
    return {name: feature.with_values(feature.values.to(device)) for name, feature in selected.items()}


def concatenate_batches(batches: Sequence[FeatureBatch]) -> FeatureBatch:
    """Concatenate the records of one or more batches that have the same features."""
    return {
        name: Ragged(
            torch.cat([batch[name].values for batch in batches]),
            torch.cat([batch[name].counts for batch in batches]),
        )
        for name in batches[0]
    }


def concatenate_on_disk(batches: Iterable[FeatureBatch], directory: Path) -> FeatureBatch:
    """Concatenate like `concatenate_batches`, with one batch in memory at a time.

    The result is memory-mapped from unlinked temporary files in `directory`.
    """
    counts: dict[str, list[Tensor]] = defaultdict(list)
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = defaultdict(lambda: stack.enter_context(tempfile.TemporaryFile(dir=directory)))
        for batch in batches:
            # A feature that appears under two names is written once.
            unique_features = {feature: name for name, feature in batch.items()}
            for feature, name in unique_features.items():
                files[name].write(feature.values.contiguous().numpy().data)
                files[name].flush()
                counts[name].append(feature.counts)
        mapped = {
            feature: _map_file(files[name], feature.values, torch.cat(counts[name]))
            for feature, name in unique_features.items()
        }
    return {name: mapped[feature] for name, feature in batch.items()}


def _map_file(file: IO[bytes], example_values: Tensor, counts: Tensor) -> Ragged:
    shape = (int(counts.sum()), *example_values.shape[1:])
    if not all(shape):  # An empty file cannot be mapped.
        return Ragged(example_values.new_empty(shape), counts)
    return Ragged(torch.from_numpy(np.memmap(file, example_values.numpy().dtype, shape=shape)), counts)
