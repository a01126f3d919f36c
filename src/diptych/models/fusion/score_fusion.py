"""The logit that a text and an image set are a positive pair, as a weighted sum of similarity terms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from diptych.data.records import MODALITIES, Modality
from diptych.models.fitted_module import FittedModule
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.fusion.similarity_terms import (
    MAX_BANK_SIZE,
    SIMILARITY_TERMS,
    PooledFeaturePair,
    count_records,
    select_pooled_rows,
)
from diptych.models.ragged import TensorDict


class TermWeights(FittedModule):
    """One scalar buffer per similarity term. It is None for a term that is not used."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        for name in SIMILARITY_TERMS:
            self.register_buffer(name, torch.tensor(float(weights[name])) if name in weights else None)

    def to_dict(self) -> dict[str, float]:
        return {name: float(weight) for name, weight in self.named_buffers()}


class ScoreFusion(nn.Module):
    """Factorize the fused score into a vector and an offset per record, so that it can be indexed.

        score = sum_k w_k <u_k(image), v_k(text)> + sum_b w_b (f_b(image) + f_b(text))
              = <vector(image), vector(text)> + offset(image) + offset(text)

    Shapes: the pooled features of N records -> vectors (N, D), offsets (N,).
    """

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self.weights = TermWeights(weights or {})
        self.terms = nn.ModuleDict({name: term.build_module() for name, term in SIMILARITY_TERMS.items()})
        # The weights of the vectors in the hubness bank. `weights` are fitted, and rescaled, after the bank is built.
        self.hub_weights = TermWeights({})

    def fit(self, train: PooledFeaturePair, term_names: Iterable[str]) -> None:
        """Fit the modules of `term_names` on training pairs. They do not depend on the weights."""
        for name in term_names:
            self.terms[name].fit(train)  # type: ignore[operator]

    def fit_hubness(self, train: PooledFeaturePair, weights: Mapping[str, float]) -> None:
        """Fit the `hub` term on the vectors that `weights` give for a sample of training pairs."""
        sample = select_pooled_rows(train, subsample_indices(count_records(train), MAX_BANK_SIZE))
        self.hub_weights = TermWeights(weights)
        vectors = [self._compute_vectors(modality, sample[modality], weights) for modality in MODALITIES]
        self.terms["hub"].bank.fit(*vectors)  # type: ignore[operator,union-attr]

    def with_weights(self, weights: Mapping[str, float]) -> "ScoreFusion":
        """Return a fusion that has other `weights` and shares the fitted terms."""
        fusion = ScoreFusion(weights)
        fusion.terms = self.terms
        fusion.hub_weights = self.hub_weights
        return fusion

    def forward(self, modality: Modality, pooled: TensorDict) -> tuple[Tensor, Tensor]:
        weights = self.weights.to_dict()
        vectors = self._compute_vectors(modality, pooled, weights)
        offsets = vectors.new_zeros(len(vectors))
        for name, weight in weights.items():
            if weight and SIMILARITY_TERMS[name].is_offset:
                offsets = offsets + weight * self._compute_offsets(name, modality, pooled)
        return vectors, offsets

    def compute_term_scores(self, name: str, pooled: PooledFeaturePair) -> Tensor:
        """Return one unweighted term for all combinations of N records: (N images, N texts)."""
        if SIMILARITY_TERMS[name].is_offset:
            images, texts = (self._compute_offsets(name, modality, pooled[modality]) for modality in MODALITIES)
            return images[:, None] + texts
        images, texts = (self._compute_vectors(modality, pooled[modality], {name: 1}) for modality in MODALITIES)
        return images @ texts.T

    def _compute_vectors(self, modality: Modality, pooled: TensorDict, weights: Mapping[str, float]) -> Tensor:
        # Terms that share an image vector are summed into one text block, which shortens the embedding. Stored
        # indexes depend on the sorted order.
        groups: dict[str, dict[str, float]] = defaultdict(dict)
        for name, weight in sorted(weights.items()):
            term = SIMILARITY_TERMS[name]
            if weight > 0 and not term.is_offset:
                groups[term.image_term or name][name] = weight
        blocks = []
        for image_term, group in groups.items():
            # Divide the group's weight between the modalities, so that their norms are similar.
            scale = sum(group.values()) ** 0.5
            if modality == "images":
                blocks.append(scale * self.terms[image_term](modality, pooled))
            else:
                weighted = [weight * self.terms[name](modality, pooled) for name, weight in group.items()]
                blocks.append(torch.stack(weighted).sum(0) / scale)
        return torch.cat(blocks, 1)

    def _compute_offsets(self, name: str, modality: Modality, pooled: TensorDict) -> Tensor:
        if name == "hub":
            pooled = {**pooled, "fused": self._compute_vectors(modality, pooled, self.hub_weights.to_dict())}
        return self.terms[name](modality, pooled)
