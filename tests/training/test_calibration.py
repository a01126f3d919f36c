"""The decision to keep or drop the re-ranker, with a real network on constructed validation states."""

import pytest
import torch
from torch.nn.functional import normalize

from diptych.config.model import ProcedureConfig
from diptych.data.records import Record
from diptych.evaluation.relevance import Relevance
from diptych.models.ragged import Ragged
from diptych.models.retrieval_model import RetrievalModel
from diptych.models.specs import get_model_spec
from diptych.training.calibration import fit_reranker

RECORD_COUNT = 40
DEPTH = 5


@pytest.fixture
def model():
    torch.manual_seed(0)
    spec = get_model_spec("procedure")
    config = ProcedureConfig(width=16, nodes="words")
    return RetrievalModel(spec, config, spec.build_network(config, {"classes": 2, "nodes": 8, "resnet": 4}).eval())


def build_states(model, swapped_count):
    """Return states whose second-stage distance is 0 for true pairs.

    The first stage ranks the true pair second for the first `swapped_count` records, and first for the others.
    """
    no_edges = Ragged(torch.zeros(0, 2, dtype=torch.long), [0] * RECORD_COUNT)
    text_vectors = torch.eye(RECORD_COUNT)
    image_vectors = text_vectors.clone()
    rows = torch.arange(swapped_count)
    image_vectors[rows] += 1.1 * text_vectors[rows ^ 1]
    texts = {
        "vector": Ragged.from_single_rows(text_vectors),
        "nodes": Ragged.from_single_rows(10 * torch.randn(RECORD_COUNT, 8)),
        "title_node": Ragged(torch.zeros(0, 8), [0] * RECORD_COUNT),
        "edges": no_edges,
    }
    images = {
        "vector": Ragged.from_single_rows(normalize(image_vectors)),
        "own": Ragged.from_single_rows(model.network.encode_conditioned_texts(texts, no_edges).detach()),
        "photos": Ragged.from_single_rows(torch.zeros(RECORD_COUNT, 0)),
        "edges": no_edges,
    }
    return texts, images


def fit_on_states(model, texts, images):
    relevance = Relevance.from_records([Record(str(row)) for row in range(RECORD_COUNT)])
    return fit_reranker(model, texts, images, relevance, DEPTH)


def test_reranker_with_a_significant_gain_is_kept_and_fixes_the_ranking(model):
    texts, images = build_states(model, swapped_count=20)
    model.reranker, gain = fit_on_states(model, texts, images)
    assert gain == pytest.approx(0.5 * 20 / RECORD_COUNT)
    pairs = torch.cartesian_prod(torch.arange(RECORD_COUNT), torch.arange(RECORD_COUNT))
    distances = model.compute_pair_distances(texts, images, pairs).view(RECORD_COUNT, RECORD_COUNT)
    assert distances.argmin(1).tolist() == list(range(RECORD_COUNT))


def test_reranker_with_a_gain_within_two_standard_errors_is_dropped(model):
    reranker, gain = fit_on_states(model, *build_states(model, swapped_count=2))
    assert gain == pytest.approx(0.5 * 2 / RECORD_COUNT)
    assert reranker is None


def test_reranker_without_a_gain_is_dropped(model):
    assert fit_on_states(model, *build_states(model, swapped_count=0)) == (None, 0)
