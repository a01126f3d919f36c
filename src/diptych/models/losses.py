"""The loss functions of both models. Each returns a mean over the batch."""

import torch
from torch import Tensor
from torch.nn import functional

TEMPERATURE = 0.1


def compute_class_centers(label_embeddings: Tensor, labels: Tensor, default_centers: Tensor) -> Tensor:
    """Return mu_j = sum_i y_ij s_i / sum_i y_ij, or `default_centers[j]` for a class that is absent from the batch.

    Shapes: label_embeddings (N, D), labels (N, C), default_centers (C, D) -> (C, D).
    """
    class_sizes = labels.sum(0)[:, None]
    return torch.where(class_sizes > 0, labels.T @ label_embeddings / class_sizes.clamp(min=1), default_centers)


def compute_center_loss(embeddings: Tensor, labels: Tensor, centers: Tensor, delta: float = 1.0) -> Tensor:
    """Compute the contrastive-center loss of one modality (Qi and Su, 2017). It is a sum of ratios:

        1/n sum_i sum_j y_ij |x_i - mu_j|^2 / (sum_{z != j} |x_i - mu_z|^2 + delta)

    Shapes: embeddings (N, D), labels (N, C), centers (C, D).
    """
    squared_distances = _compute_squared_distances(embeddings, centers)
    weighted_distances = labels * squared_distances
    denominators = squared_distances.sum(1, keepdim=True) - squared_distances + delta
    return (weighted_distances / denominators).sum() / len(embeddings)


def compute_label_norm_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """Compute 1/n sum_i |predictions_i - labels_i|_2 over (N, C) inputs. Unlabeled records contribute 0."""
    return ((predictions - labels).norm(dim=1) * labels.any(1)).mean()


def compute_label_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the cross-entropy with `normalize_labels(labels)` over (N, C) inputs. Unlabeled records contribute 0."""
    return functional.cross_entropy(logits, normalize_labels(labels))


def normalize_labels(labels: Tensor) -> Tensor:
    """Scale each multi-hot row to sum to 1. A row of zeros is unchanged."""
    return labels / labels.sum(1, keepdim=True).clamp(min=1)


def compute_contrastive_loss(
    images: Tensor, texts: Tensor, pair_mask: Tensor, temperature: float = TEMPERATURE
) -> Tensor:
    """Compute symmetric InfoNCE on cosine similarities. Pairs in `pair_mask` are not used as negatives.

    Shapes: images (N, D), texts (N, D), pair_mask (N, N).
    """
    logits = functional.normalize(images) @ functional.normalize(texts).T / temperature
    targets = torch.arange(len(logits), device=logits.device)
    logits = logits.masked_fill(pair_mask & (targets != targets[:, None]), -torch.inf)
    return (functional.cross_entropy(logits, targets) + functional.cross_entropy(logits.T, targets)) / 2


def compute_class_contrastive_loss(images: Tensor, texts: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Compute symmetric InfoNCE in which pairs that share a label are positives. Unlabeled anchors contribute 0.

    Shapes: unit vectors images (N, D) and texts (N, D), labels (N, C).
    """
    logits = images @ texts.T / temperature
    targets = (labels @ labels.T > 0).float()
    return (compute_label_cross_entropy(logits, targets) + compute_label_cross_entropy(logits.T, targets)) / 2


def compute_triplet_loss(
    images: Tensor, texts: Tensor, pair_mask: Tensor, margin: float, hardest_negative: bool
) -> Tensor:
    """Compute 1/n sum_a max(0, d(a, p) - min_n d(a, n) + margin), with both images and texts as anchors.

    With `hardest_negative=False`, each anchor averages over all negatives that violate the margin, which prevents
    collapse early in training. Pairs in `pair_mask` are not used as negatives.

    Shapes: images (N, D), texts (N, D), pair_mask (N, N).
    """
    distances = _compute_squared_distances(images, texts).clamp(min=1e-12).sqrt()
    anchor_distances = torch.cat([distances, distances.T])
    positive_distances = distances.diagonal().repeat(2)[:, None]
    violations = (positive_distances - anchor_distances + margin).relu() * ~torch.cat([pair_mask, pair_mask.T])
    if hardest_negative:
        return violations.amax(1).sum() / len(images)
    violation_counts = (violations > 0).sum(1).clamp(min=1)
    return (violations.sum(1) / violation_counts).sum() / len(images)


def _compute_squared_distances(left: Tensor, right: Tensor) -> Tensor:
    return (left.square().sum(1)[:, None] + right.square().sum(1) - 2 * left @ right.T).clamp(min=0)
