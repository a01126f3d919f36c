"""The train step: train the network, fit the modules that follow it, and write a self-contained model directory."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file
from torch import Tensor

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.records import MODALITIES, Kind, Record
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.runtimes.selection import get_device
from diptych.encoders.specs import FEATURES_FORMAT, list_network_inputs
from diptych.evaluation.metrics import compute_primary_score, select_primary_metric
from diptych.evaluation.relevance import Relevance
from diptych.models.base import DualEncoder, PairedFeatures
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.fusion.pooling import compute_zero_shot_embedding
from diptych.models.image_classifier import ResNetClassifier
from diptych.models.inputs import TextInputBuilder, build_frozen_image_inputs, build_image_inputs, encode_class_names
from diptych.models.metadata import ModelMetadata
from diptych.models.procedure.ingredient_detector import IngredientDetector
from diptych.models.ragged import concatenate_on_disk
from diptych.models.retrieval_model import RetrievalModel
from diptych.models.specs import get_model_spec
from diptych.retrieval import self_test
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.index import iter_chunks
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary
from diptych.training import calibration, distributed
from diptych.training.finetuning import finetune_siglip
from diptych.training.result import StepResult
from diptych.training.targets import build_content_ids, build_ingredient_targets, build_label_matrix
from diptych.training.trainer import Curves, train_module

# A larger validation set slows every epoch without improving model selection.
_MAX_VALIDATION_RECORDS = 2000


@dataclass(frozen=True)
class TrainingData:
    """The features of both splits, and the other inputs of network training and post-processing."""

    kind: Kind
    train: PairedFeatures
    val: PairedFeatures
    val_records: list[Record]
    relevance: Relevance
    """The ground truth of `val`."""
    input_dims: dict[str, int]
    pretrained_embeddings: Tensor
    name_vectors: Tensor | None
    """SigLIP's embeddings of the class names, (C, D)."""
    ingredient_detector: IngredientDetector | None = None

    def score_embeddings(self, images: Tensor, texts: Tensor) -> float:
        """Return the primary metric of embeddings of `val`."""
        return compute_primary_score(images.numpy(), texts.numpy(), self.relevance, self.kind)


def train_model(
    dataset: Dataset,
    vocabulary: Path,
    features: Path,
    classifier: Path,
    config: Config,
    output_directory: Path,
    checkpoint_location: str,
) -> StepResult:
    """Train a retrieval model. Every rank trains the network, and only rank 0 fits the rest and writes the model.

    Args:
        dataset: The records. The test split is not read.
        vocabulary: The vocabulary step's output directory.
        features: The features step's output directory.
        classifier: The classifier step's output directory.
        config: The pipeline's config.
        output_directory: Receives the model. Its parent directory holds temporary files.
        checkpoint_location: The path or URL prefix of the training checkpoints.
    """
    distributed.init_distributed()
    spec = get_model_spec(dataset.kind)
    model_config = spec.get_config(config)
    encoder_metadata = FEATURES_FORMAT.read(features)
    pretrained_encoders = EncoderSet.from_metadata(encoder_metadata)
    text_inputs = spec.build_text_inputs(model_config, Vocabulary.load(vocabulary), Lexicon.load(vocabulary))
    resnet = ResNetClassifier.load(classifier, pretrained_encoders)
    label_names = [] if spec.uses_ingredients else resnet.names
    metrics: dict[str, float] = {}

    encoders = pretrained_encoders
    with TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        if config.tuning.layers:
            # Every rank needs the fine-tuned layers, but only rank 0 may write to `output_directory`.
            directory = Path(temporary_directory) if distributed.get_rank() else output_directory
            checkpoint = f"{checkpoint_location}/siglip"
            metrics["val_tuning_gain"] = finetune_siglip(dataset, label_names, encoders, config, directory, checkpoint)
            encoders = encoders.with_finetuned_layers(directory)
        data = build_training_data(dataset, label_names, encoders, resnet, text_inputs, output_directory.parent)
    if spec.uses_ingredients:
        data, metrics["val_ingredient_ap"] = add_ingredient_edges(data, text_inputs.lexicon, classifier)
    network, curves = train_network(data, config, f"{checkpoint_location}/model")
    params = model_config.model_dump() | config.train.model_dump()
    params["val_metric"] = select_primary_metric(data.relevance, dataset.kind)
    if distributed.get_rank() > 0:
        return StepResult(params, metrics, curves)

    metrics.update(epochs=len(curves["val_score"]), val_network=max(curves["val_score"]))
    if "siglip" in encoders.checkpoints:
        metrics["val_baseline"] = _score_baseline(data, text_inputs, pretrained_encoders)
    model = RetrievalModel(spec, model_config, network.cpu())
    result = fit_postprocessing(model, data, config.train.blend, is_siglip_frozen=encoders is pretrained_encoders)
    metrics.update(result.metrics)
    if spec.get_rerank_depth(model_config):
        params["reranks"] = model.reranker is not None
    metadata = ModelMetadata(
        kind=dataset.kind,
        settings=model_config.model_dump(),
        widths=data.input_dims,
        curves=curves,
        validation=metrics,
        dimensions=result.dimensions,
        match_threshold=result.match_threshold,
        **encoder_metadata,
    )
    save_model(model, metadata, vocabulary, classifier, pretrained_encoders, output_directory)
    return StepResult(params, metrics, curves)


def build_training_data(
    dataset: Dataset,
    label_names: list[str],
    encoders: EncoderSet,
    classifier: ResNetClassifier,
    text_inputs: TextInputBuilder,
    temporary_directory: Path,
) -> TrainingData:
    """Compute the features of both splits, memory-mapped from unlinked files in `temporary_directory`."""

    def build_pairs(records: Sequence[Record]) -> PairedFeatures:
        chunks = [chunk for _, chunk in iter_chunks(records)]
        image_batches = (build_image_inputs(chunk, dataset.kind, encoders, classifier) for chunk in chunks)
        text_batches = (text_inputs(chunk, encoders) for chunk in chunks)
        return PairedFeatures(
            concatenate_on_disk(image_batches, temporary_directory),
            concatenate_on_disk(text_batches, temporary_directory),
            build_label_matrix(records, label_names).float(),
            build_content_ids(records),
        )

    val_records = dataset.get_split("val")
    val_records = [val_records[row] for row in subsample_indices(len(val_records), _MAX_VALIDATION_RECORDS)]
    train = build_pairs(dataset.get_split("train"))
    return TrainingData(
        kind=dataset.kind,
        train=train,
        val=build_pairs(val_records),
        val_records=val_records,
        relevance=Relevance.from_records(val_records),
        input_dims=_get_input_dims(train, text_inputs.vocabulary, len(classifier.names)),
        pretrained_embeddings=text_inputs.build_pretrained_embeddings(encoders),
        name_vectors=encode_class_names(classifier.names, encoders),
    )


def add_ingredient_edges(
    data: TrainingData, lexicon: Lexicon, classifier_directory: Path
) -> tuple[TrainingData, float]:
    """Fit the ingredient detector and apply it to both splits. Also returns its validation mean average precision."""
    train_images = dict(data.train.images)
    out_of_fold_path = classifier_directory / "out_of_fold.safetensors"
    if out_of_fold_path.exists():
        # The classifier is over-confident on its training photos, so the graph trains on out-of-fold predictions.
        train_images["logits"] = train_images["logits"].with_values(load_file(out_of_fold_path)["logits"].float())
    val_targets = build_ingredient_targets(data.val_records, lexicon)
    detector, mean_ap = calibration.fit_ingredient_detector(
        train_images, data.val.images, val_targets, data.name_vectors
    )
    train = replace(data.train, images=detector(train_images))
    val = replace(data.val, images=detector(data.val.images))
    return replace(data, train=train, val=val, ingredient_detector=detector), mean_ap


def train_network(data: TrainingData, config: Config, checkpoint: str) -> tuple[DualEncoder, Curves]:
    """Build the network and train it, with early stopping on the primary validation metric."""
    spec = get_model_spec(data.kind)
    torch.manual_seed(config.seed)
    network = spec.build_network(spec.get_config(config), data.input_dims, config.train.dropout)
    network.fit_inputs(data.train, data.pretrained_embeddings)

    def compute_validation_metric() -> float:
        images = network.encode_in_chunks("images", data.val.images)
        return data.score_embeddings(images, network.encode_in_chunks("texts", data.val.texts))

    curves = train_module(
        network.to(get_device()),
        lambda rows, epoch: network(data.train, rows, epoch, distributed.compute_sharded),
        len(data.train),
        compute_validation_metric,
        config.train,
        seed=config.seed,
        checkpoint=checkpoint,
        description="Training the model",
    )
    return network, curves


@dataclass(frozen=True)
class PostprocessingResult:
    metrics: dict[str, float]
    dimensions: int
    match_threshold: float


def fit_postprocessing(
    model: RetrievalModel, data: TrainingData, fuse_scores: bool, is_siglip_frozen: bool
) -> PostprocessingResult:
    """Fit every module of `model` other than its network, in place. `fuse_scores` is `train.blend`."""
    metrics = {}
    model.ingredient_detector = data.ingredient_detector
    model.pooling.fit(data.train, data.name_vectors if model.spec.uses_ingredients else None)
    if fuse_scores:
        weights = calibration.fit_embedding(
            model, data.train, data.val, data.relevance, data.name_vectors, is_siglip_frozen
        )
        metrics.update({f"blend_{term}": weight for term, weight in weights.items()})
    images = model("images", data.val.images)
    texts = model("texts", data.val.texts)
    metrics["val_model"] = data.score_embeddings(images["vector"].values, texts["vector"].values)
    if depth := model.spec.get_rerank_depth(model.config):
        model.reranker, metrics["val_reranker_gain"] = calibration.fit_reranker(
            model, texts, images, data.relevance, depth
        )
    threshold, metrics["val_match_accuracy"] = calibration.fit_match_threshold(model, texts, images, data.val)
    return PostprocessingResult(metrics, images["vector"].values.shape[1], threshold)


def save_model(
    model: RetrievalModel,
    metadata: ModelMetadata,
    vocabulary_directory: Path,
    classifier_directory: Path,
    pretrained_encoders: EncoderSet,
    output_directory: Path,
) -> None:
    """Write the model with copies of its vocabulary and classifier, then reload it to record its self-test."""
    metadata.save(output_directory)
    model.save(output_directory)
    for path in (*vocabulary_directory.iterdir(), *classifier_directory.glob("classifier.*")):
        shutil.copyfile(path, output_directory / path.name)
    self_test.write_inputs(output_directory, Lexicon.load(output_directory).names)
    embedder = Embedder(output_directory, pretrained_encoders)
    for modality in MODALITIES:
        self_test.write_outputs(output_directory, modality, embedder.compute_self_test_outputs(modality))


def _score_baseline(data: TrainingData, text_inputs: TextInputBuilder, pretrained_encoders: EncoderSet) -> float:
    images = build_frozen_image_inputs(data.val_records, data.kind, pretrained_encoders)
    texts = text_inputs(data.val_records, pretrained_encoders)
    return data.score_embeddings(compute_zero_shot_embedding(images), compute_zero_shot_embedding(texts))


def _get_input_dims(train: PairedFeatures, vocabulary: Vocabulary, class_count: int) -> dict[str, int]:
    features = train.images | train.texts
    names = features.keys() & {"resnet", "nodes", *list_network_inputs("images"), *list_network_inputs("texts")}
    feature_dims = {name: features[name].values.shape[1] for name in sorted(names)}
    word_count, word_dim = vocabulary.vectors.shape
    return {**feature_dims, "classes": class_count, "words": word_count, "word_vectors": word_dim}
