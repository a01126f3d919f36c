"""Pool a record's variable number of SigLIP vectors into fixed-size features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from diptych.data.records import Modality
from diptych.models.base import PairedFeatures
from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict, select_records

_DISTINCTNESS_SCALE = 10.0
_MAX_PRINCIPAL_AXES = 512
_PCA_SAMPLE_SIZE = 2000
_WORD_BUCKET_COUNT = 2048
_SEGMENT_COUNT = 3


class FeaturePooling(FittedModule):
    """Center one modality's SigLIP vectors on their training mean, and pool them per record.

    Centering removes the offset between SigLIP's image and text embeddings (the modality gap). Without SigLIP, the
    result is empty. Otherwise it has these (N, ...) tensors:

        zero_shot    `compute_zero_shot_embedding`
        mean         the mean vector, not normalized, because its norm reflects SigLIP's confidence
        distinct     a mean that up-weights the rows far from the training mean
        title        the title's vector, if training texts had titles
        ingredients  the unit sum of the IDF-weighted vectors of the ingredients that the text mentions

    With `is_sequential`:

        segments     `pool_segments`
        last         the last row

    Without it, the inputs of `ClassProbe`:

        unit_mean    the unit mean of the unit vectors
        min_max      each coordinate's minimum and maximum, because a finding may be in one image or in all
        words        hashed word counts of a text, with unit norm
    """

    siglip_mean: Tensor
    patches_mean: Tensor
    texture_mean: Tensor
    title_mean: Tensor | None
    principal_axes: Tensor | None
    ingredient_vectors: Tensor | None

    def __init__(self, is_sequential: bool) -> None:
        super().__init__()
        self.is_sequential = is_sequential

    def fit(self, train: FeatureBatch, ingredient_name_vectors: Tensor | None = None) -> None:
        """Fit the means, and the PCA of the patch statistics if `train` has them.

        Args:
            train: One modality's training features.
            ingredient_name_vectors: SigLIP's (C, D) embeddings of the ingredients that `train["edges"]` refers to.
        """
        for name in ("siglip", "patches", "texture", "title"):
            if name in train and len(train[name].values):
                setattr(self, f"{name}_mean", train[name].values.mean(0, dtype=torch.float32))
        if "patches" in train:
            rows = subsample_indices(len(train["siglip"]), _PCA_SAMPLE_SIZE)
            sample = self._normalize_patch_statistics(select_records(train, rows))
            with torch.random.fork_rng([]):
                torch.manual_seed(0)
                _, _, self.principal_axes = torch.svd_lowrank(sample, min(_MAX_PRINCIPAL_AXES, *sample.shape))
        if ingredient_name_vectors is not None:
            self.ingredient_vectors = weight_names_by_idf(ingredient_name_vectors, train["edges"])

    def forward(self, features: FeatureBatch) -> TensorDict:
        if not self.is_fitted:
            return {}
        centered = features["siglip"].with_values(features["siglip"].values - self.siglip_mean)
        # A row near the training mean, such as "Preheat the oven", carries little information about its record.
        weights = (_DISTINCTNESS_SCALE * (centered.values.norm(dim=1, keepdim=True) - 1)).exp()
        pooled = {
            "zero_shot": compute_zero_shot_embedding(features),
            "mean": centered.mean(),
            "distinct": centered.with_values(weights * centered.values).sum() / centered.with_values(weights).sum(),
        }
        if self.title_mean is not None:
            pooled["title"] = features["title"].with_values(features["title"].values - self.title_mean).mean()
        if self.ingredient_vectors is not None:
            mentions = _list_unique_ingredients(features["edges"], len(self.ingredient_vectors))
            pooled["ingredients"] = normalize(mentions.with_values(self.ingredient_vectors[mentions.values]).sum())
        if self.is_sequential:
            pooled["segments"] = pool_segments(centered)
            pooled["last"] = centered.values[centered.offsets + centered.counts - 1]
        else:
            pooled.update(self._pool_probe_inputs(features))
        return pooled

    def center_and_normalize(self, siglip: Ragged) -> Ragged:
        """Subtract the training mean from each row, and scale the row to unit norm."""
        return siglip.with_values(normalize(siglip.values - self.siglip_mean))

    def _pool_probe_inputs(self, features: FeatureBatch) -> TensorDict:
        unit_vectors = self.center_and_normalize(features["siglip"])
        values = unit_vectors.values
        if self.principal_axes is not None:
            values = self._normalize_patch_statistics(features) @ self.principal_axes
        extremes = [torch.segment_reduce(values, reduce, lengths=unit_vectors.counts) for reduce in ("min", "max")]
        pooled = {"unit_mean": normalize(unit_vectors.mean()), "min_max": torch.cat(extremes, 1)}
        if "words" in features:
            words = features["words"]
            bucket_ids = words.batch_index * _WORD_BUCKET_COUNT + words.values % _WORD_BUCKET_COUNT
            word_counts = torch.bincount(bucket_ids, minlength=len(words) * _WORD_BUCKET_COUNT)
            pooled["words"] = normalize(word_counts.view(len(words), -1).float())
        return pooled

    def _normalize_patch_statistics(self, images: FeatureBatch) -> Tensor:
        """Concatenate the embedding and each patch statistic, all centered and scaled to unit norm."""
        means = {"siglip": self.siglip_mean, "patches": self.patches_mean, "texture": self.texture_mean}
        values = torch.cat([images[name].values - mean for name, mean in means.items()], 1)
        return normalize(values.unflatten(1, (-1, len(self.siglip_mean))), dim=2).flatten(1)


class PairedPooling(nn.Module):
    """One `FeaturePooling` per modality."""

    def __init__(self, is_sequential: bool) -> None:
        super().__init__()
        self.images = FeaturePooling(is_sequential)
        self.texts = FeaturePooling(is_sequential)

    def fit(self, train: PairedFeatures, ingredient_name_vectors: Tensor | None) -> None:
        """Fit both modalities. `ingredient_name_vectors`, (C, D), applies to the texts only."""
        self.images.fit(train.images)
        self.texts.fit(train.texts, ingredient_name_vectors)

    def forward(self, modality: Modality, features: FeatureBatch) -> TensorDict:
        return self.images(features) if modality == "images" else self.texts(features)


def compute_zero_shot_embedding(features: FeatureBatch) -> Tensor:
    """Return the baseline, (N, D): the unit mean of the SigLIP vectors. A title weighs as much as all steps."""
    mean = normalize(features["siglip"].mean())
    return normalize(mean + features["title"].mean()) if "title" in features else mean


def pool_segments(rows: Ragged) -> Tensor:
    """Average each record's rows over three equal segments. A row that spans two segments is split between them.

    Records of different lengths can then be compared segment by segment.

    Shapes: (R, D) -> (N, 3, D).
    """
    lengths = rows.counts[rows.batch_index]
    starts = _SEGMENT_COUNT * rows.positions / lengths
    ends = _SEGMENT_COUNT * (rows.positions + 1) / lengths
    overlaps = [(ends.clamp(max=index + 1) - starts.clamp(min=index)).clamp(min=0) for index in range(_SEGMENT_COUNT)]
    return torch.stack([rows.with_values(rows.values * overlap[:, None]).sum() for overlap in overlaps], 1)


def center_name_vectors(name_vectors: Tensor) -> Tensor:
    """Subtract the mean of the (C, D) class name embeddings, in float32."""
    return name_vectors.float() - name_vectors.float().mean(0)


def weight_names_by_idf(name_vectors: Tensor, edges: Ragged) -> Tensor:
    """Center the (C, D) ingredient embeddings, and scale each by its inverse document frequency in `edges`."""
    mentions = _list_unique_ingredients(edges, len(name_vectors))
    document_counts = torch.bincount(mentions.values, minlength=len(name_vectors))
    return center_name_vectors(name_vectors) * ((len(edges) + 1) / (document_counts + 1)).log()[:, None]


def _list_unique_ingredients(edges: Ragged, ingredient_count: int) -> Ragged:
    """Return the distinct ingredient ids in each record's (step index, ingredient id) `edges`."""
    keys = (edges.batch_index * ingredient_count + edges.values[:, 1]).unique()
    return Ragged(keys % ingredient_count, torch.bincount(keys // ingredient_count, minlength=len(edges)))
