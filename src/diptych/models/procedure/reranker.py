"""The second ranking stage, which reads both modalities of a candidate pair."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from diptych.models.base import DualEncoder
from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.map_estimation import compute_score_std, fit_softmax_weights
from diptych.models.fusion.pooling import PairedPooling
from diptych.models.procedure.alignment import compute_alignment_scores, compute_state_affinities
from diptych.models.ragged import FeatureBatch

if TYPE_CHECKING:
    from diptych.models.procedure.network import ProcedureNetwork

# The prior mean puts all weight on the first-stage distance.
_PRIOR_WEIGHTS = (1.0, 0.0, 0.0)
_MIN_WEIGHT = 1e-3


class PairReranker(FittedModule):
    """A convex combination of the three costs from `RetrievalModel.compute_pair_costs`.

    Shapes: costs (..., 3) -> squared distances (...).
    """

    weights: Tensor

    def fit(self, costs: Tensor, targets: Tensor) -> None:
        """Fit the weights on Q shortlists of K candidates. Shapes: costs (Q, K, 3), binary targets (Q, K)."""
        cost_std = compute_score_std(costs).clamp(min=1e-6)
        batch = (-costs / cost_std, targets / targets.sum(1, keepdim=True).clamp(min=1))
        weights = fit_softmax_weights([batch], torch.tensor(_PRIOR_WEIGHTS), 1, _MIN_WEIGHT) / cost_std
        self.weights = weights / weights.sum()

    def forward(self, costs: Tensor) -> Tensor:
        return costs @ self.weights


def compute_second_stage_costs(
    network: DualEncoder, pooling: PairedPooling, texts: FeatureBatch, images: FeatureBatch
) -> list[Tensor]:
    """Return two (P,) costs of text i with images i: the pair-conditioned squared distance, and the alignment cost.

    Args:
        network: A `ProcedureNetwork`.
        pooling: The model's fitted pooling.
        texts: The float32 index states of P texts.
        images: The float32 index states of P image sequences.
    """
    conditioned_texts = cast("ProcedureNetwork", network).encode_conditioned_texts(texts, images["edges"])
    affinities = compute_state_affinities(texts, images, pooling)
    return [
        (conditioned_texts - images["own"].values).square().sum(1),
        2 - 2 * compute_alignment_scores(affinities, images["photos"].counts),
    ]
