"""Monotonic alignment of a procedure's photos to its steps, by dynamic programming."""

import torch
from torch import Tensor

from diptych.models.fusion.pooling import PairedPooling
from diptych.models.ragged import FeatureBatch, Ragged

# Both are small relative to differences in cosine similarity, so they act as tie-breakers.
_SHARED_INGREDIENT_BONUS = 0.02
_DISPLACEMENT_PENALTY = 0.05


def compute_state_affinities(texts: FeatureBatch, images: FeatureBatch, pooling: PairedPooling) -> Tensor:
    """Apply `compute_affinities` to the index states of N pairs. Returns (N, max photos, max steps)."""
    if "siglip" in images:
        steps = pooling.texts.center_and_normalize(texts.get("siglip", texts["nodes"]))
        photos = pooling.images.center_and_normalize(images["siglip"])
    else:
        steps = texts["nodes"].with_values(texts["nodes"].values[:, :0])
        photos = images["photos"]
    return compute_affinities(steps, photos, texts["edges"], images["edges"])


def compute_affinities(steps: Ragged, photos: Ragged, step_edges: Ragged, photo_edges: Ragged) -> Tensor:
    """Score each photo against each step, for N pairs: cosine + shared ingredients - difference in relative position.

    Args:
        steps: (S, D) unit vectors. D is 0 without SigLIP.
        photos: (P, D) unit vectors in the same space.
        step_edges: (step index, ingredient id) rows.
        photo_edges: (photo index, ingredient id) rows.

    Returns:
        (N, max photos, max steps), with -inf after a record's last step.
    """
    affinities = photos.to_padded() @ steps.to_padded().transpose(1, 2)
    _, max_photos, max_steps = affinities.shape
    ingredient_ids = torch.cat([step_edges.values[:, 1], photo_edges.values[:, 1]]).unique()
    photo_ingredients = _build_adjacency(photo_edges, max_photos, ingredient_ids)
    step_ingredients = _build_adjacency(step_edges, max_steps, ingredient_ids)
    photo_positions = (torch.arange(max_photos) + 0.5) / photos.counts[:, None]
    step_positions = (torch.arange(max_steps) + 0.5) / steps.counts[:, None]
    affinities += _SHARED_INGREDIENT_BONUS * photo_ingredients @ step_ingredients.transpose(1, 2)
    affinities -= _DISPLACEMENT_PENALTY * (photo_positions[:, :, None] - step_positions[:, None]).abs()
    return affinities.masked_fill(step_positions[:, None] > 1, -torch.inf)


def compute_alignment_scores(affinities: Tensor, photo_counts: Tensor) -> Tensor:
    """Return the mean affinity of each pair's best alignment. Shapes: (N, photos, steps), (N,) -> (N,)."""
    final_scores = _compute_cumulative_scores(affinities)[torch.arange(len(affinities)), photo_counts - 1]
    return final_scores.amax(1) / photo_counts


def find_best_alignment(affinities: Tensor) -> list[int]:
    """Return each photo's step index in the best alignment of one pair. Shapes: affinities (photos, steps)."""
    step_index = affinities.shape[1] - 1
    reversed_alignment = []
    for scores in _compute_cumulative_scores(affinities[None])[0].flip(0):
        step_index = int(scores[: step_index + 1].argmax())
        reversed_alignment.append(step_index)
    return reversed_alignment[::-1]


def _build_adjacency(edges: Ragged, max_items: int, ingredient_ids: Tensor) -> Tensor:
    """Return the dense (N, max_items, len(ingredient_ids)) form of `edges`. `ingredient_ids` is sorted."""
    adjacency = torch.zeros(len(edges), max_items, len(ingredient_ids))
    columns = torch.searchsorted(ingredient_ids, edges.values[:, 1].contiguous())
    adjacency[edges.batch_index, edges.values[:, 0], columns] = 1
    return adjacency


def _compute_cumulative_scores(affinities: Tensor) -> Tensor:
    """Entry [n, p, s] is the best total affinity of photos 0 to p, with non-decreasing steps and photo p at step s."""
    scores = [affinities[:, 0]]
    for photo_index in range(1, affinities.shape[1]):
        scores.append(scores[-1].cummax(1).values + affinities[:, photo_index])
    return torch.stack(scores, 1)
