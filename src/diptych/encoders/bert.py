"""BERT as the encoder of the procedure model's graph nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from diptych.encoders.base import Encoder
from diptych.encoders.runtimes.base import Inputs, Runner
from diptych.encoders.sources import PretrainedCheckpoint
from diptych.encoders.tokenization import TextChunker, pad_chunks


class TypedText(NamedTuple):
    text: str
    type_id: int
    """BERT's token type id: 0 for a step or title, 1 for an ingredient."""


class _MeanPooledBert(torch.nn.Module):
    """Shapes: token_ids, type_ids and attention_mask (B, T) -> (B, D)."""

    def __init__(self, checkpoint: PretrainedCheckpoint) -> None:
        from transformers import BertModel
        from transformers.utils.logging import disable_progress_bar

        super().__init__()
        disable_progress_bar()
        bert = BertModel.from_pretrained(checkpoint.directory, add_pooling_layer=False)
        self.embeddings = bert.embeddings
        self.encoder = bert.encoder

    def forward(self, token_ids: torch.Tensor, type_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden_states = self.embeddings(input_ids=token_ids, token_type_ids=type_ids)
        additive_mask = (attention_mask[:, None, None] - 1) * 1e4
        hidden_states = self.encoder(hidden_states, attention_mask=additive_mask).last_hidden_state
        return (hidden_states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)


class BertEncoder(Encoder[TypedText]):
    """Encodes a text as the mean of BERT's last hidden states. Shape per item: (D,)."""

    name = "bert"
    batch_size = 16
    dynamic_axis_count = 2

    def load_runner(self) -> Runner:
        self._chunker = TextChunker(self.checkpoint, self.checkpoint.read_config()["max_position_embeddings"])
        return super().load_runner()

    @staticmethod
    def get_cache_key(item: TypedText) -> str:
        return f"{item.type_id}{item.text}"

    def get_length(self, item: TypedText) -> int:
        return len(item.text)

    def build_network(self) -> torch.nn.Module:
        return _MeanPooledBert(self.checkpoint)

    def build_example_inputs(self) -> Inputs:
        return np.ones((2, 5), np.int64), np.zeros((2, 5), np.int64), np.ones((2, 5), np.float32)

    def encode_batch(self, items: Sequence[TypedText], runner: Runner) -> np.ndarray:
        item_type_ids = np.array([item.type_id for item in items], np.int64)

        def encode_chunks(chunks: list[list[int]], text_indices: np.ndarray) -> np.ndarray:
            lengths = np.array([len(chunk) for chunk in chunks])
            max_length = lengths.max()
            type_ids = item_type_ids[text_indices, None].repeat(max_length, 1)
            attention_mask = (np.arange(max_length) < lengths[:, None]).astype(np.float32)
            return runner((pad_chunks(chunks, max_length), type_ids, attention_mask))

        return self._chunker.encode_and_average([item.text for item in items], encode_chunks, self.device_batch_size)
