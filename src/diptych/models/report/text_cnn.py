"""The report model's text CNN."""

import torch
from torch import Tensor, nn

from diptych.models.ragged import Ragged

_KERNEL_SIZES = (1, 3, 5)
# At unit variance, the network's learning rate would be too small to change the word vectors.
_WORD_VECTOR_SCALE = 0.1


class TextCnn(nn.Module):
    """Convolutions over word vectors with max-over-time pooling (Kim, 2014), plus a bag-of-words branch.

    Max pooling ignores how often a word occurs, so a linear layer over the mean word vector is added. The texts of a
    batch are concatenated with zero padding between them, so that none is padded to the longest.

    Shapes: the word ids of N texts -> (N, output_dim).
    """

    def __init__(self, vocabulary_size: int, word_dim: int, output_dim: int, dropout: float) -> None:
        super().__init__()
        filter_count = max(1, output_dim // 2)
        self.vectors = nn.Embedding(vocabulary_size, word_dim)
        self.convolutions = nn.ModuleList(nn.Linear(size * word_dim, filter_count) for size in _KERNEL_SIZES)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(filter_count * len(_KERNEL_SIZES), output_dim)
        self.bag = nn.Linear(word_dim, output_dim)

    def load_word_vectors(self, vectors: Tensor) -> None:
        """Initialize the embedding table from pretrained (vocabulary_size, word_dim) vectors."""
        self.vectors.weight.data.copy_(vectors * _WORD_VECTOR_SCALE)

    def forward(self, words: Ragged) -> Tensor:
        vectors = self.vectors(words.values)
        keep_probability = 1.0
        if self.training:
            # Word dropout. The kept vectors are not rescaled, which would raise the maxima above those of inference.
            vectors = vectors * (torch.rand_like(vectors[:, :1]) >= self.dropout.p)
            keep_probability = 1 - self.dropout.p
        activations = self._apply_convolutions(words.with_values(vectors)).relu()
        max_pooled = torch.segment_reduce(activations, "max", lengths=words.counts)
        mean_pooled = words.with_values(vectors).mean() / keep_probability
        return self.linear(self.dropout(max_pooled)) + self.bag(mean_pooled / _WORD_VECTOR_SCALE)

    def _apply_convolutions(self, vectors: Ragged) -> Tensor:
        """Return the output of all filters at each word. Shapes: (R, word_dim) -> (R, filters)."""
        word_count, word_dim = vectors.values.shape
        padding = max(_KERNEL_SIZES) // 2
        window_indices = torch.arange(word_count, device=vectors.values.device) + padding * vectors.batch_index
        sequence = vectors.values.new_zeros(word_count + padding * (len(vectors) + 1), word_dim)
        sequence = sequence.index_copy(0, window_indices + padding, vectors.values)
        # im2col and a matrix product, because oneDNN would compile a convolution kernel for every sequence length.
        window_count = len(sequence) - 2 * padding
        windows = torch.cat([sequence[shift : shift + window_count] for shift in range(2 * padding + 1)], 1)
        feature_maps = []
        for size, convolution in zip(_KERNEL_SIZES, self.convolutions, strict=True):
            start = (padding - size // 2) * word_dim
            feature_maps.append(convolution(windows[:, start : start + size * word_dim]))
        return torch.cat(feature_maps, 1).index_select(0, window_indices)
