"""Fit the weights of score fusion, and select the final embedding on validation."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from diptych.data.records import MODALITIES
from diptych.models.base import build_pair_mask
from diptych.models.fusion.euclidean_embedding import EuclideanEmbedding
from diptych.models.fusion.map_estimation import fit_softmax_weights, subsample_indices
from diptych.models.fusion.score_fusion import ScoreFusion
from diptych.models.fusion.similarity_terms import (
    MAX_BANK_SIZE,
    SIMILARITY_TERMS,
    PooledFeaturePair,
    count_records,
    list_available_terms,
    select_pooled_rows,
)

ScoreEmbeddings = Callable[[Tensor, Tensor], tuple[float, float]]
"""Maps the (N, D) validation image and text embeddings to the primary metric and MRR."""

_MAX_HELD_OUT_PAIRS = 1000
_FOLD_COUNT = 4
_HUBNESS_ROUNDS = 2
_INITIAL_WEIGHTS_WITHOUT_SIGLIP = {"network": 10.0}
# The network is the only term that is sensitive to word order, so it is never dropped.
_MIN_NETWORK_WEIGHT = 0.5
# With labels, score = dot product of the class posteriors + scale * pair logit. These are the candidate scales.
_PAIR_LOGIT_SCALES = (0.01, 0.005, 0.001)
# The dot product is the probability of a shared class. The cosine keeps an uncertain query's own pair near the top.
_CLASS_TERMS = ("classes", "class_cosine")
# The candidates differ little in mAP, but much in the rank of a query's own pair within its class.
_MRR_WEIGHT = 0.08


@dataclass(frozen=True)
class _Fold:
    """Held-out pairs, and the training pairs that the terms are fitted on to score them."""

    train: PooledFeaturePair
    held_out: PooledFeaturePair
    content_ids: Tensor
    is_validation: bool


def fit_score_fusion(
    train: PooledFeaturePair,
    val: PooledFeaturePair,
    train_content_ids: Tensor,
    val_content_ids: Tensor,
    is_siglip_frozen: bool,
) -> ScoreFusion:
    """Fit the terms on `train`, and their weights as MAP estimates on held-out pairs.

    A small validation split is supplemented with out-of-fold training pairs. The network was trained on those, so
    its term is zeroed on them. They are not used at all if SigLIP was fine-tuned on them.

    Args:
        train: The pooled training features.
        val: The pooled validation features.
        train_content_ids: `PairedFeatures.content_ids` of `train`.
        val_content_ids: The same for `val`.
        is_siglip_frozen: False if SigLIP was fine-tuned.
    """
    term_names = list_available_terms(train)
    has_siglip = "mean" in term_names
    val_rows = subsample_indices(count_records(val), _MAX_HELD_OUT_PAIRS)
    folds = [_Fold(train, select_pooled_rows(val, val_rows), val_content_ids[val_rows], is_validation=True)]
    if has_siglip and is_siglip_frozen:
        folds += _build_training_folds(train, train_content_ids, _MAX_HELD_OUT_PAIRS - len(val_rows))
    fusions = [ScoreFusion() for _ in folds]
    for fusion, fold in zip(fusions, folds, strict=True):
        fusion.fit(fold.train, term_names)

    prior_mean = torch.tensor([float(SIMILARITY_TERMS[name].prior_mean) for name in term_names])
    prior_std = torch.tensor([float(SIMILARITY_TERMS[name].prior_std) for name in term_names])
    weights = dict(zip(term_names, prior_mean.tolist(), strict=True)) if has_siglip else _INITIAL_WEIGHTS_WITHOUT_SIGLIP
    # Hubness depends on the weights, and the weights on hubness, so the two are fitted alternately.
    for _ in range(_HUBNESS_ROUNDS):
        batches = []
        for fusion, fold in zip(fusions, folds, strict=True):
            fusion.fit_hubness(fold.train, weights)
            batches.append(_build_ranking_batch(fusion, fold, term_names))
        weights = dict(zip(term_names, fit_softmax_weights(batches, prior_mean, prior_std).tolist(), strict=True))
        weights["network"] = max(weights["network"], _MIN_NETWORK_WEIGHT)
    return fusions[0].with_weights(weights)


def select_embedding(
    fusion: ScoreFusion, val: PooledFeaturePair, score_embeddings: ScoreEmbeddings
) -> EuclideanEmbedding:
    """Return the best of `fusion`, its combinations with the class posteriors, and the zero-shot baseline.

    The result is never below the baseline on the primary validation metric.
    """
    candidates = [fusion]
    if "classes" in val["images"]:
        weights = fusion.weights.to_dict()
        candidates = [
            fusion.with_weights({name: scale * weight for name, weight in weights.items()} | {class_term: 1})
            for class_term in _CLASS_TERMS
            for scale in _PAIR_LOGIT_SCALES
        ]
    has_baseline = "zero_shot" in val["images"]
    if has_baseline:
        candidates.append(ScoreFusion({"zero_shot": 1}))
    embeddings = [EuclideanEmbedding(candidate) for candidate in candidates]
    scores = []
    for embedding in embeddings:
        embedding.fit(val)
        scores.append(score_embeddings(*(embedding(modality, val[modality]) for modality in MODALITIES)))
    baseline_score = scores[-1][0] if has_baseline else 0
    sort_keys = [(primary >= baseline_score, primary + _MRR_WEIGHT * mrr) for primary, mrr in scores]
    return embeddings[sort_keys.index(max(sort_keys))]


def _build_training_folds(train: PooledFeaturePair, content_ids: Tensor, max_held_out: int) -> list[_Fold]:
    record_count = count_records(train)
    folds = []
    for rows in subsample_indices(record_count, max_held_out).tensor_split(_FOLD_COUNT):
        if len(rows) > 1:
            other_rows = torch.ones(record_count).index_fill(0, rows, 0).nonzero()[:, 0]
            fold_train = select_pooled_rows(train, other_rows[subsample_indices(len(other_rows), MAX_BANK_SIZE)])
            folds.append(_Fold(fold_train, select_pooled_rows(train, rows), content_ids[rows], is_validation=False))
    return folds


def _build_ranking_batch(fusion: ScoreFusion, fold: _Fold, term_names: list[str]) -> tuple[Tensor, Tensor]:
    """Return the term scores (2 N, N, terms) and the targets (2 N, N) of both retrieval directions."""
    scores = torch.stack([fusion.compute_term_scores(name, fold.held_out) for name in term_names], 2)
    if not fold.is_validation:
        scores[..., term_names.index("network")] = 0
    positives = build_pair_mask(fold.content_ids).float()
    targets = positives / positives.sum(1, keepdim=True)
    return torch.cat([scores, scores.transpose(0, 1)]), targets.repeat(2, 1)
