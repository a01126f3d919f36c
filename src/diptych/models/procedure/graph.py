"""The bipartite graph of steps or photos and their ingredients (CN115438215A)."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from diptych.models.ragged import Ragged

# On import, torch_geometric warns about a deprecation in its own code.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import softmax


class BipartiteAttention(MessagePassing):
    """Update each target node q by attention over its source neighbors p.

        z_qp = LeakyReLU(Wa [Wb h_q ; Wc h_p])
        h_q <- h_q + sigma * sum_p softmax_p(z_qp) Wv h_p

    A node without neighbors is unchanged.

    Shapes: source (P, D), target (Q, D), edge_index (2, E) -> (Q, D).
    """

    def __init__(self, hidden_dim: int, sigma: float) -> None:
        super().__init__(aggr="add")
        self.sigma = sigma
        self.wa = nn.Linear(2 * hidden_dim, 1, bias=False)
        self.wb = nn.Linear(hidden_dim, hidden_dim, bias=False)
        self.wc = nn.Linear(hidden_dim, hidden_dim, bias=False)
        self.wv = nn.Linear(hidden_dim, hidden_dim, bias=False)

    def forward(self, source: Tensor, target: Tensor, edge_index: Tensor) -> Tensor:
        # Wa is folded into Wb and Wc, so each node costs one dot product and each edge one addition.
        target_weights, source_weights = self.wa.weight[0].chunk(2)
        target_scores = target @ (target_weights @ self.wb.weight)
        source_scores = source @ (source_weights @ self.wc.weight)
        scores = source_scores.index_select(0, edge_index[0]) + target_scores.index_select(0, edge_index[1])
        attention = softmax(functional.leaky_relu(scores), edge_index[1], num_nodes=len(target))
        messages = self.propagate(edge_index, x=self.wv(source), attention=attention, size=(len(source), len(target)))
        return target + self.sigma * messages

    def message(self, x_j: Tensor, attention: Tensor) -> Tensor:
        return attention[:, None] * x_j


class _FeedForward(nn.Module):
    """h <- LayerNorm(h + FFN(h)). Shapes: (R, D) -> (R, D)."""

    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(hidden_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, hidden_dim))
        self.norm = nn.LayerNorm(hidden_dim)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.norm(nodes + self.layers(nodes))


class IngredientGraph(nn.Module):
    """A graph network over items (steps or photos) and ingredients.

    Each layer updates the items from the ingredients, then the ingredients from the items, and applies a feed-forward
    block. No message passes between the records of a batch.

    Shapes: items (R, D), ingredient_embeddings (C, D), edges (E, 2) of (item index in its record, ingredient id)
    -> items (R, D).
    """

    def __init__(self, hidden_dim: int, layer_count: int, sigma: float) -> None:
        super().__init__()
        self.to_items = nn.ModuleList(BipartiteAttention(hidden_dim, sigma) for _ in range(layer_count))
        # Only items are read out, so the last layer does not update the ingredients.
        self.to_ingredients = nn.ModuleList(BipartiteAttention(hidden_dim, sigma) for _ in range(layer_count - 1))
        self.feed_forward = nn.ModuleList(_FeedForward(hidden_dim) for _ in range(layer_count))

    def forward(self, items: Ragged, ingredient_embeddings: Tensor, edges: Ragged) -> Ragged:
        ingredient_count = len(ingredient_embeddings)
        node_keys = edges.values[:, 1]
        if self.to_ingredients:
            # Ingredient nodes are updated, so each record needs its own.
            node_keys = edges.batch_index * ingredient_count + node_keys
        unique_keys, ingredient_indices = node_keys.unique(return_inverse=True)
        edge_index = torch.stack([ingredient_indices, items.offsets[edges.batch_index] + edges.values[:, 0]])
        item_nodes = items.values
        ingredient_nodes = ingredient_embeddings.index_select(0, unique_keys % ingredient_count)
        for layer, (to_items, feed_forward) in enumerate(zip(self.to_items, self.feed_forward, strict=True)):
            item_nodes = to_items(ingredient_nodes, item_nodes, edge_index)
            if layer < len(self.to_ingredients):
                ingredient_nodes = self.to_ingredients[layer](item_nodes, ingredient_nodes, edge_index.flip(0))
                ingredient_nodes = feed_forward(ingredient_nodes)
            item_nodes = feed_forward(item_nodes)
        return items.with_values(item_nodes)
