"""Inference with a stored model: from records to embeddings, distances and explanations."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from diptych.data.records import MODALITIES, ImageRef, Modality, Record
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.errors import DiptychError
from diptych.models.fusion.pooling import compute_zero_shot_embedding
from diptych.models.image_classifier import CLASSIFIER_FORMAT, ResNetClassifier
from diptych.models.inputs import build_frozen_image_inputs, build_image_inputs
from diptych.models.metadata import ModelMetadata
from diptych.models.ragged import FeatureBatch, Ragged
from diptych.models.retrieval_model import RetrievalModel
from diptych.retrieval import self_test
from diptych.retrieval.encoded_batch import EncodedBatch
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary


class Embedder:
    """A stored model with its encoders. Each modality is loaded and self-tested on first use. Thread-safe.

    Args:
        model_directory: The train step's output.
        pretrained_encoders: The encoders that the model pins, without its fine-tuned layers.
    """

    def __init__(self, model_directory: Path, pretrained_encoders: EncoderSet) -> None:
        metadata = ModelMetadata.load(model_directory)
        self.model = RetrievalModel.load(model_directory, metadata)
        self.kind = metadata.kind
        self.dimensions = metadata.dimensions
        self.match_threshold = metadata.match_threshold
        self.has_reranker = self.model.reranker is not None
        self.rerank_depth = self.model.spec.get_rerank_depth(self.model.config)
        self._has_siglip = "siglip" in pretrained_encoders.checkpoints
        self.baseline_name = "zero-shot" if self._has_siglip else "chance"
        self._model_directory = model_directory
        self._pretrained_encoders = pretrained_encoders
        self._encoders = pretrained_encoders.with_finetuned_layers(model_directory)
        self._class_names = CLASSIFIER_FORMAT.read(model_directory)["names"]
        self._text_inputs = self.model.spec.build_text_inputs(
            self.model.config, Vocabulary.load(model_directory), Lexicon.load(model_directory)
        )
        self._passed_self_tests: set[tuple[Modality, bool]] = set()
        self._self_test_lock = threading.Lock()

    @classmethod
    def load(cls, model_directory: Path, *, encoders: Path | None = None, cached: bool = True) -> "Embedder":
        """Load a model and the encoders that it pins.

        Args:
            model_directory: The train step's output.
            encoders: The output of `bundle_encoders`, if the checkpoints were bundled.
            cached: If false, the feature cache is neither read nor written.

        Raises:
            IntegrityError: A checkpoint's files differ from the pinned ones.
        """
        encoder_metadata = ModelMetadata.load(model_directory).encoder_metadata
        return cls(model_directory, EncoderSet.from_metadata(encoder_metadata, encoders, cached))

    def warm_up(self) -> None:
        """Load all encoders and run both self-tests now. Raises IntegrityError if one fails."""
        for modality in MODALITIES:
            self._run_self_test_once(modality, bypass_cache=True)

    def encode(self, modality: Modality, records: Sequence[Record]) -> EncodedBatch:
        """Encode the images or the texts of `records`.

        Raises:
            IntegrityError: The model fails its self-test in this environment.
            DiptychError: An embedding is not finite.
        """
        if not records:
            return EncodedBatch({"vector": Ragged.from_single_rows(torch.empty(0, self.dimensions))})
        features = self.build_inputs(modality, records)
        # Cache hits do not exercise this machine's encoders, so the self-test runs them only after a cache miss.
        encoders_have_run = bool(self._encoders.encoded_counts) or not self._encoders.cached
        self._run_self_test_once(modality, bypass_cache=encoders_have_run)
        batch = EncodedBatch(self.model(modality, features))
        if not np.isfinite(batch.vectors).all():
            raise DiptychError(f"The model returned an embedding that is not finite for some {modality}. Retrain it.")
        return batch

    def embed_images(self, records: Sequence[Record]) -> np.ndarray:
        """Return the image embeddings, (len(records), dimensions)."""
        return self.encode("images", records).vectors

    def embed_texts(self, records: Sequence[Record]) -> np.ndarray:
        """Return the text embeddings, (len(records), dimensions)."""
        return self.encode("texts", records).vectors

    def embed_baseline_images(self, records: Sequence[Record]) -> np.ndarray | None:
        """Return the zero-shot image embeddings of the pretrained SigLIP, or None without SigLIP."""
        if not self._has_siglip:
            return None
        return compute_zero_shot_embedding(
            build_frozen_image_inputs(records, self.kind, self._pretrained_encoders)
        ).numpy()

    def embed_baseline_texts(self, records: Sequence[Record]) -> np.ndarray | None:
        """Return the zero-shot text embeddings of the pretrained SigLIP, or None without SigLIP."""
        if not self._has_siglip:
            return None
        return compute_zero_shot_embedding(self._text_inputs(records, self._pretrained_encoders)).numpy()

    def compute_pair_distances(self, texts: EncodedBatch, images: EncodedBatch, pairs: np.ndarray) -> np.ndarray:
        """Return the final distance, re-ranker included, of each (text index, image index). Shapes: (P, 2) -> (P,)."""
        indices = torch.tensor(pairs, dtype=torch.long)
        return self.model.compute_pair_distances(texts.states, images.states, indices).numpy()

    def match(self, text: EncodedBatch, images: EncodedBatch) -> dict[str, Any]:
        """Compare the distance between two batches of one record each with the match threshold."""
        distance = float(self.compute_pair_distances(text, images, np.zeros((1, 2), int))[0])
        return {"match": distance <= self.match_threshold, "distance": distance, "threshold": self.match_threshold}

    def explain(self, text: EncodedBatch, images: EncodedBatch) -> dict[str, Any]:
        """Return `ModelSpec.explain_pair` for two batches of one record each."""
        text_state = text.select_rows([0]).states
        image_state = images.select_rows([0]).states
        return self.model.spec.explain_pair(text_state, image_state, self._class_names, self.model.pooling)

    def build_inputs(self, modality: Modality, records: Sequence[Record], bypass_cache: bool = False) -> FeatureBatch:
        """Return the features that `model` takes, for one or more records."""
        encoders = self._encoders.without_cache() if bypass_cache else self._encoders
        if modality == "texts":
            return self._text_inputs(records, encoders)
        features = build_image_inputs(records, self.kind, encoders, self._classifier)
        detector = self.model.ingredient_detector
        return features if detector is None else detector(features)

    def compute_self_test_outputs(self, modality: Modality, bypass_cache: bool = False) -> FeatureBatch:
        """Return the features and the embedding of the model's self-test record."""
        features = self.build_inputs(modality, [self_test.read_record(self._model_directory)], bypass_cache)
        return {**features, "vector": self.model(modality, features)["vector"]}

    @cached_property
    def _classifier(self) -> ResNetClassifier:
        return ResNetClassifier.load(self._model_directory, self._encoders)

    def _run_self_test_once(self, modality: Modality, bypass_cache: bool) -> None:
        with self._self_test_lock:
            if (modality, bypass_cache) not in self._passed_self_tests:
                outputs = self.compute_self_test_outputs(modality, bypass_cache)
                self_test.check_outputs(self._model_directory, modality, outputs)
                self._passed_self_tests.add((modality, bypass_cache))


class ImageClassifier:
    """Inference with the classifier alone, which is registered as a model of its own.

    Args:
        classifier_directory: The classifier step's output.
        encoders: The output of `bundle_encoders`, if the checkpoints were bundled.
    """

    def __init__(self, classifier_directory: Path, encoders: Path | None = None) -> None:
        metadata = CLASSIFIER_FORMAT.read(classifier_directory)
        self._encoders = EncoderSet.from_metadata(metadata, encoders, cached=False)
        self._classifier = ResNetClassifier.load(classifier_directory, self._encoders)
        self._has_exclusive_classes = metadata["exclusive"]

    def classify(self, images: Sequence[ImageRef]) -> list[dict[str, float]]:
        """Return each image's probabilities, by class name."""
        if not images:
            return []
        _, logits = self._classifier.predict(self._encoders.get_features("resnet", list(map(AugmentedImage, images))))
        probabilities = logits.softmax(1) if self._has_exclusive_classes else logits.sigmoid()
        return [dict(zip(self._classifier.names, row, strict=True)) for row in probabilities.tolist()]
