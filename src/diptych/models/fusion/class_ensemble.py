"""The class posterior of one modality of a labeled record."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.class_probe import MIN_LOGIT_STD, ClassProbe, compute_log_prior, fit_expert_weights
from diptych.models.fusion.map_estimation import compute_score_std
from diptych.models.losses import normalize_labels
from diptych.models.ragged import TensorDict

# Relative prior means of the ensemble weights, before fitting on the validation split.
_PRIOR_WEIGHTS = {"label_head": 0.05, "logits": 0.05, "probe": 0.9, "prior": 0.0}
_DEFAULT_LOGIT_SCALE = 2.0


class ClassEnsemble(FittedModule):
    """A product of experts: the network's label head, the image classifier, the `ClassProbe` and the class prior.

    The probe is used only if it has been fitted. The result has three (N, C) tensors:

        posterior     the class probabilities
        classes       the posterior with rare classes up-weighted, for ranking
        class_cosine  `classes` with unit norm
    """

    log_prior: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.probe = ClassProbe()

    def fit(self, train_labels: Tensor, val_pooled: TensorDict, val_labels: Tensor) -> None:
        """Fit the experts' weights on the validation split, because the networks overfit the training split."""
        self.log_prior = compute_log_prior(train_labels)
        expert_logits = self._compute_expert_logits(val_pooled)
        if self.probe.is_fitted:
            # The probe is already calibrated, so its logits have the scale that the ensemble's should have.
            logit_scale = float(compute_score_std(expert_logits["probe"]).clamp(min=MIN_LOGIT_STD))
            prior_std = logit_scale / 10
        else:
            logit_scale = _DEFAULT_LOGIT_SCALE
            prior_std = logit_scale / 4
        prior_weights = torch.tensor([_PRIOR_WEIGHTS[name] for name in expert_logits])
        prior_mean = logit_scale * prior_weights / prior_weights.sum()
        stacked_logits = torch.stack(list(expert_logits.values()), 2)
        self.weights = fit_expert_weights(stacked_logits, normalize_labels(val_labels), prior_mean, prior_std)

    def forward(self, pooled: TensorDict) -> TensorDict:
        stacked_logits = torch.stack(list(self._compute_expert_logits(pooled).values()), 2)
        posterior = (stacked_logits @ self.weights).softmax(1)
        # Prior correction, p / prior^(1/4): a misranked rare class loses more average precision than a common one.
        class_weights = (-self.log_prior / 4).exp()
        corrected = posterior * class_weights / (self.log_prior.exp() @ class_weights)
        return {"posterior": posterior, "classes": corrected, "class_cosine": normalize(corrected)}

    def _compute_expert_logits(self, pooled: TensorDict) -> TensorDict:
        logits: TensorDict = {name: pooled[name] for name in ("label_head", "logits") if name in pooled}
        if self.probe.is_fitted:
            logits["probe"] = self.probe(pooled)
        logits["prior"] = self.log_prior.expand_as(pooled["label_head"])
        return logits
