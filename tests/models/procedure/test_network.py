from itertools import chain

import pytest
import torch

from diptych.config.model import ProcedureConfig
from diptych.models.base import PairedFeatures
from diptych.models.losses import compute_contrastive_loss
from diptych.models.procedure.network import ProcedureNetwork, compute_pair_loss, mine_hard_pairs
from diptych.models.ragged import Ragged, select_records

NO_EDGES = [[], [], []]


def compute_unsharded(compute, rows):
    return compute(rows)


def build_edges(edges_by_record):
    values = torch.tensor(list(chain.from_iterable(edges_by_record)), dtype=torch.long).view(-1, 2)
    return Ragged(values, list(map(len, edges_by_record)))


def build_pairs(step_edges, photo_edges, step_counts=(6, 2, 1), photo_counts=(1, 30, 1)):
    """Return random procedures, of which only the second has a title."""
    record_count = len(step_counts)
    images = {"resnet": Ragged(torch.randn(sum(photo_counts), 4), photo_counts), "edges": build_edges(photo_edges)}
    texts = {
        "nodes": Ragged(torch.randn(sum(step_counts), 3), step_counts),
        "title_node": Ragged(torch.randn(1, 3), torch.arange(record_count) == 1),
        "edges": build_edges(step_edges),
    }
    return PairedFeatures(images, texts, torch.zeros(record_count, 0), torch.arange(record_count)[:, None])


def build_network(layers=2, **settings):
    config = ProcedureConfig(width=6, layers=layers, **settings)
    network = ProcedureNetwork(config, {"classes": 9, "nodes": 3, "resnet": 4}, dropout=0)
    network.lexicon.normal_()
    return network


@pytest.mark.parametrize("settings", [{"loss": "triplet", "text_readout": "lstm"}, {"loss": "contrastive"}])
@pytest.mark.parametrize("edges", [NO_EDGES, [[(0, 1)], [], [(0, 3)]]])
def test_gradients_are_finite_with_few_or_no_edges(settings, edges):
    network = build_network(**settings)
    terms = network(build_pairs(edges, edges), torch.arange(3), 99, compute_unsharded)
    sum(terms.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_conditioned_text_depends_only_on_the_ingredients_shared_with_the_photos():
    network = build_network()
    pairs = build_pairs([[(0, 1), (2, 3)], [], []], [[(0, 1)], [(5, 1), (7, 0)], [(0, 3)]])
    first_text = select_records(pairs.texts, torch.zeros(3, dtype=torch.long))
    paired, same_overlap, other_overlap = network.encode_conditioned_texts(first_text, pairs.images["edges"])
    torch.testing.assert_close(paired, same_overlap)
    assert not torch.allclose(paired, other_overlap, atol=1e-4)


def test_titles_are_ignored_until_trained_on():
    network = build_network()
    texts = build_pairs(NO_EDGES, NO_EDGES).texts
    untitled_texts = {**texts, "title_node": Ragged(torch.zeros(0, 3), [0, 0, 0])}
    torch.testing.assert_close(network.encode_texts(texts), network.encode_texts(untitled_texts))


def test_training_losses_match_the_inference_encoders():
    network = build_network(layers=1)
    pairs = build_pairs(
        step_edges=[[(0, 1), (1, 7)], [(0, 7)], [], [(0, 2), (2, 4)]],
        photo_edges=[[(0, 7)], [(0, 8), (1, 1)], [(0, 4)], []],
        step_counts=(2, 1, 2, 3),
        photo_counts=(1, 2, 1, 1),
    )
    rows = torch.tensor([3, 0, 1])
    batch = pairs.select_rows(rows)
    pair_mask = pairs.get_pair_mask(rows)
    images = network.encode_images(batch.images)
    texts = network.encode_texts(batch.texts)
    mined_pairs = mine_hard_pairs(images, texts, pair_mask)
    conditioned_texts = network.encode_conditioned_texts(
        select_records(batch.texts, mined_pairs[:, 0]), batch.images["edges"].index_select(mined_pairs[:, 1])
    )
    expected = {
        "contrastive": compute_contrastive_loss(images, texts, pair_mask),
        "pair": compute_pair_loss(conditioned_texts, images, mined_pairs, pair_mask, network.config.margin),
    }
    torch.testing.assert_close(network(pairs, rows, 0, compute_unsharded), expected)
