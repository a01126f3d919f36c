"""The text features of reports."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from diptych.data.records import Record
from diptych.encoders.encoder_set import EncoderSet
from diptych.models.inputs import TextInputBuilder
from diptych.models.ragged import FeatureBatch, Ragged
from diptych.text.segmentation import split_sentences


class ReportInputBuilder(TextInputBuilder):
    """Builds `words`, the vocabulary ids of each text, and every text encoder's output with one row per sentence."""

    def __call__(self, records: Sequence[Record], encoders: EncoderSet) -> FeatureBatch:
        word_ids = [self.vocabulary.encode_text(record.full_text) for record in records]
        sentences = [split_sentences(record.full_text) for record in records]
        sentence_counts = list(map(len, sentences))
        outputs = encoders.compute_outputs("texts", "report", list(chain.from_iterable(sentences)))
        return {
            "words": Ragged(torch.tensor(list(chain.from_iterable(word_ids))), list(map(len, word_ids))),
            **{name: Ragged(values, sentence_counts) for name, values in outputs.items()},
        }

    def build_pretrained_embeddings(self, encoders: EncoderSet) -> Tensor:
        return torch.as_tensor(self.vocabulary.vectors)
