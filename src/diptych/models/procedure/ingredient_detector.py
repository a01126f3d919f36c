"""Detect the ingredients in each photo. The detections are the edges of the image graph."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.pooling import center_name_vectors
from diptych.models.ragged import FeatureBatch, Ragged


class IngredientDetector(FittedModule):
    """Threshold the classifier's logits plus, after `fit`, SigLIP's zero-shot similarity to each ingredient name.

    `forward` replaces the feature `logits` by `edges`, which has a (photo index, ingredient id) row per detection. It
    needs the (C,) `thresholds`, which are selected on validation scores.
    """

    siglip_mean: Tensor
    name_vectors: Tensor | None
    thresholds: Tensor

    def fit(self, train_images: FeatureBatch, name_vectors: Tensor, similarity_weight: float) -> None:
        """Add `similarity_weight` times the centered cosine to each of the (C, D) `name_vectors` to the scores."""
        self.siglip_mean = train_images["siglip"].values.mean(0, dtype=torch.float32)
        self.name_vectors = similarity_weight * normalize(center_name_vectors(name_vectors))

    def compute_scores(self, images: FeatureBatch) -> Tensor:
        """Return a score per photo and ingredient: (P, C)."""
        logits = images["logits"].values
        if self.name_vectors is None:
            return logits
        return logits + normalize(images["siglip"].values - self.siglip_mean) @ self.name_vectors.T

    def forward(self, images: FeatureBatch) -> FeatureBatch:
        photo_rows, ingredient_ids = (self.compute_scores(images) >= self.thresholds).nonzero().T
        features = dict(images)
        photos = features.pop("logits")
        edges = torch.stack([photos.positions[photo_rows], ingredient_ids], 1)
        features["edges"] = Ragged(edges, torch.bincount(photos.batch_index[photo_rows], minlength=len(photos)))
        return features
