"""The terms of the fused score. To add one, write its module and add an entry to `SIMILARITY_TERMS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from diptych.data.records import MODALITIES, Modality
from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.hubness import HubnessBank
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.ragged import TensorDict

PooledFeaturePair = dict[Modality, TensorDict]
"""`RetrievalModel.pool_features` for both modalities of the same N records."""

MAX_BANK_SIZE = 2000
# Approximately the factor between SigLIP's cosine similarities and its logits.
_SIGLIP_LOGIT_SCALE = 100.0
# The linear and quadratic contrasts of three segments. Together with the mean, they compare segment i with segment i.
_SEGMENT_CONTRASTS = torch.tensor([[1, 0, -1], [1, -2, 1]]) / torch.tensor([[6.0], [18.0]]).sqrt()
# A multiple of the mean variance. Full whitening would amplify directions that are estimated from few records.
_WHITENING_THRESHOLD = 10


def count_records(pooled: PooledFeaturePair) -> int:
    return len(pooled["images"]["network"])


def select_pooled_rows(pooled: PooledFeaturePair, rows: Tensor) -> PooledFeaturePair:
    return {modality: {name: values[rows] for name, values in pooled[modality].items()} for modality in MODALITIES}


class TermModule(FittedModule):
    """Computes one term: `forward(modality, pooled)` returns (N, D) vectors, or (N,) values for an offset."""

    def fit(self, train: PooledFeaturePair) -> None:
        """Fit the term's buffers, if it has any, on training pairs."""


class PooledFeature(TermModule):
    """One pooled feature, unchanged."""

    def __init__(self, feature_name: str) -> None:
        super().__init__()
        self.feature_name = feature_name

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return pooled[self.feature_name]


class SegmentContrasts(TermModule):
    """The variation of a record's three segments around their mean, which encodes order: (N, 3, D) -> (N, 2 D)."""

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return (_SEGMENT_CONTRASTS @ pooled["segments"]).flatten(1)


class RidgeMap(TermModule):
    """Map a text to image space: text-to-image ridge regression plus the transposed image-to-text regression."""

    matrix: Tensor

    def fit(self, train: PooledFeaturePair) -> None:
        images = train["images"]["mean"]
        texts = _add_title_to_mean(train["texts"])
        self.matrix = _solve_ridge(texts, images) + _solve_ridge(images, texts).T

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return _add_title_to_mean(pooled) @ self.matrix


class PartialWhitening(TermModule):
    """Shrink the highest-variance directions of both modalities. The image matrix is folded into the text vector."""

    image_matrix: Tensor
    text_matrix: Tensor

    def fit(self, train: PooledFeaturePair) -> None:
        self.image_matrix = _fit_whitening_matrix(train["images"]["mean"])
        self.text_matrix = _fit_whitening_matrix(_add_title_to_mean(train["texts"]))

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return normalize(_add_title_to_mean(pooled) @ self.text_matrix) @ self.image_matrix


class MeanSimilarityOffset(TermModule):
    """The zero-shot similarity to the other modality's training mean: the part of SigLIP's cosine lost by centering."""

    image_mean: Tensor
    text_mean: Tensor

    def fit(self, train: PooledFeaturePair) -> None:
        self.image_mean = train["images"]["zero_shot"].mean(0)
        self.text_mean = train["texts"]["zero_shot"].mean(0)

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return pooled["zero_shot"] @ (self.text_mean if modality == "images" else self.image_mean)


class SegmentHubnessOffset(TermModule):
    """The negative mean hubness of a record's three segments."""

    def __init__(self) -> None:
        super().__init__()
        self.bank = HubnessBank()

    def fit(self, train: PooledFeaturePair) -> None:
        rows = subsample_indices(count_records(train), MAX_BANK_SIZE // 3)
        segments = [train[modality]["segments"][rows].flatten(0, 1) for modality in MODALITIES]
        self.bank.fit(*(vectors * _SIGLIP_LOGIT_SCALE**0.5 for vectors in segments))

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return -self.bank(modality, pooled["segments"] * _SIGLIP_LOGIT_SCALE**0.5).mean(1)


class FusedHubnessOffset(TermModule):
    """The negative hubness of the fused vector. It depends on the weights, so `ScoreFusion.fit_hubness` fits it."""

    def __init__(self) -> None:
        super().__init__()
        self.bank = HubnessBank()

    def forward(self, modality: Modality, pooled: TensorDict) -> Tensor:
        return -self.bank(modality, pooled["fused"])


@dataclass(frozen=True)
class SimilarityTerm:
    """One summand of the fused score.

    Args:
        name: The key of the term's weight, in stored models and in the `blend_*` metrics.
        build_module: Creates the `TermModule` that computes the term.
        prior_mean: The mean of the weight's Gaussian prior, in logits.
        prior_std: Its standard deviation.
        is_available: Whether the weight is fitted for this training data. If None, it is set by `select_embedding`.
        image_term: The term that supplies the image vector of the dot product. By default, this term.
        is_offset: Whether the term is f(image) + f(text), and not a dot product.
    """

    name: str
    build_module: Callable[[], TermModule]
    prior_mean: float = 0
    prior_std: float = 0
    is_available: Callable[[PooledFeaturePair], bool] | None = None
    image_term: str | None = None
    is_offset: bool = False


def _has_text_feature(name: str, train: PooledFeaturePair) -> bool:
    return name in train["texts"]


def _has_sequences(train: PooledFeaturePair) -> bool:
    # If every record has one image, or one step, its last row equals its mean and there is no order.
    return "last" in train["texts"] and all(
        (train[modality]["last"] - train[modality]["mean"]).abs().max() > 1e-4 for modality in MODALITIES
    )


def _define_feature_term(name: str, prior_mean: float, prior_std: float, image_term: str | None) -> SimilarityTerm:
    is_available = partial(_has_text_feature, name)
    return SimilarityTerm(name, partial(PooledFeature, name), prior_mean, prior_std, is_available, image_term)


_has_siglip = partial(_has_text_feature, "mean")

SIMILARITY_TERMS = {
    term.name: term
    for term in [
        _define_feature_term("mean", 50, 40, image_term="mean"),
        _define_feature_term("distinct", 20, 30, image_term="mean"),
        _define_feature_term("last", 0, 10, image_term="mean"),
        _define_feature_term("title", 50, 30, image_term="mean"),
        _define_feature_term("ingredients", 0, 5, image_term="mean"),
        _define_feature_term("network", 0, 10, image_term=None),
        SimilarityTerm("mapped", RidgeMap, 0, 20, _has_siglip, image_term="mean"),
        SimilarityTerm("whitened", PartialWhitening, 20, 30, _has_siglip, image_term="mean"),
        SimilarityTerm("typical", MeanSimilarityOffset, 20, 30, _has_siglip, is_offset=True),
        SimilarityTerm("order", SegmentContrasts, 80, 50, _has_sequences),
        SimilarityTerm("thirds_hub", SegmentHubnessOffset, 1, 1, _has_sequences, is_offset=True),
        SimilarityTerm("hub", FusedHubnessOffset, 0.7, 0.3, lambda train: True, is_offset=True),
        SimilarityTerm("classes", partial(PooledFeature, "classes")),
        SimilarityTerm("class_cosine", partial(PooledFeature, "class_cosine")),
        SimilarityTerm("zero_shot", partial(PooledFeature, "zero_shot")),
    ]
}


def list_available_terms(train: PooledFeaturePair) -> list[str]:
    """Return the names of the terms whose weights can be fitted on `train`."""
    return [term.name for term in SIMILARITY_TERMS.values() if term.is_available and term.is_available(train)]


def _add_title_to_mean(texts: TensorDict) -> Tensor:
    return texts["mean"] + texts.get("title", 0)


def _fit_whitening_matrix(vectors: Tensor) -> Tensor:
    """Return a regularized ZCA whitening matrix. Shapes: centered vectors (N, D) -> (D, D)."""
    variances, axes = torch.linalg.eigh(vectors.T @ vectors)
    threshold = (_WHITENING_THRESHOLD * variances.mean()).clamp(min=1e-6)
    return axes * (1 + variances / threshold).rsqrt() @ axes.T


def _solve_ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    penalty = 3 * inputs.square().sum(1).mean().clamp(min=1e-6) * torch.eye(inputs.shape[1])
    return torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
