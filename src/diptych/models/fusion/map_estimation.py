"""Maximum a posteriori (MAP) estimates of softmax models under Gaussian priors."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

_MATRIX_SCALING_STRENGTHS = (0, 0.3, 1)
_FOLD_COUNT = 4


def fit_softmax_weights(
    batches: Sequence[tuple[Tensor, Tensor]], prior_mean: Tensor, prior_std: Tensor | float, min_weight: float = 0.0
) -> Tensor:
    """Return the MAP estimate of the weights w >= `min_weight` in softmax(scores @ w).

    The objective is convex. With few validation records, the estimate stays close to `prior_mean`.

    Args:
        batches: Pairs of scores (queries, candidates, F) and targets (queries, candidates). A row of targets sums to
            1, or to 0 to ignore the query.
        prior_mean: (F,).
        prior_std: A scalar or (F,).
        min_weight: The lower bound of every weight.

    Returns:
        The weights, (F,).
    """

    def compute_loss_and_gradient(standardized_weights: Tensor) -> tuple[Tensor, Tensor]:
        loss = torch.zeros(())
        gradient = torch.zeros_like(standardized_weights)
        for scores, targets in batches:
            log_probabilities = (scores @ (prior_mean + standardized_weights * prior_std)).log_softmax(1)
            residuals = log_probabilities.exp() * targets.sum(1, keepdim=True) - targets
            loss -= (targets * log_probabilities).sum()
            gradient += residuals.flatten() @ scores.flatten(0, 1) * prior_std
        return loss, gradient

    # Optimize in units of `prior_std`, so that weights of different magnitudes converge at the same rate.
    lower_bounds = (min_weight - prior_mean) / prior_std
    weights = prior_mean + prior_std * _minimize_map_objective(compute_loss_and_gradient, lower_bounds)
    return torch.where(weights > min_weight + 1e-4 * prior_std, weights, min_weight)


def fit_matrix_scaling(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the matrix and bias that calibrate softmax(logits @ matrix + bias), with a prior centered on the identity.

    Ridge logits are under-confident for rare classes, and confuse some pairs of classes. The scale of the prior is
    chosen by cross-validation, and may be 0.

    Shapes: logits (N, C), targets (N, C) -> matrix (C, C), bias (C,).
    """
    record_count, class_count = logits.shape
    mean = logits.mean(0)
    identity = torch.eye(class_count)
    inputs = torch.cat([logits - mean, torch.ones(record_count, 1)], 1)
    prior_std = torch.cat([identity / 2 + (1 - identity) / class_count, torch.ones(1, class_count)])

    def fit_correction(rows: Tensor, strength: float) -> Tensor:
        def compute_loss_and_gradient(standardized_weights: Tensor) -> tuple[Tensor, Tensor]:
            correction = strength * prior_std * standardized_weights
            log_probabilities = (logits[rows] + inputs[rows] @ correction).log_softmax(1)
            gradient = inputs[rows].T @ (log_probabilities.exp() - targets[rows]) * strength * prior_std
            return -(targets[rows] * log_probabilities).sum(), gradient

        lower_bounds = torch.full_like(prior_std, -torch.inf)
        return strength * prior_std * _minimize_map_objective(compute_loss_and_gradient, lower_bounds)

    def compute_out_of_fold_loss(strength: float) -> float:
        log_likelihoods = []
        for fold in range(_FOLD_COUNT):
            held_out = torch.arange(record_count) % _FOLD_COUNT == fold
            corrected = logits[held_out] + inputs[held_out] @ fit_correction(~held_out, strength)
            log_likelihoods.append(corrected.log_softmax(1) * targets[held_out])
        return -float(torch.cat(log_likelihoods).sum())

    best_strength = min(_MATRIX_SCALING_STRENGTHS, key=compute_out_of_fold_loss)
    correction = fit_correction(torch.arange(record_count), best_strength)
    return identity + correction[:-1], correction[-1] - mean @ correction[:-1]


def compute_score_std(scores: Tensor) -> Tensor:
    """Return the std across candidates, pooled over queries. Shapes: (queries, candidates, ...) -> (...)."""
    return (scores - scores.mean(1, keepdim=True)).square().mean((0, 1)).sqrt()


def subsample_indices(count: int, max_count: int) -> Tensor:
    """Return at most `max_count` evenly spaced indices in [0, `count`)."""
    return torch.linspace(0, count - 1, min(count, max_count), dtype=torch.float64).round().long()


def _minimize_map_objective(
    compute_loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]], lower_bounds: Tensor
) -> Tensor:
    """Minimize a negative log-likelihood plus a standard normal prior with L-BFGS-B, starting from zero."""
    from scipy.optimize import Bounds, minimize

    def compute_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(point).float().view_as(lower_bounds)
        loss, gradient = compute_loss_and_gradient(weights)
        return float(loss + weights.square().sum() / 2), (gradient + weights).flatten().double().numpy()

    bounds = Bounds(lower_bounds.flatten().double().numpy())
    result = minimize(compute_objective, np.zeros(lower_bounds.numel()), jac=True, method="L-BFGS-B", bounds=bounds)
    return torch.from_numpy(result.x).float().view_as(lower_bounds)
