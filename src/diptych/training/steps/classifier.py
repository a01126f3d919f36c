"""The classifier step: train the ResNet on class labels (reports) or ingredients (procedures)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.records import Record
from diptych.encoders.cache import CachedFeatures
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.specs import FEATURES_FORMAT
from diptych.evaluation.relevance import Relevance
from diptych.models.image_classifier import ResNetClassifier
from diptych.models.losses import compute_label_cross_entropy
from diptych.models.ragged import Ragged
from diptych.models.specs import get_model_spec
from diptych.text.lexicon import Lexicon
from diptych.training import distributed
from diptych.training.result import StepResult
from diptych.training.steps.features import list_training_images
from diptych.training.targets import build_ingredient_targets, build_label_matrix, get_class_names
from diptych.training.thresholds import compute_average_precisions
from diptych.training.trainer import Curves, train_module
from diptych.utils.documents import DocumentFormat

_AVERAGE_PRECISION_FORMAT = DocumentFormat("average_precision.json")

# A training step reads a random window of at most this many of a bag's images.
_MAX_IMAGES_PER_BAG = 4


@dataclass(frozen=True)
class _Examples:
    """Multiple-instance examples. A bag is one photo of a procedure, or all images of a report."""

    trunk_output: CachedFeatures | np.ndarray
    """The frozen trunk's features of all images under the first augmentation, then under the second, and so on."""
    augmentation_count: int
    bags: Ragged
    """The image indices of each of the N bags."""
    labels: Tensor
    """(N, C) multi-hot booleans."""

    def filter_bags(self, mask: Tensor) -> "_Examples":
        rows = mask.nonzero()[:, 0]
        return replace(self, bags=self.bags.index_select(rows), labels=self.labels[rows])

    def predict_logits(self, classifier: ResNetClassifier) -> Tensor:
        """Return the (N, C) mean logits of each bag's unaugmented images."""
        _, logits = classifier.predict(self.trunk_output, self.bags.values.numpy())
        return self.bags.with_values(logits).mean()

    def sample_logits(self, classifier: ResNetClassifier, rows: Tensor) -> Tensor:
        """Return the (B, C) differentiable mean logits of the bags at `rows`, on random images and augmentations."""
        bags = self.bags.index_select(rows)
        shifts = (torch.rand(len(bags)) * bags.counts).long()
        shifted_positions = (bags.positions + shifts[bags.batch_index]) % bags.counts[bags.batch_index]
        bags = bags.filter_rows(shifted_positions < _MAX_IMAGES_PER_BAG)
        image_count = len(self.trunk_output) // self.augmentation_count
        feature_rows = bags.values + image_count * torch.randint(self.augmentation_count, bags.values.shape)
        _, logits = classifier(torch.from_numpy(self.trunk_output[feature_rows.numpy()]))
        return Ragged(logits, bags.counts).mean()


def train_classifier(
    dataset: Dataset, vocabulary: Path, features: Path, config: Config, output_directory: Path, checkpoint_location: str
) -> StepResult:
    """Train and save the image classifier. For procedures, also save out-of-fold logits of the training photos.

    A dataset without classes gives an untrained classifier. Only rank 0 writes files.

    Args:
        dataset: Supplies the train and validation splits.
        vocabulary: The vocabulary step's output directory.
        features: The features step's output directory.
        config: Supplies `seed` and the `classifier` section.
        checkpoint_location: The path or URL under which training checkpoints are kept.
    """
    distributed.init_distributed()
    lexicon = Lexicon.load(vocabulary)
    metadata = FEATURES_FORMAT.read(features)
    metadata["encoders"] = {"resnet": metadata["encoders"]["resnet"]}
    encoders = EncoderSet.from_metadata(metadata)
    class_names = get_class_names(dataset, lexicon)
    params = {
        "trained": bool(class_names),
        "classes": len(class_names),
        **config.classifier.model_dump(),
        "tuned_stages": metadata["tuned_stages"],
    }
    if not class_names:
        if distributed.get_rank() == 0:
            ResNetClassifier(encoders, class_names).save(output_directory, {**metadata, "exclusive": False})
        return StepResult(params)

    uses_ingredients = get_model_spec(dataset.kind).uses_ingredients
    train_records = dataset.get_split("train")
    train_images = list_training_images(train_records, dataset.kind, config)
    train = _build_examples(train_records, train_images, uses_ingredients, class_names, lexicon, encoders)
    val_records = dataset.get_split("val")
    val_images = list_training_images(val_records, dataset.kind, config)[:1]
    val = _build_examples(val_records, val_images, uses_ingredients, class_names, lexicon, encoders)
    is_single_label = False
    if not uses_ingredients:
        train = train.filter_bags(train.labels.any(1))
        is_single_label = bool((train.labels.sum(1) == 1).all())

    def fit_classifier(examples: _Examples, name: str) -> tuple[ResNetClassifier, Curves]:
        classifier = ResNetClassifier(encoders, class_names)
        return classifier, _train_on_examples(
            classifier, examples, val, is_single_label, config, checkpoint_location, name
        )

    classifier, curves = fit_classifier(train, "classifier")
    fold_masks = _build_fold_masks(train_records, config.classifier.folds) if uses_ingredients else []
    out_of_fold_logits = None
    if len(fold_masks) > 1:
        out_of_fold_logits = torch.zeros(train.labels.shape, dtype=torch.half)
        for fold, is_held_out in enumerate(fold_masks, 1):
            fold_classifier, _ = fit_classifier(train.filter_bags(~is_held_out), f"classifier fold {fold}")
            out_of_fold_logits[is_held_out] = train.filter_bags(is_held_out).predict_logits(fold_classifier).half()

    if distributed.get_rank() == 0:
        classifier.save(output_directory, {**metadata, "exclusive": is_single_label})
        average_precisions = _evaluate_classes(classifier, val, is_single_label)
        by_class = zip(class_names, average_precisions, strict=True)
        validation = {name: float(value) for name, value in by_class if not value.isnan()}
        _AVERAGE_PRECISION_FORMAT.write(output_directory, {"validation": validation})
        if out_of_fold_logits is not None:
            save_file({"logits": out_of_fold_logits}, output_directory / "out_of_fold.safetensors")
    metrics = {"val_mean_ap": max(curves["val_score"]), "epochs": len(curves["val_score"])}
    return StepResult(params, metrics, curves)


def _build_examples(
    records: Sequence[Record],
    images_by_augmentation: list[list[AugmentedImage]],
    uses_ingredients: bool,
    class_names: list[str],
    lexicon: Lexicon,
    encoders: EncoderSet,
) -> _Examples:
    image_indices = torch.arange(len(images_by_augmentation[0]))
    if uses_ingredients:
        bags = Ragged.from_single_rows(image_indices)
        labels = build_ingredient_targets(records, lexicon)
    else:
        bags = Ragged(image_indices, [len(record.images) for record in records])
        labels = build_label_matrix(records, class_names)
    trunk_output = encoders.get_features("resnet", [image for images in images_by_augmentation for image in images])
    return _Examples(trunk_output, len(images_by_augmentation), bags, labels)


def _train_on_examples(
    classifier: ResNetClassifier,
    train: _Examples,
    val: _Examples,
    is_single_label: bool,
    config: Config,
    checkpoint_location: str,
    name: str,
) -> Curves:
    """Train with softmax cross-entropy if `is_single_label`, and otherwise with binary cross-entropy."""
    class_priors = (train.labels.sum(0) + 0.5) / (len(train.labels) + 1)
    classifier.bias.data.copy_(class_priors.log() if is_single_label else class_priors.logit())

    def compute_losses(rows: Tensor, epoch: int) -> dict[str, Tensor]:
        logits = distributed.compute_sharded(lambda shard: train.sample_logits(classifier, shard), rows)
        labels = train.labels[rows].to(logits)
        if is_single_label:
            return {"label": compute_label_cross_entropy(logits, labels)}
        return {"label": functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum") / len(rows)}

    def validate() -> float:
        return float(_evaluate_classes(classifier, val, is_single_label).nanmean().nan_to_num())

    return train_module(
        classifier,
        compute_losses,
        len(train.labels),
        validate,
        config.classifier,
        seed=config.seed,
        checkpoint=f"{checkpoint_location}/{name}",
        description=f"Training the {name}",
    )


def _evaluate_classes(classifier: ResNetClassifier, examples: _Examples, is_single_label: bool) -> Tensor:
    """Return the (C,) average precision of each class, NaN for a class without positives."""
    logits = examples.predict_logits(classifier)
    return compute_average_precisions(logits.log_softmax(1) if is_single_label else logits, examples.labels)


def _build_fold_masks(records: Sequence[Record], fold_count: int) -> list[Tensor]:
    """Return a mask of the held-out photos of each non-empty fold. All photos of a group are in the same fold."""
    group_indices = torch.from_numpy(Relevance.from_records(records).groups).unique(return_inverse=True)[1]
    photo_counts = torch.tensor([len(record.images) for record in records])
    photo_folds = (group_indices % fold_count).repeat_interleave(photo_counts)
    return [photo_folds == fold for fold in photo_folds.unique()]
