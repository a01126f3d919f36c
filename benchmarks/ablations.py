"""Ablations of the default preset. A component that has no config setting is patched out, in the benchmark only."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import torch

from diptych.models.fusion.similarity_terms import list_available_terms
from diptych.models.image_classifier import ResNetClassifier
from diptych.models.procedure import network
from diptych.models.report.text_cnn import TextCnn
from diptych.training import fusion


class Ablation(NamedTuple):
    overrides: str = ""
    """Config overrides, as KEY=VALUE."""
    build_patch: Callable = nullcontext
    """Returns the context manager in which the model is trained and scored."""


def disable_classifier():
    predict = ResNetClassifier.predict
    return patch.object(ResNetClassifier, "predict", lambda *args: tuple(map(torch.zeros_like, predict(*args))))


def disable_text_cnn():
    return patch.object(TextCnn, "forward", lambda cnn, words: torch.zeros(len(words), cnn.bag.out_features))


def disable_lstms():
    """Replace each hidden state by the mean of its record's nodes."""
    return patch.object(network, "run_lstm", lambda _, nodes: nodes.with_values(nodes.mean()[nodes.batch_index]))


def disable_terms(*names):
    def list_remaining_terms(train):
        return [name for name in list_available_terms(train) if name not in names]

    return patch.object(fusion, "list_available_terms", list_remaining_terms)


def build_term_ablation(*names):
    return Ablation(build_patch=partial(disable_terms, *names))


ABLATIONS = {
    "report": {
        "attention gate": Ablation("report.attention=false"),
        "center loss": Ablation("report.centre_weight=0"),
        "word vectors": Ablation(build_patch=disable_text_cnn),
        "classifier": Ablation(build_patch=disable_classifier),
    },
    "procedure": {
        "classifier": Ablation(build_patch=disable_classifier),
        "graphs": Ablation("procedure.layers=0"),
        "LSTMs": Ablation(build_patch=disable_lstms),
        "order terms": build_term_ablation("order", "thirds_hub"),
        "offsets": build_term_ablation("hub", "thirds_hub", "typical"),
        "small terms": build_term_ablation("distinct", "last", "ingredients", "mapped", "whitened"),
    },
}
