"""Training targets, built from records."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from diptych.data.dataset import Dataset
from diptych.data.records import Record
from diptych.evaluation.relevance import Relevance
from diptych.models.inputs import get_steps
from diptych.models.specs import get_model_spec
from diptych.text.lexicon import Lexicon


def get_class_names(dataset: Dataset, lexicon: Lexicon) -> list[str]:
    """Return the classifier's classes: the ingredients, or the training labels if there are at least two."""
    if get_model_spec(dataset.kind).uses_ingredients:
        return lexicon.names
    names = sorted({label for record in dataset.get_split("train") for label in record.labels})
    return names if len(names) > 1 else []


def build_label_matrix(records: Sequence[Record], class_names: list[str]) -> Tensor:
    """Return the boolean multi-hot labels, (records, classes). Labels outside `class_names` are ignored."""
    class_ids = {name: index for index, name in enumerate(class_names)}
    rows = [[class_ids[label] for label in record.labels if label in class_ids] for record in records]
    return _build_multi_hot(rows, len(class_names))


def build_content_ids(records: Sequence[Record]) -> Tensor:
    """Return `PairedFeatures.content_ids`, (records, 2)."""
    relevance = Relevance.from_records(records)
    return torch.from_numpy(np.stack([relevance.images, relevance.texts], 1))


def build_ingredient_targets(records: Sequence[Record], lexicon: Lexicon) -> Tensor:
    """Return the boolean multi-hot ingredients of each photo, (photos, ingredients).

    A photo without `image_ingredients` gets weak labels: the ingredients that its step mentions if the record has one
    step per photo, and otherwise those of the whole record.
    """
    rows = []
    for record in records:
        steps = get_steps(record)
        has_step_per_photo = len(steps) == len(record.images) > 1
        if record.ingredients:
            record_ingredient_ids = lexicon.get_ids(record.ingredients)
        else:
            record_ingredient_ids = lexicon.find_mentions(record.full_text)
        for index, names in enumerate(record.image_ingredients or [None] * len(record.images)):
            if names is not None:
                rows.append(lexicon.get_ids(names))
            elif has_step_per_photo:
                rows.append(lexicon.find_mentions(steps[index]))
            else:
                rows.append(record_ingredient_ids)
    return _build_multi_hot(rows, len(lexicon.names))


def _build_multi_hot(rows: Sequence[Iterable[int]], class_count: int) -> Tensor:
    entries = [(row, class_id) for row, class_ids in enumerate(rows) for class_id in class_ids]
    row_indices, column_indices = torch.tensor(entries, dtype=torch.long).view(-1, 2).T
    matrix = torch.zeros(len(rows), class_count, dtype=torch.bool)
    matrix[row_indices, column_indices] = True
    return matrix
