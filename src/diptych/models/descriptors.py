"""Descriptors: short vectors of the encoders' features, in which a change of the input distribution is visible.

An embedding is trained to discard whatever does not help retrieval. It maps an unrelated photo near some ultrasound
class, and its training records are not exchangeable with unseen ones.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from diptych.models.ragged import FeatureBatch, Ragged

_DIMENSIONS = 256
_STATE_KEY = "descriptor"
_FEATURE_NAMES = "resnet", "siglip"


def build_descriptor_state(features: FeatureBatch, network_output: Tensor) -> FeatureBatch:
    """Return the descriptors of N records as an index state. Texts without SigLIP use the (N, D) `network_output`."""
    pooled = [features[name].mean().float() for name in _FEATURE_NAMES if name in features] or [network_output]
    descriptors = _fold_dimensions(torch.cat([normalize(vectors) for vectors in pooled], 1))
    return {_STATE_KEY: Ragged.from_single_rows(descriptors.half())}


def get_descriptors(states: FeatureBatch) -> Tensor:
    """Return the float32 descriptors in index states, or the embeddings for a model that stores none."""
    return _fold_dimensions(states.get(_STATE_KEY, states["vector"]).values.float())


def _fold_dimensions(vectors: Tensor) -> Tensor:
    """Sum every 256th coordinate, as feature hashing does. Shapes: (N, D) -> (N, min(D, 256))."""
    if vectors.shape[1] <= _DIMENSIONS:
        return vectors
    return pad(vectors, (0, -vectors.shape[1] % _DIMENSIONS)).unflatten(1, (-1, _DIMENSIONS)).sum(1)
