import pytest
import torch
from torch.nn import functional

from diptych.models.procedure.graph import IngredientGraph
from diptych.models.ragged import Ragged

HIDDEN_DIM = 6


def apply_dense_attention(layer, sources, targets, adjacency):
    updated = []
    for q, h_q in enumerate(targets):
        neighbors = [h_p for p, h_p in enumerate(sources) if adjacency[q, p]]
        scores = [functional.leaky_relu(layer.wa(torch.cat([layer.wb(h_q), layer.wc(h_p)]))) for h_p in neighbors]
        normalizer = sum(score.exp() for score in scores)
        message = sum(score.exp() / normalizer * layer.wv(h_p) for score, h_p in zip(scores, neighbors, strict=True))
        updated.append(h_q + layer.sigma * message)
    return torch.stack(updated)


@pytest.mark.parametrize("layer_count", [1, 3])
def test_graph_matches_its_dense_equations(layer_count):
    graph = IngredientGraph(HIDDEN_DIM, layer_count, sigma=0.7)
    ingredient_embeddings = torch.randn(5, HIDDEN_DIM)
    adjacencies = [torch.rand(4, 5) < 0.4, torch.zeros(2, 5, dtype=torch.bool), torch.ones(1, 5, dtype=torch.bool)]
    items = [torch.randn(len(adjacency), HIDDEN_DIM) for adjacency in adjacencies]
    expected = []
    for nodes, adjacency in zip(items, adjacencies, strict=True):
        ingredients = ingredient_embeddings
        for layer in range(layer_count):
            nodes = apply_dense_attention(graph.to_items[layer], ingredients, nodes, adjacency)
            if layer < layer_count - 1:
                ingredients = apply_dense_attention(graph.to_ingredients[layer], nodes, ingredients, adjacency.T)
            nodes = graph.feed_forward[layer](nodes)
            ingredients = graph.feed_forward[layer](ingredients)
        expected.append(nodes)
    edge_lists = [adjacency.nonzero() for adjacency in adjacencies]
    edges = Ragged(torch.cat(edge_lists), list(map(len, edge_lists)))
    actual = graph(Ragged(torch.cat(items), [4, 2, 1]), ingredient_embeddings, edges)
    torch.testing.assert_close(actual.values, torch.cat(expected))
