"""Hubness: an item's overall similarity to the other modality."""

import math

import torch
from torch import Tensor

from diptych.data.records import Modality
from diptych.models.fitted_module import FittedModule

_SINKHORN_ITERATIONS = 4


class HubnessBank(FittedModule):
    """Estimate hubness against a bank of training pairs (x_j, y_j), never against other queries.

        hub(x) = log mean_j exp(<x, y_j> - hub(y_j)),    and symmetrically for y

    Dot products are logits. The two modalities' values depend on each other, and are solved by Sinkhorn iteration.

    Shapes: vectors (..., D) -> (...).
    """

    image_vectors: Tensor
    image_hubness: Tensor
    text_vectors: Tensor
    text_hubness: Tensor

    def fit(self, images: Tensor, texts: Tensor) -> None:
        """Store the (N, D) bank in float16, with the hubness of each of its rows."""
        logits = images @ texts.T
        self.text_hubness = torch.zeros(len(texts))
        for _ in range(_SINKHORN_ITERATIONS):
            self.image_hubness = _compute_log_mean_exp(logits - self.text_hubness)
            self.text_hubness = _compute_log_mean_exp(logits.T - self.image_hubness)
        self.image_vectors = images.half()
        self.text_vectors = texts.half()

    def forward(self, modality: Modality, vectors: Tensor) -> Tensor:
        if modality == "images":
            return _compute_log_mean_exp(vectors @ self.text_vectors.float().T - self.text_hubness)
        return _compute_log_mean_exp(vectors @ self.image_vectors.float().T - self.image_hubness)


def _compute_log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(-1) - math.log(values.shape[-1])
