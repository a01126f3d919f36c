"""A trained retrieval model: the network, and the modules that are fitted after it."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from diptych.config.base import Section
from diptych.data.records import MODALITIES, Modality
from diptych.models.base import DualEncoder
from diptych.models.descriptors import build_descriptor_state
from diptych.models.fusion.class_ensemble import ClassEnsemble
from diptych.models.fusion.euclidean_embedding import EuclideanEmbedding
from diptych.models.fusion.pooling import PairedPooling
from diptych.models.fusion.score_fusion import ScoreFusion
from diptych.models.metadata import ModelMetadata
from diptych.models.procedure.ingredient_detector import IngredientDetector
from diptych.models.procedure.reranker import PairReranker, compute_second_stage_costs
from diptych.models.ragged import (
    FeatureBatch,
    Ragged,
    TensorDict,
    concatenate_batches,
    select_records,
    split_into_chunks,
)
from diptych.models.specs import ModelSpec, get_model_spec
from diptych.models.tensor_keys import from_stored_key, to_stored_key

_WEIGHTS_FILE = "model.safetensors"
_PAIR_CHUNK_SIZE = 128


class RetrievalModel(nn.Module):
    """Maps frozen features to embeddings, and pairs of records to distances.

    It runs on the CPU, because its cost is negligible relative to that of the frozen encoders.

    Attributes:
        network: The trained dual encoder.
        pooling: The pooling of both modalities' SigLIP features.
        class_ensembles: A `ClassEnsemble` per modality. Empty without labels or without score fusion.
        embedding: The fused embedding. If None, the network's output is the embedding.
        ingredient_detector: Adds the edges of the image graph, if `spec.uses_ingredients`.
        reranker: The second ranking stage. None unless it improved validation MRR.
        has_descriptors: Whether index states include a descriptor, for monitoring.
    """

    def __init__(self, spec: ModelSpec[Any], config: Section, network: DualEncoder) -> None:
        super().__init__()
        self.spec = spec
        self.config = config
        self.network = network
        self.pooling = PairedPooling(spec.is_sequential)
        self.class_ensembles = nn.ModuleDict()
        self.embedding: EuclideanEmbedding | None = None
        self.ingredient_detector: IngredientDetector | None = None
        self.reranker: PairReranker | None = None
        self.has_descriptors = True

    @torch.no_grad()
    def forward(self, modality: Modality, features: FeatureBatch) -> FeatureBatch:
        """Return the index states of N records: the (N, D) embeddings as "vector", and `spec.build_index_state`."""
        states = []
        for rows in split_into_chunks(features):
            chunk = select_records(features, rows)
            pooled = self.pool_features(modality, chunk)
            vectors = pooled["network_output"] if self.embedding is None else self.embedding(modality, pooled)
            state = self.spec.build_index_state(self.config, modality, chunk, pooled)
            if self.has_descriptors:
                state |= build_descriptor_state(chunk, pooled["network_output"])
            states.append({"vector": Ragged.from_single_rows(vectors), **state})
        return concatenate_batches(states)

    @torch.no_grad()
    def pool_features(self, modality: Modality, features: FeatureBatch) -> TensorDict:
        """Return the inputs of score fusion, each with one row per record.

        They are the outputs of `FeaturePooling` and `ClassEnsemble`, the `network_output` and its unit vector
        `network`, and, with labels, the scores of the `label_head` and the image classifier's mean `logits`.
        """
        network_output = self.network.encode_in_chunks(modality, features)
        pooled = self.pooling(modality, features)
        pooled.update(network_output=network_output, network=normalize(network_output))
        label_scores = self.network.compute_label_scores(network_output)
        if label_scores is not None:
            pooled["label_head"] = label_scores
            if "logits" in features:
                pooled["logits"] = features["logits"].mean()
        if modality in self.class_ensembles:
            pooled.update(self.class_ensembles[modality](pooled))
        return pooled

    @torch.no_grad()
    def compute_pair_costs(
        self, texts: FeatureBatch, images: FeatureBatch, pairs: Tensor, second_stage: bool
    ) -> Tensor:
        """Return the squared embedding distance of each pair and, with `second_stage`, `compute_second_stage_costs`.

        Args:
            texts: Index states.
            images: Index states.
            pairs: (P, 2) indices into `texts` and `images`.
            second_stage: Whether the result is (P, 3), not (P, 1).
        """
        chunks = []
        for pair_chunk in pairs.split(_PAIR_CHUNK_SIZE):
            pair_texts = select_records(texts, pair_chunk[:, 0])
            pair_images = select_records(images, pair_chunk[:, 1])
            costs = [(pair_texts["vector"].values - pair_images["vector"].values).square().sum(1)]
            if second_stage:
                costs += compute_second_stage_costs(self.network, self.pooling, pair_texts, pair_images)
            chunks.append(torch.stack(costs, 1))
        return torch.cat(chunks)

    def compute_pair_distances(self, texts: FeatureBatch, images: FeatureBatch, pairs: Tensor) -> Tensor:
        """Return the final distances, after re-ranking if the model has a re-ranker. Shapes: pairs (P, 2) -> (P,)."""
        costs = self.compute_pair_costs(texts, images, pairs, second_stage=self.reranker is not None)
        squared_distances = costs[:, 0] if self.reranker is None else self.reranker(costs)
        return squared_distances.clamp(min=0).sqrt()

    def save(self, model_directory: Path) -> None:
        """Write model.safetensors."""
        tensors = {to_stored_key(key): tensor.contiguous().clone() for key, tensor in self.state_dict().items()}
        save_file(tensors, model_directory / _WEIGHTS_FILE)

    @classmethod
    def load(cls, model_directory: Path, metadata: ModelMetadata) -> "RetrievalModel":
        """Load a saved model in evaluation mode. Its tensors are copied, so it does not depend on the file."""
        state = {from_stored_key(key): tensor for key, tensor in load_file(model_directory / _WEIGHTS_FILE).items()}
        spec = get_model_spec(metadata.kind)
        config = spec.config_class(**metadata.settings)
        model = cls(spec, config, spec.build_network(config, metadata.input_dims))
        stored_modules = {key.partition(".")[0] for key in state}
        if "class_ensembles" in stored_modules:
            model.class_ensembles.update({modality: ClassEnsemble() for modality in MODALITIES})
        if "embedding" in stored_modules:
            model.embedding = EuclideanEmbedding(ScoreFusion())
        if "ingredient_detector" in stored_modules:
            model.ingredient_detector = IngredientDetector()
        if "reranker" in stored_modules:
            model.reranker = PairReranker()
        model.has_descriptors = metadata.has_descriptors
        model.load_state_dict(state)
        return model.eval()
