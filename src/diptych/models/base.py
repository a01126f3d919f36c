"""The dual encoder's interface, its training data, and the input layers that both networks use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from diptych.data.records import Modality
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict, select_records, split_into_chunks

ComputeSharded = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]
"""`compute_sharded(compute, rows)` returns `compute(rows)`, and may split `rows` across ranks."""

# At unit variance the network overfits ResNet's many dimensions and underuses SigLIP's, which generalize better.
_RESNET_STD_WITH_SIGLIP = 0.25
_SCALER_SAMPLE_SIZE = 10_000


def build_pair_mask(content_ids: Tensor) -> Tensor:
    """Mark the pairs of records that have identical images or identical texts. Shapes: (N, 2) -> (N, N)."""
    return (content_ids[:, None] == content_ids).any(2)


@dataclass(frozen=True)
class PairedFeatures:
    """The features and targets of N records that have both modalities."""

    images: FeatureBatch
    texts: FeatureBatch
    labels: Tensor
    """Multi-hot, (N, C). C is 0 without labels."""
    content_ids: Tensor
    """(N, 2): an id of each record's images, and one of its text. Identical content has equal ids."""

    def __len__(self) -> int:
        return len(self.labels)

    def get_features(self, modality: Modality) -> FeatureBatch:
        return self.images if modality == "images" else self.texts

    def get_pair_mask(self, rows: Tensor) -> Tensor:
        """Mark the positive pairs among the records at `rows`. Shapes: (B,) -> (B, B)."""
        return build_pair_mask(self.content_ids[rows])

    def select_rows(self, rows: Tensor) -> "PairedFeatures":
        return PairedFeatures(
            select_records(self.images, rows),
            select_records(self.texts, rows),
            self.labels[rows],
            self.content_ids[rows],
        )


class FeatureScaler(nn.Module):
    """Subtract the training mean and divide by one scalar. Shapes: (R, dim) -> (R, dim).

    Frozen features share a large mean component, on which a triplet loss collapses.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(dim))
        self.scale = nn.Buffer(torch.ones(()))

    def fit(self, feature: Ragged, target_std: float) -> None:
        """Estimate the statistics from a strided sample of rows, so that outputs have `target_std`."""
        sample = feature.values[:: len(feature.values) // _SCALER_SAMPLE_SIZE + 1].float()
        self.mean.copy_(sample.mean(0))
        self.scale.copy_((sample - self.mean).square().mean().sqrt().clamp(min=1e-3) / target_std)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale


class FeatureProjection(nn.Module):
    """Standardize several frozen features, concatenate them in the order of `input_dims`, and apply a linear layer.

    Shapes: for each name, (R, input_dims[name]) -> (R, output_dim).
    """

    def __init__(self, input_dims: Mapping[str, int], output_dim: int, dropout: float) -> None:
        super().__init__()
        self.input_names = list(input_dims)
        self.scalers = nn.ModuleDict({name: FeatureScaler(dim) for name, dim in input_dims.items()})
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(sum(input_dims.values()), output_dim)

    def fit(self, features: FeatureBatch) -> None:
        """Fit each input's scaler to the training `features`."""
        for name, scaler in self.scalers.items():
            target_std = _RESNET_STD_WITH_SIGLIP if name == "resnet" and "siglip" in self.scalers else 1
            scaler.fit(features[name], target_std)  # type: ignore[operator]

    def forward(self, features: TensorDict) -> Tensor:
        scaled = torch.cat([scaler(features[name]) for name, scaler in self.scalers.items()], 1)
        return self.linear(self.dropout(scaled))


class DualEncoder(nn.Module, ABC):
    """An image tower and a text tower. Each reads one modality, so no label or paired item leaks into an embedding."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def fit_inputs(self, train: PairedFeatures, pretrained_embeddings: Tensor) -> None:
        """Fit the input scalers, and copy in the result of `TextInputBuilder.build_pretrained_embeddings`."""

    @abstractmethod
    def encode_images(self, images: FeatureBatch) -> Tensor:
        """Embed the images of N records: (N, D)."""

    @abstractmethod
    def encode_texts(self, texts: FeatureBatch) -> Tensor:
        """Embed the texts of N records: (N, D)."""

    @abstractmethod
    def forward(self, pairs: PairedFeatures, rows: Tensor, epoch: int, compute_sharded: ComputeSharded) -> TensorDict:
        """Return the weighted loss terms of one batch, by name.

        Args:
            pairs: The whole training split.
            rows: The batch's indices into `pairs`, (B,). Every rank passes the same ones.
            epoch: The zero-based epoch, for losses that have a warm-up.
            compute_sharded: Runs a tower on this rank's shard and gathers all outputs.
        """

    def compute_label_scores(self, embeddings: Tensor) -> Tensor | None:
        """Apply the label head, or return None if the network has none. Shapes: (N, D) -> (N, C)."""
        return None

    @torch.no_grad()
    def encode_in_chunks(self, modality: Modality, features: FeatureBatch) -> Tensor:
        """Switch to evaluation mode and embed any number of records. Returns (N, D) on the CPU."""
        self.eval()
        encode = self.encode_images if modality == "images" else self.encode_texts
        chunks = split_into_chunks(features)
        return torch.cat([encode(select_records(features, rows, self.device)).cpu() for rows in chunks])
