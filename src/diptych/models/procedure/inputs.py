"""The text features of procedures."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from diptych.data.records import Record
from diptych.encoders.bert import TypedText
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.specs import list_network_inputs
from diptych.models.inputs import TextInputBuilder, get_steps
from diptych.models.ragged import FeatureBatch, Ragged, TensorDict
from diptych.text.lexicon import Lexicon
from diptych.text.vocabulary import Vocabulary

STEP_NODE_TYPE = 0
INGREDIENT_NODE_TYPE = 1


class ProcedureInputBuilder(TextInputBuilder):
    """Builds the text graph and the SigLIP features of procedures:

        nodes, title_node  a row per step, and at most one for the title: the output of `node_encoder`, followed by
                           that of every text encoder other than SigLIP
        edges              a (step index, ingredient id) row for each ingredient that a step mentions
        siglip, title      SigLIP's embeddings of the steps and of the title, if SigLIP is enabled

    Args:
        vocabulary: The word vectors, for `node_encoder="words"`.
        lexicon: The ingredients.
        node_encoder: The value of `procedure.nodes`.
    """

    def __init__(self, vocabulary: Vocabulary, lexicon: Lexicon, node_encoder: str) -> None:
        super().__init__(vocabulary, lexicon)
        self.node_encoder = node_encoder

    def __call__(self, records: Sequence[Record], encoders: EncoderSet) -> FeatureBatch:
        steps = [get_steps(record) for record in records]
        texts = [*chain.from_iterable(steps), *(record.title for record in records if record.title)]
        step_counts = list(map(len, steps))
        title_counts = [bool(record.title) for record in records]

        def split_steps_and_titles(vectors: Tensor) -> tuple[Ragged, Ragged]:
            step_vectors, title_vectors = vectors.tensor_split([sum(step_counts)])
            return Ragged(step_vectors, step_counts), Ragged(title_vectors, title_counts)

        outputs = encoders.compute_outputs("texts", "procedure", texts)
        nodes = self._encode_nodes(texts, STEP_NODE_TYPE, encoders, outputs)
        features = {"edges": self._build_edges(steps)}
        features["nodes"], features["title_node"] = split_steps_and_titles(nodes)
        if nodes is outputs.get("siglip"):
            # Shared objects are stored once by `concatenate_on_disk`.
            features.update(siglip=features["nodes"], title=features["title_node"])
        elif "siglip" in outputs:
            features["siglip"], features["title"] = split_steps_and_titles(outputs["siglip"])
        return features

    def build_pretrained_embeddings(self, encoders: EncoderSet) -> Tensor:
        outputs = encoders.compute_outputs("texts", "procedure", self.lexicon.names)
        return self._encode_nodes(self.lexicon.names, INGREDIENT_NODE_TYPE, encoders, outputs)

    def _build_edges(self, steps_by_record: Sequence[Sequence[str]]) -> Ragged:
        edges = [
            [(index, ingredient) for index, step in enumerate(steps) for ingredient in self.lexicon.find_mentions(step)]
            for steps in steps_by_record
        ]
        values = torch.tensor(list(chain.from_iterable(edges)), dtype=torch.long).view(-1, 2)
        return Ragged(values, list(map(len, edges)))

    def _encode_nodes(self, texts: Sequence[str], node_type: int, encoders: EncoderSet, outputs: TensorDict) -> Tensor:
        if self.node_encoder == "siglip":
            nodes = outputs["siglip"]
        elif self.node_encoder == "bert":
            nodes = torch.from_numpy(encoders.get_features("bert", [TypedText(text, node_type) for text in texts])[:])
        else:
            means = [self.vocabulary.vectors[self.vocabulary.encode_text(text)].mean(0) for text in texts]
            nodes = torch.from_numpy(np.stack(means)).half()
        other_outputs = [outputs[name] for name in list_network_inputs("texts") if name in outputs and name != "siglip"]
        return torch.cat([nodes, *other_outputs], 1) if other_outputs else nodes
