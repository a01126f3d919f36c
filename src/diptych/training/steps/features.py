"""The features step: fill the feature cache by running the frozen encoders on every cache miss."""

from collections.abc import Sequence
from pathlib import Path

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.records import Kind, Record
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.sources import resolve_checkpoints
from diptych.encoders.specs import FEATURES_FORMAT
from diptych.models.inputs import encode_class_names, list_unaugmented_images
from diptych.models.specs import get_model_spec
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary
from diptych.training.result import StepResult
from diptych.training.targets import get_class_names

_RECORD_CHUNK_SIZE = 20_000


def extract_features(dataset: Dataset, vocabulary: Path, config: Config, output_directory: Path) -> StepResult:
    """Cache the features of all records, and write the encoders' metadata as features.json."""
    encoders = extract_shard(dataset, vocabulary, config, shard_index=0, shard_count=1)
    FEATURES_FORMAT.write(output_directory, encoders.to_metadata())
    params = {
        role: f"{checkpoint.name}@{checkpoint.revision or 'folder'}"
        for role, checkpoint in encoders.checkpoints.items()
    }
    params.update(runtime=encoders.runtime.name, precision=encoders.runtime.precision)
    metrics: dict[str, float] = {f"encoded_{name}": encoders.encoded_counts[name] for name in encoders.requested_counts}
    metrics["encoded"] = encoders.encoded_counts.total()
    metrics["cache_hits"] = encoders.requested_counts.total() - encoders.encoded_counts.total()
    return StepResult(params, metrics)


def extract_shard(dataset: Dataset, vocabulary: Path, config: Config, shard_index: int, shard_count: int) -> EncoderSet:
    """Cache the features of `dataset.records[shard_index::shard_count]`. Shard 0 also encodes the class names.

    Returns:
        The encoders, with their counts of requested and encoded items.
    """
    lexicon = Lexicon.load(vocabulary)
    class_names = get_class_names(dataset, lexicon)
    encoders = EncoderSet(
        resolve_checkpoints(config, dataset.kind),
        config.encoders.precision,
        config.encoders.image_size,
        tuned_stages=config.tuned_stages if class_names else 0,
    )
    model_spec = get_model_spec(dataset.kind)
    text_inputs = model_spec.build_text_inputs(model_spec.get_config(config), Vocabulary.load(vocabulary), lexicon)
    shard_records = dataset.records[shard_index::shard_count]
    for start in range(0, len(shard_records), _RECORD_CHUNK_SIZE):
        records = shard_records[start : start + _RECORD_CHUNK_SIZE]
        _cache_image_features(encoders, records, dataset.kind, config, trains_classifier=bool(class_names))
        text_inputs(records, encoders)
    if shard_index == 0:
        encode_class_names(class_names, encoders)
        text_inputs.build_pretrained_embeddings(encoders)
    return encoders


def list_training_images(records: Sequence[Record], kind: Kind, config: Config) -> list[list[AugmentedImage]]:
    """Return all images of `records` once per augmentation index, starting with the unaugmented ones."""
    images = [image for record in records for image in record.images]
    flips = get_model_spec(kind).allows_flips
    indices = range(config.classifier.augmented_views + 1)
    return [[AugmentedImage(image, index, flips) for image in images] for index in indices]


def _cache_image_features(
    encoders: EncoderSet, records: Sequence[Record], kind: Kind, config: Config, trains_classifier: bool
) -> None:
    images = list_unaugmented_images(records)
    trunk_images = list(images)
    if trains_classifier:
        train_records = [record for record in records if record.split == "train"]
        for augmented_images in list_training_images(train_records, kind, config)[1:]:
            trunk_images += augmented_images
    encoders.get_features("resnet", trunk_images)
    for spec in encoders.specs:
        if spec.modality == "images" and spec.outputs:
            encoders.get_features(spec.name, images)
