"""The result of encoding one modality of a batch of records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from diptych.models.ragged import FeatureBatch, Ragged, concatenate_batches, select_records


@dataclass(frozen=True, eq=False)
class EncodedBatch:
    """The embeddings of N records, with the features for re-ranking and explanations, but no text or pixels.

    Attributes:
        states: The embedding under "vector", and the features from `ModelSpec.build_index_state`.
    """

    states: FeatureBatch

    def __len__(self) -> int:
        return len(self.states["vector"])

    @property
    def vectors(self) -> np.ndarray:
        """The float32 embeddings, (N, D)."""
        return self.states["vector"].values.numpy()

    def select_rows(self, rows: Sequence[int] | np.ndarray) -> "EncodedBatch":
        """Return the records at `rows`, in that order. Half-precision features are converted to float32."""
        return EncodedBatch(select_records(self.states, torch.tensor(rows, dtype=torch.long)))

    def serialize_states(self) -> list[bytes]:
        """Return one safetensors document per record, as the `state` column of an index stores it."""
        per_record = {name: rows.values.split(rows.counts.tolist()) for name, rows in self.states.items()}
        return [
            safetensors.torch.save({name: tensors[row].clone() for name, tensors in per_record.items()})
            for row in range(len(self))
        ]

    @classmethod
    def from_serialized_states(cls, documents: Sequence[bytes]) -> "EncodedBatch":
        """Invert `serialize_states`. `documents` must not be empty."""
        batches = [
            {name: Ragged(values, [len(values)]) for name, values in safetensors.torch.load(document).items()}
            for document in documents
        ]
        return cls(concatenate_batches(batches))
