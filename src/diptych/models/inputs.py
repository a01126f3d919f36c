"""Convert records to features. A modality's features depend on that modality's content only."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from diptych.data.records import Kind, Modality, Record
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.specs import list_network_inputs
from diptych.models.image_classifier import ResNetClassifier
from diptych.models.ragged import FeatureBatch, Ragged
from diptych.text.lexicon import Lexicon
from diptych.text.segmentation import split_sentences
from diptych.text.vocabulary import Vocabulary


class TextInputBuilder(ABC):
    """Converts texts to the features that one kind of model reads. `ModelSpec.build_text_inputs` creates it."""

    def __init__(self, vocabulary: Vocabulary, lexicon: Lexicon) -> None:
        self.vocabulary = vocabulary
        self.lexicon = lexicon

    @abstractmethod
    def __call__(self, records: Sequence[Record], encoders: EncoderSet) -> FeatureBatch:
        """Return the text features of one or more records."""

    @abstractmethod
    def build_pretrained_embeddings(self, encoders: EncoderSet) -> Tensor:
        """Return the network's initial embedding table, with a row per word or per ingredient."""


def get_steps(record: Record) -> Sequence[str]:
    """Return the steps of a procedure. If it is given as one text, each sentence is a step."""
    return record.steps or split_sentences(record.text or "")


def list_unaugmented_images(records: Sequence[Record]) -> list[AugmentedImage]:
    return [AugmentedImage(image) for record in records for image in record.images]


def build_image_inputs(
    records: Sequence[Record], kind: Kind, encoders: EncoderSet, classifier: ResNetClassifier
) -> FeatureBatch:
    """Return the classifier's `resnet` features and `logits`, and every encoder output, with one row per image."""
    image_counts = [len(record.images) for record in records]
    pooled, logits = classifier.predict(encoders.get_features("resnet", list_unaugmented_images(records)))
    return {
        "resnet": Ragged(pooled, image_counts),
        "logits": Ragged(logits, image_counts),
        **build_frozen_image_inputs(records, kind, encoders),
    }


def build_frozen_image_inputs(records: Sequence[Record], kind: Kind, encoders: EncoderSet) -> FeatureBatch:
    """Return the image features that need no classifier: every encoder output, with one row per image."""
    image_counts = [len(record.images) for record in records]
    outputs = encoders.compute_outputs("images", kind, list_unaugmented_images(records))
    return {name: Ragged(values, image_counts) for name, values in outputs.items()}


def encode_class_names(names: Sequence[str], encoders: EncoderSet) -> Tensor | None:
    """Embed labels or ingredient names with SigLIP: (C, D). Returns None without SigLIP or without names."""
    if not names or "siglip-texts" not in encoders:
        return None
    return torch.from_numpy(encoders.get_features("siglip-texts", names)[:])


def select_input_dims(modality: Modality, input_dims: Mapping[str, int]) -> dict[str, int]:
    """Return the entries of `input_dims` that are frozen features of `modality`, in concatenation order."""
    names = list_network_inputs(modality)
    if modality == "images":
        names = ["resnet", *names]
    return {name: input_dims[name] for name in names if name in input_dims}
