"""The reduction of maximum inner product search to nearest neighbor search."""

import torch
from torch import Tensor

from diptych.data.records import MODALITIES, Modality
from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.score_fusion import ScoreFusion
from diptych.models.fusion.similarity_terms import PooledFeaturePair
from diptych.models.ragged import TensorDict


class EuclideanEmbedding(FittedModule):
    """An embedding whose Euclidean distances rank pairs as `fusion` does.

    Each modality has one padding coordinate, which is zero for the other modality:

        padding = sqrt(max_squared_norm - |vector|^2 - 2 offset)
        |image - text|^2 = (constant - 2 score) / scale^2

    Shapes: the pooled features of N records -> (N, D + 2), where D is the length of the fused vector.
    """

    max_image_squared_norm: Tensor
    max_text_squared_norm: Tensor
    scale: Tensor

    def __init__(self, fusion: ScoreFusion) -> None:
        super().__init__()
        self.fusion = fusion

    def fit(self, sample: PooledFeaturePair) -> None:
        """Set the maximum norms from `sample`, with a margin for unseen records, and a scale for distances near 1."""
        margin = torch.tensor(sum(self.fusion.weights.to_dict().values()) / 2)
        _, image_squared_norms = self._compute_vectors_and_norms("images", sample["images"])
        _, text_squared_norms = self._compute_vectors_and_norms("texts", sample["texts"])
        self.max_image_squared_norm = image_squared_norms.max() + margin
        self.max_text_squared_norm = text_squared_norms.max() + margin
        self.scale = (4 * margin).sqrt()

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        vectors, squared_norms = self._compute_vectors_and_norms(modality, pooled)
        max_squared_norm = self.max_image_squared_norm if modality == "images" else self.max_text_squared_norm
        padding = vectors.new_zeros(len(vectors), 2)
        padding[:, MODALITIES.index(modality)] = (max_squared_norm - squared_norms).clamp(min=0).sqrt()
        return torch.cat([vectors, padding], 1) / self.scale

    def _compute_vectors_and_norms(self, modality: Modality, pooled: TensorDict) -> tuple[Tensor, Tensor]:
        """Return the (N, D) fused vectors, and the (N,) values of |vector|^2 + 2 offset."""
        vectors, offsets = self.fusion(modality, pooled)
        return vectors, vectors.square().sum(1) + 2 * offsets
