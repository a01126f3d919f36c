"""Class probes on frozen SigLIP features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.map_estimation import (
    compute_score_std,
    fit_matrix_scaling,
    fit_softmax_weights,
    subsample_indices,
)
from diptych.models.fusion.pooling import center_name_vectors
from diptych.models.losses import normalize_labels
from diptych.models.ragged import TensorDict

_MAX_LANDMARKS = 3000
_RBF_GAMMA = 1.5
_RIDGE_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_PRIOR_PROBE_WEIGHT = 0.3
MIN_LOGIT_STD = 1e-3


class _Probe(NamedTuple):
    buffer_name: str
    """The buffer of `ClassProbe` that `coefficients` is added to."""
    coefficients: Tensor
    loo_logits: Tensor
    """(N, C): each training record's logits from a probe fitted without that record."""


class ClassProbe(FittedModule):
    """A weighted sum of probes that predicts class logits from one modality's pooled features.

    The probes are linear and RBF kernel ridge regression, similarity to the other modality's class means and to the
    class names, the class prior, and ridge regression on word counts. Their weights and a matrix scaling are fitted on
    leave-one-out predictions, and then folded into one coefficient matrix per input.

    Shapes: the output of `FeaturePooling` for N records -> (N, C).
    """

    center: Tensor
    landmarks: Tensor
    linear_coefficients: Tensor
    rbf_coefficients: Tensor
    word_coefficients: Tensor | None
    bias: Tensor

    def fit(self, pooled: TensorDict, other_pooled: TensorDict, labels: Tensor, name_vectors: Tensor) -> None:
        """Fit on the labeled training records.

        Args:
            pooled: This modality's pooled features.
            other_pooled: The other modality's, for the same records.
            labels: Multi-hot, (N, C).
            name_vectors: SigLIP's embeddings of the class names, (C, D).
        """
        labeled_rows = labels.any(1).nonzero()[:, 0]
        rows = labeled_rows[subsample_indices(len(labeled_rows), _MAX_LANDMARKS)]
        unit_means = pooled["unit_mean"][rows]
        min_max = pooled["min_max"][rows]
        targets = normalize_labels(labels[rows])
        centered_targets = targets - targets.mean(0)
        self.center = min_max.mean(0)
        self.landmarks = normalize(min_max - self.center).half()
        name_directions = normalize(center_name_vectors(name_vectors))
        log_prior = compute_log_prior(labels)

        probes = [
            _Probe("linear_coefficients", *fit_linear_ridge(unit_means, centered_targets)),
            _Probe("rbf_coefficients", *fit_kernel_ridge(self._compute_rbf_kernel(min_max), centered_targets)),
            _Probe("linear_coefficients", *fit_class_means(unit_means, other_pooled["unit_mean"][rows], targets)),
            _Probe("linear_coefficients", name_directions.T, unit_means @ name_directions.T),
            _Probe("bias", log_prior[None], log_prior.expand_as(targets)),
        ]
        if "words" in pooled:
            # A kernel probe would store the word counts of training texts in the model.
            probes.append(_Probe("word_coefficients", *fit_linear_ridge(pooled["words"][rows], centered_targets)))

        loo_logits = torch.stack([probe.loo_logits for probe in probes], 2)
        prior_mean = torch.full([len(probes)], _PRIOR_PROBE_WEIGHT)
        weights = fit_expert_weights(loo_logits, targets, prior_mean, prior_std=1)
        scaling_matrix, scaling_bias = fit_matrix_scaling(loo_logits @ weights, targets)
        buffers = {"bias": scaling_bias[None]}
        for probe, weight in zip(probes, weights, strict=True):
            scaled_coefficients = weight * probe.coefficients @ scaling_matrix
            buffers[probe.buffer_name] = buffers.get(probe.buffer_name, 0) + scaled_coefficients
        for name, tensor in buffers.items():
            setattr(self, name, tensor)

    def forward(self, pooled: TensorDict) -> Tensor:
        logits = self.bias + pooled["unit_mean"] @ self.linear_coefficients
        logits = logits + self._compute_rbf_kernel(pooled["min_max"]) @ self.rbf_coefficients
        if self.word_coefficients is not None:
            logits = logits + pooled["words"] @ self.word_coefficients
        return logits

    def _compute_rbf_kernel(self, min_max: Tensor) -> Tensor:
        return (_RBF_GAMMA * (normalize(min_max - self.center) @ self.landmarks.float().T - 1)).exp()


def compute_log_prior(labels: Tensor) -> Tensor:
    """Return the smoothed log frequency of each class. Shapes: multi-hot (N, C) -> (C,)."""
    return (normalize_labels(labels).mean(0) + 1e-4).log()


def fit_expert_weights(expert_logits: Tensor, targets: Tensor, prior_mean: Tensor, prior_std: float) -> Tensor:
    """Return the MAP weights of a product of E experts. The prior applies to logits scaled to unit variance.

    Shapes: expert_logits (N, C, E), targets (N, C), prior_mean (E,) -> (E,).
    """
    logit_std = compute_score_std(expert_logits).clamp(min=MIN_LOGIT_STD)
    return fit_softmax_weights([(expert_logits / logit_std, targets)], prior_mean, prior_std) / logit_std


def fit_kernel_ridge(kernel: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Fit kernel ridge regression with the penalty that has the lowest leave-one-out error.

    Shapes: kernel (N, N), targets (N, C) -> dual coefficients (N, C), leave-one-out predictions (N, C).
    """
    eigenvalues, eigenvectors = torch.linalg.eigh((kernel + kernel.T) / 2)
    rotated_targets = eigenvectors.T @ targets
    squared_eigenvectors = eigenvectors.square()
    solutions = []
    for penalty in _RIDGE_PENALTIES:
        inverse_eigenvalues = 1 / (eigenvalues.clamp(min=0) + penalty)[:, None]
        coefficients = eigenvectors @ (rotated_targets * inverse_eigenvalues)
        solutions.append((coefficients, coefficients / (squared_eigenvectors @ inverse_eigenvalues)))
    coefficients, loo_residuals = min(solutions, key=lambda solution: float(solution[1].square().mean()))
    return coefficients, targets - loo_residuals


def fit_linear_ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Fit `fit_kernel_ridge` with a linear kernel.

    Shapes: inputs (N, D), targets (N, C) -> coefficients (D, C), leave-one-out predictions (N, C).
    """
    dual_coefficients, loo_predictions = fit_kernel_ridge(inputs @ inputs.T, targets)
    return inputs.T @ dual_coefficients, loo_predictions


def fit_class_means(inputs: Tensor, paired_inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Score `inputs` by their similarity to the unit class means of `paired_inputs`, the other modality's unit vectors.

    Shapes: inputs (N, D), paired_inputs (N, D), targets (N, C) -> coefficients (D, C), leave-one-out scores (N, C).
    """
    class_sums = targets.T @ paired_inputs
    loo_products = inputs @ class_sums.T - targets * (inputs * paired_inputs).sum(1, keepdim=True)
    loo_squared_norms = class_sums.square().sum(1) - 2 * targets * (paired_inputs @ class_sums.T) + targets.square()
    return normalize(class_sums).T, loo_products / loo_squared_norms.clamp(min=1e-2).sqrt()
