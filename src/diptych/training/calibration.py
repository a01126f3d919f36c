"""Fit the parts of a model that are selected on validation: detector, embedding, re-ranker and match threshold."""

import numpy as np
import torch
from torch import Tensor

from diptych.data.records import MODALITIES, OTHER_MODALITY
from diptych.evaluation.distances import Reranker
from diptych.evaluation.metrics import average_directions, score_queries, select_primary_metric
from diptych.evaluation.relevance import Relevance
from diptych.models.base import PairedFeatures
from diptych.models.fusion.class_ensemble import ClassEnsemble
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.fusion.similarity_terms import PooledFeaturePair
from diptych.models.procedure.ingredient_detector import IngredientDetector
from diptych.models.procedure.reranker import PairReranker
from diptych.models.ragged import FeatureBatch
from diptych.models.retrieval_model import RetrievalModel
from diptych.training.fusion import fit_score_fusion, select_embedding
from diptych.training.thresholds import compute_average_precisions, select_class_thresholds, select_match_threshold

_MAX_TRAINING_RECORDS = 8000
_NEGATIVES_PER_RECORD = 5
_NAME_SIMILARITY_WEIGHTS = (15, 30, 60)
_MIN_GAIN_IN_STANDARD_ERRORS = 2


def fit_ingredient_detector(
    train_images: FeatureBatch, val_images: FeatureBatch, val_targets: Tensor, name_vectors: Tensor | None
) -> tuple[IngredientDetector, float]:
    """Select the weight of SigLIP's name similarity by mean average precision, and then the thresholds.

    Args:
        train_images: The training image features.
        val_images: The validation image features.
        val_targets: The ingredients of each validation photo, (P, C).
        name_vectors: SigLIP's embeddings of the ingredient names, (C, D), or None without SigLIP.

    Returns:
        The detector and its validation mean average precision.
    """
    candidates = [IngredientDetector()]
    if name_vectors is not None:
        for similarity_weight in _NAME_SIMILARITY_WEIGHTS:
            candidates.append(IngredientDetector())
            candidates[-1].fit(train_images, name_vectors, similarity_weight)

    def compute_mean_ap(detector: IngredientDetector) -> float:
        average_precisions = compute_average_precisions(detector.compute_scores(val_images), val_targets)
        return float(average_precisions.nanmean().nan_to_num())

    best = max(candidates, key=compute_mean_ap)
    best.thresholds = select_class_thresholds(best.compute_scores(val_images), val_targets)
    return best, compute_mean_ap(best)


def fit_embedding(
    model: RetrievalModel,
    train: PairedFeatures,
    val: PairedFeatures,
    relevance: Relevance,
    name_vectors: Tensor | None,
    is_siglip_frozen: bool,
) -> dict[str, float]:
    """Set `model.embedding` and, if there are labels, `model.class_ensembles`.

    Args:
        model: A model whose network and pooling are fitted.
        train: The training split.
        val: The validation split.
        relevance: The ground truth of `val`.
        name_vectors: SigLIP's embeddings of the class names, (C, D), or None without SigLIP.
        is_siglip_frozen: False if SigLIP was fine-tuned.

    Returns:
        The weight of each similarity term.
    """
    train = train.select_rows(subsample_indices(len(train), _MAX_TRAINING_RECORDS))
    train_pooled = _pool_both_modalities(model, train)
    val_pooled = _pool_both_modalities(model, val)
    if train.labels.shape[1]:
        for modality in MODALITIES:
            ensemble = ClassEnsemble()
            if name_vectors is not None:
                other_pooled = train_pooled[OTHER_MODALITY[modality]]
                ensemble.probe.fit(train_pooled[modality], other_pooled, train.labels, name_vectors)
            ensemble.fit(train.labels, val_pooled[modality], val.labels)
            model.class_ensembles[modality] = ensemble
            val_pooled[modality].update(ensemble(val_pooled[modality]))
    primary_metric = select_primary_metric(relevance, model.spec.kind)

    def score_embeddings(images: Tensor, texts: Tensor) -> tuple[float, float]:
        scores = score_queries(images.numpy(), texts.numpy(), relevance)
        return average_directions(scores, primary_metric).mean(), average_directions(scores, "mrr").mean()

    fusion = fit_score_fusion(train_pooled, val_pooled, train.content_ids, val.content_ids, is_siglip_frozen)
    model.embedding = select_embedding(fusion, val_pooled, score_embeddings)
    return model.embedding.fusion.weights.to_dict()


def fit_reranker(
    model: RetrievalModel, texts: FeatureBatch, images: FeatureBatch, relevance: Relevance, depth: int
) -> tuple[PairReranker | None, float]:
    """Fit a re-ranker, and keep it only if it raises validation MRR by more than two standard errors.

    Args:
        model: Computes the costs.
        texts: The index states of the validation texts.
        images: The index states of the validation images.
        relevance: The validation ground truth.
        depth: The number of candidates that are re-ranked per query.

    Returns:
        The re-ranker, or None if it is dropped, and its mean gain in MRR.
    """
    record_count = len(relevance)
    shortlists = _build_shortlists(texts["vector"].values, images["vector"].values, depth)
    pairs, pair_indices = shortlists.flatten(0, 1).unique(dim=0, return_inverse=True)
    pair_costs = model.compute_pair_costs(texts, images, pairs, second_stage=True)
    pair_mask = torch.from_numpy(relevance.get_pair_mask(np.arange(record_count)))
    reranker = PairReranker()
    reranker.fit(
        costs=pair_costs[pair_indices].view(*shortlists.shape[:2], -1),
        targets=pair_mask[shortlists[..., 0], shortlists[..., 1]].float(),
    )

    # Evaluation requests the same pairs. If rounding puts another on a shortlist, its infinite distance ranks it last.
    distances = np.full((record_count, record_count), np.inf, np.float32)
    distances[pairs[:, 0].numpy(), pairs[:, 1].numpy()] = reranker(pair_costs).numpy()
    second_stage = Reranker(lambda requested: distances[requested[:, 0], requested[:, 1]], depth)

    def compute_reciprocal_ranks(stage: Reranker | None) -> np.ndarray:
        vectors = (images["vector"].values.numpy(), texts["vector"].values.numpy())
        return average_directions(score_queries(*vectors, relevance, reranker=stage, with_map=False), "mrr")

    gains = compute_reciprocal_ranks(second_stage) - compute_reciprocal_ranks(None)
    is_significant = gains.mean() > _MIN_GAIN_IN_STANDARD_ERRORS * gains.std() / record_count**0.5
    return (reranker if is_significant else None), float(gains.mean())


def fit_match_threshold(
    model: RetrievalModel, texts: FeatureBatch, images: FeatureBatch, val: PairedFeatures
) -> tuple[float, float]:
    """Select the threshold that best separates positive validation pairs from negative ones.

    `texts` and `images` are the index states of `val`. Returns the threshold and its balanced accuracy.
    """
    rows = torch.arange(len(val))
    # Shift 0 gives the positive pairs.
    shifts = subsample_indices(len(val), _NEGATIVES_PER_RECORD + 2)[: _NEGATIVES_PER_RECORD + 1]
    pairs = torch.cat([torch.stack([rows, rows.roll(int(shift))], 1) for shift in shifts])
    is_positive = val.get_pair_mask(rows)[pairs[:, 0], pairs[:, 1]]
    return select_match_threshold(model.compute_pair_distances(texts, images, pairs), is_positive)


def _pool_both_modalities(model: RetrievalModel, pairs: PairedFeatures) -> PooledFeaturePair:
    return {modality: model.pool_features(modality, pairs.get_features(modality)) for modality in MODALITIES}


def _build_shortlists(text_vectors: Tensor, image_vectors: Tensor, depth: int) -> Tensor:
    """Return the nearest candidates of each text, then of each image, as (2 N, K, 2) of (text index, image index)."""
    distances = torch.cdist(text_vectors, image_vectors)
    nearest_images = distances.argsort(dim=1)[:, :depth]
    nearest_texts = distances.T.argsort(dim=1)[:, :depth]
    queries = torch.arange(len(distances))[:, None].expand_as(nearest_images)
    return torch.cat([torch.stack([queries, nearest_images], 2), torch.stack([nearest_texts, queries], 2)])
